"""`server.py TARGET`: answers JSON requests, one a line, about the provider in this interpreter."""

import functools
import json
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kernel_slots import host_slots

_RULES_PROBE = Path(__file__).parents[3] / "src/onnx_partition/probe/trials_child.py"
_PROBE = runpy.run_path(str(_RULES_PROBE))
_keeps_device_open: list[Any] = []


def list_kernels() -> dict[str, Any]:
    """What `partition rules probe` sees, with each kernel's host-pinned slots."""
    import onnxruntime as ort

    kernels = []
    for kernel in ort.capi._pybind_state.get_all_opkernel_def():
        inputs, outputs = host_slots(kernel)
        kernels.append({**_PROBE["describe_kernel"](kernel), "host_inputs": inputs, "host_outputs": outputs})
    return {"kernels": kernels}


def start(provider: str, options: dict[str, str] | None = None) -> dict[str, Any]:
    from onnx_partition.pipeline.described_session import log_to
    from onnx_partition.pipeline.sessions import open_session

    log_to("session.log")
    import onnxruntime as ort
    import onnxruntime.datasets

    ort.set_default_logger_severity(3)
    if spy := os.environ.get("KERNEL_SPY"):
        ort.register_execution_provider_library("spy", spy)
    sample = ort.datasets.get_example("sigmoid.onnx")
    _keeps_device_open.append(open_session(sample, provider, options, compile_only=True))
    return {}


def inquire(request: dict[str, Any]) -> dict[str, Any]:
    from onnx_partition.observe.inquiry_child import handle

    return handle(request)


def run(**request: Any) -> dict[str, Any]:
    from run_model import run_feed_sets, still_computes

    failed = run_feed_sets(**request)
    return {"spoiled": failed and not still_computes(_keeps_device_open[0])}


def offer(**request: Any) -> dict[str, bool]:
    from offers import offer

    return offer(**request)


def serve(actions: Mapping[str, Callable[..., dict[str, Any]]]) -> None:
    # Native code prints as it pleases, so the replies move to a descriptor of their own.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    for line in sys.stdin.buffer:
        request = json.loads(line)
        try:
            reply = actions[request.pop("action")](**request)
        except Exception:
            reply = {"traceback": traceback.format_exc()}
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.flush()


def main(target: str) -> None:
    sys.path.append(str(_RULES_PROBE.parents[2]))
    serve(
        {
            "start": functools.partial(start, target),
            "inquire": inquire,
            "run": run,
            "offer": offer,
            "kernels": list_kernels,
            "runtime": _PROBE["describe_runtime"],
        }
    )
    os._exit(0)  # Some providers crash in their destructors.


if __name__ == "__main__":
    main(sys.argv[1])
