"""Errors of providers, drivers and loaders get their true cause, however they were pasted."""

import json
import textwrap
from pathlib import Path

import pytest

from onnx_partition.api.explain import explain
from onnx_partition.explain.known_errors import recognise
from onnx_partition.explain.pasted import as_printed
from onnx_partition.model.io.files import read_model
from onnx_partition.support.messages import error_text, plain_message

LOGS = Path(__file__).with_name("logs")
SOURCE = r"D:\a\_work\1\s\onnxruntime\core"
CUDA_CALL = "/onnxruntime_src/onnxruntime/core/providers/cuda/cuda_call.cc:129 onnxruntime::CudaCall"
OPENVINO = "[OpenVINO-EP] Exception while Loading Network for graph g: Exception from src/core.cpp:107:\n"
CPU_RETRY = "\nFalling back to ['CPUExecutionProvider'] and retrying."


def running(operator, status, name="/block.0/node_1"):
    return (
        f"Non-zero status code returned while running {operator} node. Name:'{name}' Status Message: {status}"
    )


def directml(code, file="MLOperatorAuthorImpl.cpp"):
    return (
        rf"{SOURCE}\providers\dml\{file}(2816)\onnxruntime.dll!00007FF8A0001000: "
        f"(caller: 00007FF8A0002000) Exception(3) tid(2c4) {code} Falscher Parameter."
    )


def cannot_load(provider, error=126):
    return (
        rf'LoadLibrary failed with error {error} "" when trying to load '
        rf'"C:\tools\native\onnxruntime_providers_{provider}.dll"'
    )


def in_cluster(status):
    return running("OpenVINO-EP-subgraph_3", status, "OpenVINOExecutionProvider_OpenVINO-EP-subgraph_3_0")


