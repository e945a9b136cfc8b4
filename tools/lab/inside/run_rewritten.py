"""Prints how far a rewritten model on a real provider is from its original on the CPU.

run_rewritten.py ORIGINAL REWRITTEN PROVIDER FEEDS.npz
"""

import sys

import numpy as np

from onnx_partition.runtime.sessions import open_session
from onnx_partition.verify.compare import relative_error

original, rewritten, provider, feeds = *sys.argv[1:4], dict(np.load(sys.argv[4]))
expected = open_session(original).run(None, feeds)
print(f"{max(map(relative_error, expected, open_session(rewritten, provider).run(None, feeds))):.1e}")
