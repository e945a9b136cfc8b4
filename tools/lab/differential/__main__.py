"""The same as `python -m tools.lab differential`."""

import argparse
import sys

from tools.lab.differential.command import add_arguments, differential

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        prog="python -m tools.lab.differential", description=differential.__doc__
    )
    add_arguments(parser)
    sys.exit(differential(parser.parse_args()))