RESHAPE = (
    "The input tensor cannot be reshaped to the requested shape. Input shape:{1,6}, requested shape:{4,2}"
)
NO_CUDA = "\nFailed to create CUDAExecutionProvider. Require cuDNN 9.* and CUDA 12.*."
NATIVE = "The type initializer for 'Microsoft.ML.OnnxRuntime.NativeMethods' threw an exception."
MESSAGES = [
    # CUDA and its libraries
    ("cuda-architecture", running("Relu", "CUDA error cudaErrorNoKernelImageForDevice:no kernel image")),
    ("cuda-driver", f"providers_cuda.so with error: libcuda.so.1: cannot open shared object file{NO_CUDA}"),
    ("cuda-driver", f"EP Error {CUDA_CALL} CUDA failure 999: unknown error when using []{CPU_RETRY}"),
    ("cuda-libraries", f"providers_cuda.so with error: libcublasLt.so.12: cannot open{NO_CUDA}"),
    ("cuda-libraries", cannot_load("cuda")),
    ("cuda-libraries", running("Conv", "cuDNN is unavailable or disabled for CUDA Execution Provider: x")),
    ("cuda-libraries", "Could not locate cudnn_graph64_9.dll. Please make sure it is in your library path!"),
    ("cudnn-version", "Could not load library cudnn_cnn_infer64_8.dll. Error code 127"),
    ("mixed-releases", cannot_load("cuda", 127) + NO_CUDA),
    ("cpp-runtime", cannot_load("cuda", 1114)),
    ("tensorrt-libraries", cannot_load("tensorrt")),
    ("device-number", 'Failed to parse provider option "device_id": Invalid device ID: 2, must be between'),
    ("cuda-fault", running("Add", "CUDA failure 700: an illegal memory access was encountered ; GPU=0")),
    ("cuda-busy", f"{CUDA_CALL} CUDA failure 3: initialization error ; GPU=0"),
    ("cudnn-failed", running("Conv", "CUDNN_FE failure 11: CUDNN_BACKEND_API_FAILED ; GPU=0")),
    ("cudnn-node", running("FusedConv", "CUDNN failure 3: CUDNN_STATUS_BAD_PARAM ; GPU=0")),
    ("cublas-failed", f"{CUDA_CALL} CUBLAS failure 1: CUBLAS_STATUS_NOT_INITIALIZED ; expr=cublasCreate"),
    ("gpu-memory", running("Conv", "Failed to allocate memory for requested buffer of size 805306368")),
    ("gpu-memory", running("MatMul", "Available memory of 0 is smaller than requested bytes of 256")),
    ("graph-capture", running("Add", "CUDA failure 900: operation not permitted when stream is capturing")),
    ("cuda-failed", running("Relu", "CUDA failure 214: uncorrectable ECC error encountered ; GPU=0")),
    # DirectML and DXGI
    ("directml-node", "Exception during initialization: " + directml("80004002", "DmlGraph.cpp")),
    ("load-failed", "OnnxRuntimeException: [ErrorCode:RuntimeException] Exception during initialization:"),
    ("directml-node", running("Resize", directml("80070057"))),
    ("directml-node", running("DmlFusedNode_0_0", directml("887A0001", "DmlGraphFusionHelper.cpp"))),
    ("gpu-reset", running("Conv", directml("887A0006"))),
    ("gpu-memory", running("Conv", directml("8007000E"))),
    ("directml-device", directml("887A0002", "dml_provider_factory.cc")),
    ("directml-device", directml("80004002", "dml_provider_factory.cc")),
    ("hidden-error", f"EP Error 'utf-8' codec can't decode byte 0xb2 when using ['Dml']{CPU_RETRY}"),
    # OpenVINO, OpenCL and Level Zero
    ("openvino-cluster", in_cluster("General error")),
    ("openvino-device", f"{OPENVINO}[GPU] Context was not initialized for 0 device"),
    ("openvino-gpu", in_cluster("[GPU] clFinish, error code: -5 CL_OUT_OF_RESOURCES")),
    ("openvino-gpu-compile", f"{OPENVINO}[GPU] ProgramBuilder build failed!"),
    ("buffer-limit", in_cluster("[GPU] Exceeded max size of memory object allocation: requested 9 bytes")),
    ("npu-compile", f"{OPENVINO}L0 pfnCreate2 result: ZE_RESULT_ERROR_INVALID_ARGUMENT, code 0x78000004"),
    ("npu-fallback", "Model compilation failed at OV NPU.Falling back to OV CPU for execution"),
    ("device-lost", in_cluster("L0 zeFenceHostSynchronize result: ZE_RESULT_ERROR_DEVICE_LOST, code 0x7")),
    ("level-zero", in_cluster("L0 zeFenceHostSynchronize result: ZE_RESULT_ERROR_UNKNOWN, code 0x7ffffffe")),
    ("provider-option", "[ERROR] [OpenVINO] Invalid device_type is selected. Supported modes are AUTO"),
    # WebGPU
    ("no-float16", running("Cast", "Program Cast requires f16 but the device does not support it.")),
    ("buffer-limit", "Buffer size (3185049600) exceeds the max buffer size limit (1073741824)."),
    ("old-runtime", 'ORT runtime version "1.23.2" is below the minimum required version "1.24.4"'),
    # Loaders
    ("library-missing", f"System.TypeInitializationException: {NATIVE}"),
    ("library-missing", 'System.DllNotFoundException: Die DLL "onnxruntime": Modul nicht gefunden.'),
    ("old-runtime", f"{NATIVE} ---> Unable to find an entry point named 'OrtGetApiBase' in DLL"),
    ("architecture", f"{NATIVE} ---> System.BadImageFormatException: (0x8007000B)"),
    ("assembly-missing", "Could not load file or assembly 'System.Memory, Version=4.0.1.1'"),
    ("system-libraries", "libstdc++.so.6: version `GLIBCXX_3.4.29' not found"),
    # The model and its inputs
    ("shape-mismatch", running("If", running("Reshape", RESHAPE))),
    ("index", running("Gather", "indices element out of data bounds, idx=600 must be within")),
    ("dimension-names", running("Add", "Shape mismatch attempting to re-use buffer. {1,8} != {1,9}.")),
    ("external-data", "Deserialize tensor w failed.open file model.onnx_data fail, errcode = 2"),
    ("invalid-model", "Type Error: Type parameter (T) of Optype (Add) bound to different types"),
    ("node-failed", running("Loop", running("Erf", "something that nobody has seen"))),
    ("silent-cpu", f"EP Error something unheard of when using ['CUDAExecutionProvider']{CPU_RETRY}"),
]  # fmt: skip


def prefixed(prefix, width=37):
    def paste(text):
        lines = [piece for line in text.split("\n") for piece in textwrap.wrap(line, width)]
        return "".join(f"{prefix}{line}\n" for line in lines)

    return paste


PASTED = {
    "plain": str,
    "a-narrow-terminal": lambda text: "\n".join(text[at : at + 23] for at in range(0, len(text), 23)),
    "compose": prefixed("app_ml-1  |      "),
    "journald": prefixed("Mar  4 09:15:02 box python3[812]: "),
    "ci": prefixed("2026-03-04T09:15:02.1234567Z "),
    "kubernetes": prefixed("2026-03-04T09:15:02.123456789+01:00 stderr F "),
    "docker-build": prefixed("#14 3.207 "),
    "logger": prefixed("2026-03-04 09:15:02,123 - app.worker - ERROR - "),
    "bracketed-logger": prefixed("[09:15:02 ERR] "),
    "quoted-in-a-box": lambda text: prefixed("> \u2502 ")(text).replace("\n", "   \u2502\n"),
    "coloured": lambda text: f"\x1b[1;31m{text}\x1b[m",
    "spaced": lambda text: " ".join(f"\u2190[1;31m{text}"),
    "spaced-and-collapsed": lambda text: " ".join("".join(text.split())),
    "json": lambda text: json.dumps({"level": "error", "message": text}),
    "docker-s-json": lambda text: "\n".join(
        json.dumps({"log": f"{line}\n", "stream": "stderr"}) for line in prefixed("")(text).splitlines()
    ),
    "json-from-dotnet": lambda text: f"500 {json.dumps({'error': text})}".replace("'", "\\u0027"),
    "bytes": lambda text: repr(f"\x1b[1;31m{text}\r\n".encode()),
    "wide-bytes": lambda text: repr(text.encode("utf-16-le")),
}


