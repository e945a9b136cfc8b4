"""The command line of the differential sweep."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from tools.lab.differential.sweep import Tally, sweep
from tools.lab.targets import DEVICE_TARGETS, HOME


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target", default=",".join(DEVICE_TARGETS), help="one or several; default: %(default)s"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=200, help="graphs for each target; default: %(default)s")
    parser.add_argument(
        "--first", type=int, default=0, metavar="N", help="start at this graph, to run a shard"
    )
    parser.add_argument("--jobs", type=int, default=1, help="processes to share the graphs among")
    parser.add_argument("--shrink", type=int, default=10, metavar="N", help="shrink each job's first N finds")
    parser.add_argument("--out", type=Path, default=HOME / "wrong", help="default: %(default)s")
    parser.add_argument("--on-device", action="store_true", help="run every result on the provider too")


def differential(args: argparse.Namespace) -> bool:
    """Rewrite random graphs with the check off, and hold each result against its original."""
    total, indices = Tally(), range(args.first, args.first + args.count)
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        shards = {
            target: [
                pool.submit(
                    sweep, target, args.seed, indices[job :: args.jobs], args.out, args.shrink, args.on_device
                )
                for job in range(args.jobs)
            ]
            for target in args.target.split(",")
        }
        for target, futures in shards.items():
            tally = Tally()
            for future in futures:
                tally.add(future.result())
            print(f"{target}: {tally.summary()}", flush=True)
            total.add(tally)
    print(f"\n{'rewrite':22}{'searched':>9}{'everywhere':>12}", *total.firings(), sep="\n")
    print(f"\nAll: {total.summary()}", f"Never fired: {', '.join(total.silent) or 'none'}", sep="\n")
    if total.wrong:
        print(*total.wrong, f"The wrong models are in {args.out}", sep="\n")
    return bool(total.wrong)
