"""Fails unless DirectML, with no help from the CPU, computes the wheel's own sample model."""

import onnxruntime as ort
from onnxruntime.datasets import get_example
from run_model import still_computes

options = ort.SessionOptions()
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
providers = [("DmlExecutionProvider", {"device_id": "0"})]
session = ort.InferenceSession(get_example("sigmoid.onnx"), options, providers, enable_fallback=False)
if not still_computes(session):
    raise SystemExit("a Sigmoid fails, or gives wrong numbers")