def causes(text, model=None):
    return [each for each in explain(text, model, {}).diagnoses if each.severity != "note"]


@pytest.mark.parametrize("paste", PASTED.values(), ids=PASTED)
def test_each_message_has_its_one_cause_however_it_was_pasted(paste):
    found = [[each.code for each in recognise(as_printed(paste(message)))] for _, message in MESSAGES]
    assert [
        (message, codes) for (code, message), codes in zip(MESSAGES, found, strict=True) if codes != [code]
    ] == []


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("cuda_no_kernel_image_for_gpu", "cuda-architecture", ["no code for this GPU"]),
        ("csharp_dml_init_failure_old_directml", "directml-node",
         ["refuses a node", "old DirectML.dll", "doctor --app"]),
        ("dml_error_hidden_by_unicodedecodeerror", "hidden-error", ["another language", "error.object"]),
        ("docker_wrapped_openvino_subgraph_failure", "openvino-external-data",
         ["cluster OpenVINO-EP-subgraph_1 failed", "weights.bin"]),
        ("console_utf16_letters_spaced_error126", "tensorrt-libraries", ["is missing"]),
    ],
)  # fmt: skip
def test_a_pasted_log(name, code, words):
    [cause] = causes((LOGS / f"{name}.txt").read_text("utf-8"))
    assert cause.code == code and all(word in f"{cause.message} {cause.help}" for word in words)


@pytest.mark.parametrize("paste", PASTED.values(), ids=PASTED)
def test_the_innermost_node_is_named_whole(paste):
    [cause] = causes(
        paste(running("If", running("Reshape", RESHAPE, "/decoder/layers.0/self_attn/Reshape_3")))
    )
    assert "the Reshape node /decoder/layers.0/self_attn/Reshape_3 " in cause.message


def test_one_failure_s_cause_does_not_hide_another_failure():
    text = f"{cannot_load('cuda')}\n{running('Erf', 'unheard of')}\n{running('Reshape', RESHAPE)}"
    assert {each.code for each in causes(text)} == {"cuda-libraries", "node-failed", "shape-mismatch"}


@pytest.mark.parametrize(
    "text",
    [
        'File "onnxruntime_demo.py", line 3\n  labels = file.read()\n'
        "UnicodeDecodeError: 'utf-8' codec can't decode byte 0x83 in position 241: invalid start byte",
        "Using DML. System.ComponentModel.Win32Exception (0x80004005): The file was not found",
        "WebGPU device lost (2): Device was destroyed.",
        r"Loaded C:\tools\bin\nvinfer.dll in 126 ms with no error",
    ],
)
def test_another_program_s_error_is_given_no_cause(text):
    assert explain(text, None, {}).diagnoses == ()


def test_an_error_is_found_in_the_middle_of_a_long_log():
    chatter = "request handled in 30 ms\n" * 20_000
    text = f"{chatter}{PASTED['compose'](in_cluster('error code: -5 CL_OUT_OF_RESOURCES'))}{chatter}"
    assert [each.code for each in causes(text)] == ["openvino-gpu"]


def test_a_hazard_is_found_by_its_message_and_its_operator():
    def notes(text):
        return [each.message for each in explain(text, None, {}).diagnoses if each.severity == "note"]

    antialias = "The antialias attribute of Resize operator is NOT implemented."
    [note] = notes(running("Resize", antialias))
    assert "WebGPU" in note and "antialias" in note
    assert notes(antialias) == [note]
    assert notes(running("Relu", antialias)) == notes(directml("80070057")) == []


def test_the_model_s_node_is_found_in_a_wrapped_message():
    model = read_model(Path(__file__).parents[2] / "testmodels/cpu_island.onnxtxt")
    text = PASTED["compose"](running("Det", "unheard of", "Det_1"))
    assert [fate.name for fate in explain(text, model, {}).nodes] == ["Det_1"]


def test_an_error_in_another_code_page_is_recovered():
    raw = directml("887A0002", "dml_provider_factory.cc").encode() + "\u30a8\u30e9\u30fc".encode("cp932")
    with pytest.raises(UnicodeDecodeError) as caught:
        raw.decode()
    assert plain_message(caught.value).startswith("887A0002 ")
    assert [each.code for each in recognise(error_text(caught.value))] == ["directml-device"]
    assert [each.code for each in causes(repr(caught.value))] == ["directml-device"]
