"""Prints how many times as long the second model takes as the first, on a real provider.

time_in_turns.py FIRST SECOND PROVIDER FEEDS.npz SECONDS
"""

import statistics
import sys
import time

import numpy as np

from onnx_partition.pipeline.sessions import open_session

LEAST_TURNS = 6
TURN_SECONDS = 0.2


def turn(session) -> float:
    """The fastest run of a turn. Its first runs share the cores with the other session's spinning threads."""
    times, end = [], time.perf_counter() + TURN_SECONDS
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)
    return min(times)


feeds = dict(np.load(sys.argv[4]))
first, second = (open_session(path, sys.argv[3]) for path in sys.argv[1:3])
turn(first), turn(second)
pairs, end = [], time.perf_counter() + float(sys.argv[5])
while len(pairs) < LEAST_TURNS or time.perf_counter() < end:
    pairs.append((turn(first), turn(second)))
before, after = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
print(f"{statistics.median(b / a for a, b in pairs):.2f} times ({before:.1f} to {after:.1f} ms)")
