"""`python -m onnx_partition` is the `partition` command."""

import sys

from onnx_partition.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
