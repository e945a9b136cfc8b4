"""Has ONNX Runtime optimise a model as it does before any provider sees it. This runs in a child process."""

import threading
from importlib import import_module
from typing import Any

from onnx_partition.support.child import Child, Message

_TIMEOUT_SECONDS = 900
_children: dict[str | None, Child] = {}
_versions: dict[str | None, str | None] = {}
_pending: set[str] = set()
_lock = threading.RLock()


def start(python: str | None = None) -> Child:
    """The child for that interpreter. Starting it early hides its imports behind the caller's own."""
    with _lock:
        if python not in _children or not _children[python].alive:
            _children[python] = Child(__name__, python)
            _children[python].send({})
            _versions.pop(python, None)
        return _children[python]


def version(python: str | None = None) -> str | None:
    """The version of that interpreter's ONNX Runtime; None if it has no working one."""
    with _lock:
        child = start(python)
        if python not in _versions:
            _versions[python] = child.receive(_TIMEOUT_SECONDS)["version"]
        return _versions[python]


def optimize(python: str | None, **request: Any) -> Message:
    with _lock:
        version(python)
        return start(python).call(request, _TIMEOUT_SECONDS, meanwhile=_import_pending)


def import_meanwhile(*modules: str) -> None:
    """Has these modules imported during the next optimisation, when this process would only wait."""
    _pending.update(modules)


def _import_pending() -> None:
    while _pending:
        import_module(_pending.pop())


def handle(request: Message) -> Message:
    try:
        import onnxruntime as ort

        found = ort.__version__
    except (ImportError, AttributeError):
        return {"version": None}
    if not request:
        return {"version": found}
    ort.set_default_logger_severity(4)
    errors = []
    for method in request["methods"]:
        try:
            {"compile": _compile, "session": _save_session}[method](ort, _options(ort, request), request)
        except Exception as error:
            errors.append(str(error))
        else:
            return {"method": method}
    return {"errors": errors}


def _options(ort: Any, request: Message) -> Any:
    options = ort.SessionOptions()
    levels = ort.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_BASIC if request["basic"] else levels.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 4
    options.add_session_config_entry("session.disable_prepacking", "1")
    if skip := request.get("skip"):
        options.add_session_config_entry("optimization.disable_specified_optimizers", ";".join(skip))
    return options


def _compile(ort: Any, options: Any, request: Message) -> None:
    """Writes the graph straight after partitioning: before float16 casts, and with no kernel needed."""

    def locate(name: str, value: Any, source: Any) -> Any:
        """Nobody reads the result's weights, so none is written."""
        if value.data_type() == "tensor(string)" or value.tensor_size_in_bytes() <= request["small_bytes"]:
            return None
        return ort.OrtExternalInitializerInfo("unwritten", 0, value.tensor_size_in_bytes())

    ort.ModelCompiler(
        options,
        request["model"],
        graph_optimization_level=options.graph_optimization_level,
        get_initializer_location_func=locate,
    ).compile_to_file(request["output"])


def _save_session(ort: Any, options: Any, request: Message) -> None:
    options.optimized_model_filepath = request["output"]
    ort.InferenceSession(request["model"], options, providers=["CPUExecutionProvider"], enable_fallback=False)
