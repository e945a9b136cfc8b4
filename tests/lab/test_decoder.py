"""The binding that the report describes keeps a cache on the real device, and gives the CPU's numbers."""

import onnx
import pytest

from onnx_partition import analyze
from tests.analysis.decoders import plain
from tools.lab.interpreters import run_python
from tools.lab.targets import lab_target

pytestmark = pytest.mark.lab
STEPS = """
import os, sys
import numpy as np
from onnx_partition.pipeline.sessions import open_session
path, provider, memory = sys.argv[1:]
cpu, session = open_session(path), open_session(path, provider)
expected, cache = np.zeros((1, 1, 0, 64), np.float32), None
for ids in map(np.int64, ([[1, 2, 3]], [[4]], [[5]], [[6]])):
    binding = session.io_binding()
    binding.bind_cpu_input("ids", ids)
    if cache is None:
        binding.bind_cpu_input("past_key", expected)
    else:
        binding.bind_ortvalue_input("past_key", cache)
    binding.bind_output("y")
    binding.bind_output("present_key", memory)
    session.run_with_iobinding(binding)
    y, cache = binding.get_outputs()
    wanted, expected = cpu.run(None, {"ids": ids, "past_key": expected})
    np.testing.assert_allclose(y.numpy(), wanted, atol=1e-4)
print(cache.device_name().lower(), cache.shape(), flush=True)
os._exit(0)
"""


@pytest.mark.parametrize("provider", ["dml", "webgpu"])
def test_the_cache_stays_on_the_device(provider, tmp_path):
    onnx.save(plain(), path := tmp_path / "decoder.onnx")
    (script := tmp_path / "steps.py").write_text(STEPS)
    memory = analyze(path, provider).target.preferred.known.memory
    done = run_python(lab_target(provider).computing, script, path, provider, memory)
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip().endswith("[1, 1, 6, 64]") and "cpu" not in done.stdout
