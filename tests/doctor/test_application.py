import json

import pytest

from onnx_partition.cli.main import main
from onnx_partition.doctor.folders import ENTRY_POINT
from tests.doctor.pe_files import write_pe

RELEASE = {"version": (1, 24, 1)}
DIRECTML = {
    "App.exe": {"imports": {"onnxruntime.dll": ["OrtGetApiBase", f"{ENTRY_POINT}DML"]}},
    "onnxruntime.dll": RELEASE | {"exports": ["OrtGetApiBase", f"{ENTRY_POINT}DML"]},
    "DirectML.dll": {"version": (1, 15, 4)},
}
OPENVINO = {
    "App.exe": {},
    "onnxruntime.dll": RELEASE | {"exports": [f"{ENTRY_POINT}OpenVINO"]},
    "onnxruntime_providers_shared.dll": RELEASE,
    "onnxruntime_providers_openvino.dll": RELEASE | {"imports": {"openvino.dll": ["compile"]}},
    "openvino.dll": {"exports": ["compile"], "imports": {"tbb12.dll": ["run"], "KERNEL32.dll": ["Sleep"]}},
    "openvino_onnx_frontend.dll": {},
    "openvino_intel_cpu_plugin.dll": {},
    "openvino_intel_gpu_plugin.dll": {},
    "tbb12.dll": {},
}
CPU_BUILD = RELEASE | {"exports": ["OrtGetApiBase"]}
DOTNET = {
    "App.exe": {},
    "App.deps.json": '{"libraries": {"Microsoft.ML.OnnxRuntime.DirectML/1.24.1": {}}}',
    "DirectML.dll": DIRECTML["DirectML.dll"],
    "runtimes/win-x64/native/onnxruntime.dll": DIRECTML["onnxruntime.dll"],
    "runtimes/win-arm64/native/onnxruntime.dll": CPU_BUILD | {"architecture": "arm64"},
}
BOTH = RELEASE | {"exports": [f"{ENTRY_POINT}DML", f"{ENTRY_POINT}OpenVINO"]}
PLUGIN = {"exports": ["CreateEpFactories"], "version": (1, 8, 1)}
OPENVINO_PLUGIN = OPENVINO | {
    "onnxruntime.dll": CPU_BUILD,
    "onnxruntime_providers_openvino.dll": None,
    "onnxruntime_providers_openvino_plugin.dll": PLUGIN | {"imports": {"openvino.dll": ["compile"]}},
}
WEBGPU = {
    "App.exe": {},
    "onnxruntime.dll": CPU_BUILD,
    "onnxruntime_providers_webgpu.dll": PLUGIN,
    "dxcompiler.dll": {},
    "dxil.dll": {},
}
CALLS_OPENVINO = {"App.exe": {"imports": {"onnxruntime.dll": [f"{ENTRY_POINT}OpenVINO"]}}}
BRIDGE = RELEASE | {"exports": ["CreateEpFactories", "GetProvider"]}
CUDA = {
    "onnxruntime.dll": RELEASE | {"exports": [f"{ENTRY_POINT}CUDA"]},
    "onnxruntime_providers_shared.dll": RELEASE,
    "onnxruntime_providers_cuda.dll": BRIDGE,
}
CASES = {
    "openvino-plugin": (OPENVINO_PLUGIN, []),
    "plugin-in-a-folder-of-its-own": (
        {
            (name if name in ("App.exe", "onnxruntime.dll") else f"ep/{name}"): each
            for name, each in OPENVINO_PLUGIN.items()
        },
        [],
    ),
    "plugin-without-tbb": (OPENVINO_PLUGIN | {"tbb12.dll": None}, ["error openvino-libraries"]),
    "plugin-called-by-entry-point": (OPENVINO_PLUGIN | CALLS_OPENVINO, ["warning entry-point"]),
    "webgpu-plugin": (WEBGPU, []),
    "webgpu-without-its-compiler": (WEBGPU | {"dxil.dll": None}, ["warning library-missing"]),
    "plugin-and-an-old-runtime": (
        WEBGPU | {"onnxruntime.dll": {"version": (1, 20, 1)}},
        ["error old-runtime"],
    ),
    "a-bridge-of-another-release": (
        CUDA | {"cudnn64_9.dll": {}, "onnxruntime_providers_cuda.dll": BRIDGE | {"version": (1, 23, 0)}},
        ["error mixed-releases"],
    ),
    "the-cpu-package-won-over-a-bridge": (
        OPENVINO
        | CALLS_OPENVINO
        | {"onnxruntime.dll": CPU_BUILD, "onnxruntime_providers_openvino.dll": BRIDGE},
        ["error entry-point"],
    ),
    "cudnn-is-loaded-at-first-use": (CUDA, ["warning cuda-libraries"]),
    "directml": (DIRECTML, ["note directml-options"]),
    "dotnet": (DOTNET, ["note directml-options"]),
    "openvino-needs-a-device-type": (OPENVINO, ["note openvino-on-cpu"]),
    "no-directml-so-system32-s": (DIRECTML | {"DirectML.dll": None}, ["error old-directml"]),
    "old-directml": (DIRECTML | {"DirectML.dll": {"version": (1, 8, 0)}}, ["error old-directml"]),
    "no-entry-point": (DIRECTML | {"onnxruntime.dll": CPU_BUILD}, ["error entry-point"]),
    "the-cpu-package-won": (
        DOTNET | {"runtimes/win-x64/native/onnxruntime.dll": CPU_BUILD},
        ["error entry-point"],
    ),
    "no-openvino-entry-point": (OPENVINO | {"onnxruntime.dll": CPU_BUILD}, ["error entry-point"]),
    "error-126": (OPENVINO | {"tbb12.dll": None}, ["error openvino-libraries"]),
    "error-127": (OPENVINO | {"openvino.dll": {"exports": ["other"]}}, ["error openvino-version"]),
    "no-gpu-plugin": (OPENVINO | {"openvino_intel_gpu_plugin.dll": None}, ["warning openvino-libraries"]),
    "no-bridge": (OPENVINO | {"onnxruntime_providers_shared.dll": None}, ["error library-missing"]),
    "two-releases": (OPENVINO | {"onnxruntime_providers_shared.dll": {}}, ["error mixed-releases"]),
    "directml-and-openvino": (DIRECTML | {"onnxruntime.dll": BOTH}, ["warning mixed-providers"]),
    "another-architecture": (DIRECTML | {"App.exe": {"architecture": "arm64"}}, ["error architecture"]),
    "old-c++-runtime": (DIRECTML | {"msvcp140.dll": {"version": (14, 29, 0)}}, ["warning cpp-runtime"]),
    "misplaced": ({"App.exe": {}, "lib/onnxruntime.dll": CPU_BUILD}, ["error library-missing"]),
    "no-runtime": ({"App.exe": {}}, ["error library-missing"]),
    "lfs-pointer": (DIRECTML | {"DirectML.dll": "version https://git-lfs"}, ["error damaged-library"]),
    "cut-off": (DIRECTML | {"onnxruntime.dll": "MZ and no more"}, ["error damaged-library"]),
}


