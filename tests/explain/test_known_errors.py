"""The failures that users report most, in the words that each language's ONNX Runtime gives them."""

import time

import numpy as np
import onnxruntime as ort
import pytest

from onnx_partition.explain.known_errors import recognise
from onnx_partition.support.messages import plain_message
from tests.pipeline.chains import parse

BRIDGE = (
    r"D:\a\_work\1\s\onnxruntime\core\session\provider_bridge_ort.cc:1193 onnxruntime::ProviderLibrary::Get"
)
DML = r"D:\a\_work\1\s\onnxruntime\core\providers\dml\dml_provider_factory.cc(518)\onnxruntime.DLL!69EB64F9:"
MESSAGES = {
    "listed-but-on-the-cpu": (
        "silent-cpu",
        "[W:onnxruntime:Default] Failed to create MIGraphXExecutionProvider. "
        "Please refer to the requirements",
    ),
    "one-of-two-wheels-uninstalled": (
        "damaged-runtime",
        "AttributeError: module 'onnxruntime' has no attribute 'InferenceSession'",
    ),
    "directml-and-openvino-in-one-session": (
        "mixed-providers",
        "Execution type OpenVINOExecutionProvider doesn't support memcpy",
    ),
    "directml-and-openvino-from-1.21": ("mixed-providers", "DML EP can be used with only CPU EP."),
    "a-string-for-a-list": (
        "provider-string",
        "ValueError: DmlExecutionProvider does not contain a subset of available providers "
        "['CPUExecutionProvider']",
    ),
    "a-list-with-an-absent-provider": (
        "provider-missing",
        "['DmlExecutionProvider'] does not contain a subset of available providers ['CPUExecutionProvider']",
    ),
    "old-directml-in-the-debugger": (
        "old-directml",
        "Exception thrown at 0x00007FF98C667E50 (directml.dll) in App.exe: 0xC0000005: "
        "Access violation writing",
    ),
    "old-directml-in-the-event-log": (
        "old-directml",
        "Faulting module name: DirectML.dll, version: 1.0.200713.1013\r\nException code: 0xc0000005",
    ),
    "old-directml-at-start": (
        "directml-device",
        f"{DML} (caller: 69EB6661) Exception(1) tid(5df8) 887A0004 The",
    ),
    "directml-with-memory-patterns": (
        "directml-options",
        "Having memory pattern enabled is not supported while using the DML Execution Provider.",
    ),
    "directml-in-parallel": ("directml-options", "Sequential execution should be enabled when using DML"),
    "openvino-error-126": (
        "openvino-libraries",
        f'{BRIDGE} LoadLibrary failed with error 126 ""\nloading "onnxruntime_providers_openvino.dll"',
    ),
    "openvino-error-127": (
        "openvino-version",
        f'{BRIDGE} LoadLibrary failed with error 127 "" loading "onnxruntime_providers_openvino.dll"',
    ),
    "unable-to-load-dll": (
        "library-missing",
        "System.DllNotFoundException: Unable to load DLL 'onnxruntime' or one of its dependencies "
        "(0x8007007E)",
    ),
    "a-build-without-the-provider": (
        "entry-point",
        "Unable to find an entry point named 'OrtSessionOptionsAppendExecutionProvider_OpenVINO' in "
        "DLL 'onnxruntime'",
    ),
    "intel-gpu-without-a-driver": (
        "openvino-device",
        "[ERROR] [OpenVINO] Device GPU is not available\nFailed to create OpenVINOExecutionProvider.",
    ),
    "intel-gpu-without-device-type": ("openvino-on-cpu", "[OpenVINO-EP] Choosing Device: CPU"),
    "a-benchmark-with-no-provider-list": (
        "no-provider-list",
        "Since ORT 1.9, you are required to explicitly set the providers parameter when instantiating",
    ),
    "system32-onnxruntime": (
        "old-runtime",
        "The requested API version [23] is not available, only API versions",
    ),
    "npu-dynamic-shape": ("dynamic-shape", "to_shape was called on a dynamic shape."),
}


def codes(text):
    return [diagnosis.code for diagnosis in recognise(text)]


@pytest.mark.parametrize(("code", "message"), MESSAGES.values(), ids=MESSAGES)
def test_a_reported_failure_is_named_and_its_symptoms_are_not(code, message):
    assert codes(message) == [code]


def session(text="(float[2] x) => (float[2] y) { y = Relu(x) }", **changes):
    model = parse(text)
    model.ir_version = changes.get("ir_version", model.ir_version)
    model.opset_import[0].version = changes.get("opset", 18)
    return ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])


MISTAKES = {
    "provider-string": lambda: ort.InferenceSession(
        session()._model_bytes, providers=list("Dml"), enable_fallback=0
    ),
    "ir-version": lambda: session(ir_version=90),
    "opset": lambda: session(opset=90),
    "no-kernel": lambda: session("(bfloat16[2] x) => (bfloat16[2] y) { y = Sqrt(x) }"),
    "unknown-operator": lambda: session("(float[2] x) => (float[2] y) { y = ai.onnx.ml.Nothing(x) }"),
    "input": lambda: session().run(None, {"x": np.ones(3, np.float32)}),
    "not-a-model": lambda: ort.InferenceSession(b"version https://git-lfs"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("code", MISTAKES)
def test_the_installed_runtime_s_own_words_are_known(code):
    with pytest.raises(Exception) as caught:
        MISTAKES[code]()
    assert codes(str(caught.value)) == [code]


def test_other_text_is_not_taken_for_an_error():
    assert codes("Session successfully initialized. DmlExecutionProvider has 126 nodes; {braces} too") == []


def test_a_hostile_text_takes_linear_time():
    def seconds(count):
        start = time.process_time()
        recognise(
            "error 126 dml Name:' while running x node. lib.so ExecutionProvider " * count + "a" * 50 * count
        )
        return time.process_time() - start

    assert seconds(2000) < 40 * seconds(200) + 0.5


@pytest.mark.parametrize(
    ("raw", "plain"),
    [
        (f"{DML} (caller: 69EB6661) Exception(1) tid(5df8) 887A0004 No.", "887A0004 No."),
        (
            "[ONNXRuntimeError] : 1 : FAIL : Exception during initialization: "
            "/src/a.cc:44 ort::Norm<T, N>::Norm("
            "const ort::Info&) [with T = float; "
            "bool N = false] !(training && opset >= 14) was false. Not yet.",
            "Not yet.",
        ),
    ],
)
def test_a_message_loses_its_noise(raw, plain):
    assert plain_message(raw) == plain
