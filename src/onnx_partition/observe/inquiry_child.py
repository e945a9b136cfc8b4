"""Opens a session for `inquiry`, and says what ONNX Runtime recorded of it. Nothing is run."""

from typing import Any

from onnx_partition.errors import MachineError
from onnx_partition.pipeline.described_session import FATAL_ONLY, described_options, log_to, open_described
from onnx_partition.pipeline.sessions import import_onnxruntime
from onnx_partition.support.messages import error_text

RECORD_CLAIMS = "session.record_ep_graph_assignment_info"
_VERBOSE = 0


def handle(request: dict[str, Any]) -> dict[str, Any]:
    log_to(request["log"])
    import_onnxruntime().set_default_logger_severity(FATAL_ONLY)
    options = described_options(request["session"])
    options.intra_op_num_threads = 1
    options.log_severity_level = _VERBOSE if request["verbose"] else FATAL_ONLY
    for key, value in request["config"].items():
        options.add_session_config_entry(key, value)
    if request["save"]:
        options.optimized_model_filepath = request["save"]
    try:
        session = open_described(request["path"], request["session"], options, compile_only=True)
    except MachineError:  # The provider is at fault, not the model.
        raise
    except Exception as error:
        return {"refusal": " ".join(error_text(error).split()) or type(error).__name__}
    if RECORD_CLAIMS not in request["config"] or not hasattr(session, "get_provider_graph_assignment_info"):
        return {"claims": None}  # Releases before 1.24 record none.
    claims = session.get_provider_graph_assignment_info()
    return {"claims": [[each.ep_name, [[n.name, n.op_type] for n in each.get_nodes()]] for each in claims]}
