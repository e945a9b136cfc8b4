"""What a Pipeline costs beyond ONNX Runtime's own calls.

    python -m tools.benchmarks.pipeline [--provider webgpu]

Run it in an environment that has the provider. Rivals take turns, and a figure is the median of the
differences or ratios within a turn, so that a busy machine slows both alike. The worker's figures
are differences of first deciles.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

from onnx_partition.model.signature import manifest_for
from onnx_partition.pipeline.manifest import Port, Stage
from onnx_partition.pipeline.manifest_file import write_manifest
from onnx_partition.pipeline.pipeline import Pipeline
from onnx_partition.pipeline.providers import find_provider
from onnx_partition.pipeline.sessions import open_session, session_options

STAGES = 8
FOUR_MB = 1 << 20


def chain(first, last, size, operator):
    nodes = " ".join(f"t{index + 1} = {operator}(t{index})" for index in range(first, last))
    graph = f"(float[{size}] t{first}) => (float[{size}] t{last}) {{ {nodes} }}"
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> chain {graph}')


def write_pipeline(root, provider, stages, size, operator):
    folder, memory = Path(tempfile.mkdtemp(dir=root)), "device" if provider.memory else "host"
    entries = []
    for index in range(stages):
        onnx.save(chain(index, index + 1, size, operator), folder / f"{index}.onnx")
        source, result = (Port(name, name, memory) for name in (f"t{index}", f"t{index + 1}"))
        entries.append(Stage(f"{index}.onnx", provider, (source,), (result,)))
    write_manifest(folder, manifest_for(chain(0, stages, size, operator), entries))
    return folder


def one_thread_session(model, provider):
    options = session_options()
    options.intra_op_num_threads = 1
    return open_session(model, provider.key, options=options)


def take_turns(rivals, turns):
    """For each turn, the seconds of each rival. The order rotates."""
    rows = []
    for turn in range(-5, turns):
        row = [0.0] * len(rivals)
        for offset in range(len(rivals)):
            index = (turn + offset) % len(rivals)
            start = time.perf_counter()
            rivals[index]()
            row[index] = time.perf_counter() - start
        rows.append(row)
    return rows[5:]


def stage_overhead(root, provider):
    """Against calls whose bindings were made beforehand, which do the least that a chain can."""
    folder, x = write_pipeline(root, provider, STAGES, 4, "Neg"), np.ones(4, np.float32)
    pipeline, bound, value = Pipeline(folder, threads=1), [], None
    for index in range(STAGES):
        session = one_thread_session(folder / f"{index}.onnx", provider)
        binding = session.io_binding()
        binding.bind_ortvalue_input(f"t{index}", value) if index else binding.bind_cpu_input("t0", x)
        binding.bind_output(
            f"t{index + 1}", provider.memory if provider.memory and index < STAGES - 1 else "cpu"
        )
        session.run_with_iobinding(binding)
        value = binding.get_outputs()[0]
        bound.append((session, binding))

    def bare():
        bound[0][1].bind_cpu_input("t0", x)
        for session, binding in bound:
            session.run_with_iobinding(binding)

    rows = take_turns([bare, lambda: pipeline.run(None, {"t0": x})], 1000)
    added = statistics.median(ours - theirs for theirs, ours in rows) / STAGES
    print(f"added to each stage on {provider.title}: {added * 1e6:.1f} us (target 30)")


def device_chain(root, provider):
    feeds = {"t0": np.ones(FOUR_MB, np.float32)}
    pipeline = Pipeline(write_pipeline(root, provider, STAGES, FOUR_MB, "Sin"))
    session = one_thread_session(chain(0, STAGES, FOUR_MB, "Sin").SerializeToString(), provider)
    rows = take_turns([lambda: session.run(None, feeds), lambda: pipeline.run(None, feeds)], 60)
    ratio = statistics.median(ours / theirs for theirs, ours in rows)
    print(f"{STAGES} stages passing 4 MB on {provider.title}: {ratio:.3f} times one session (target 1.05)")


def worker_overhead(root, size):
    folder, x = write_pipeline(root, find_provider("cpu"), 1, size, "Neg"), np.ones(size, np.float32)
    here, there = Pipeline(folder, threads=1), Pipeline(folder, threads=1, python={"cpu": sys.executable})
    spare = np.empty_like(x)

    def copy():
        spare[...] = x

    rows = take_turns([lambda: here.run(None, {"t0": x}), lambda: there.run(None, {"t0": x}), copy], 500)
    # Two processes on a busy machine mostly wait for a core, so this takes each rival's fastest tenth.
    local, remote, copied = (statistics.quantiles(seconds, n=10)[0] for seconds in zip(*rows, strict=True))
    added = remote - local
    print(
        f"added by a worker, {x.nbytes:,} bytes each way: {added * 1e3:.3f} ms, of which one copy "
        f"is {copied * 1e3:.3f} ms (target 0.3 ms more than that)"
    )


def import_time():
    code = (
        "import time, onnxruntime; start = time.perf_counter();"
        "from onnx_partition import Pipeline; print(time.perf_counter() - start)"
    )
    seconds = min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(7))
    print(f"importing Pipeline after onnxruntime: {seconds:.3f} s (target 0.03)")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--provider", default="cpu", type=find_provider)
    provider = parser.parse_args().provider
    with tempfile.TemporaryDirectory() as root:
        stage_overhead(root, provider)
        if provider.memory:
            device_chain(root, provider)
        else:
            worker_overhead(root, 4)
            worker_overhead(root, FOUR_MB)
            import_time()


if __name__ == "__main__":
    main()