def examine(folder, files, capsys, *more):
    for name, content in files.items():
        if isinstance(content, str):
            (folder / name).write_text(content)
        elif content is not None:
            write_pe(folder / name, **content)
    status = main(["doctor", "--app", str(folder), "--json", *more])
    return status, json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(("files", "expected"), CASES.values(), ids=CASES)
def test_a_folder_s_fault_is_named(tmp_path, capsys, files, expected):
    status, report = examine(tmp_path, files, capsys)
    found = [f"{each['severity']} {each['code']}" for each in report["diagnoses"]]
    assert ([each for each in found if not each.startswith("note")] or found) == expected
    assert status == any(each.startswith("error") for each in expected)


def test_a_plugin_may_be_asked_for(tmp_path, capsys):
    assert examine(tmp_path, WEBGPU, capsys, "-p", "webgpu")[1]["diagnoses"] == []
    (tmp_path / "onnxruntime_providers_webgpu.dll").unlink()
    assert "no WebGPU plugin" in examine(tmp_path, {}, capsys, "-p", "webgpu")[1]["diagnoses"][0]["message"]


def test_it_lists_versions_and_entry_points_and_checks_what_is_asked(tmp_path, capsys):
    status, report = examine(tmp_path, DIRECTML, capsys, "-p", "openvino")
    versions = {each["path"]: (each["version"], each["architecture"]) for each in report["libraries"]}
    assert versions == {"DirectML.dll": ("1.15.4", "x64"), "onnxruntime.dll": ("1.24.1", "x64")}
    assert (status, report["entry_points"], report["diagnoses"][0]["code"]) == (1, ["dml"], "entry-point")
    assert main(["doctor", "--app", str(tmp_path)]) == 0
    assert "DirectML (App.exe)" in capsys.readouterr().out


def test_a_wrong_path_is_one_line(tmp_path, capsys):
    assert main(["doctor", "--app", str(tmp_path / "none")]) == main(["doctor", "--app", __file__]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 2
