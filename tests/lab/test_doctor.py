"""`doctor` on real installs, each broken in the way that users break them."""

import json
import shutil
import subprocess

import pytest

from onnx_partition.cli.main import main
from tests.doctor.pe_files import write_pe
from tools.lab.install import WINDOWS_PACKAGES, install, make_venv, uv
from tools.lab.targets import lab_target

pytestmark = pytest.mark.lab
WITH_FOLDER_FIRST = """
import sys
sys.path.insert(0, sys.argv[1])
from onnx_partition.cli.main import main
sys.exit(main(["doctor", "--json"]))
"""


def faults(report):
    return {each["code"]: each for each in report["diagnoses"] if each["severity"] == "error"}


def statuses(report):
    return {each["provider"]: each["status"] for each in report["providers"]}


@pytest.fixture
def doctor(capsys):
    def run(*arguments):
        status = main(["doctor", "--json", *map(str, arguments)])
        report = json.loads(capsys.readouterr().out)
        assert status == bool(faults(report))
        return report

    return run


@pytest.fixture
def windows_packages():
    target = lab_target("dml")
    install(target)
    return target.interpreter.parent / "Lib/site-packages"


def test_two_wheels_then_one_uninstalled_then_the_cure(tmp_path, doctor):
    folder = tmp_path / "my env"
    python = folder / "bin/python"
    make_venv(folder, "pip", "onnxruntime-openvino==1.24.1")
    uv("pip", "install", "-p", folder, "onnxruntime==1.24.4")
    report = doctor("--python", python)
    assert faults(report)["wheel-clash"]["message"].endswith("wins: onnxruntime")
    assert statuses(report) == {"cpu": "works"}

    uv("pip", "uninstall", "-p", folder, "onnxruntime")
    for command in faults(doctor("--python", python))["damaged-runtime"]["commands"]:
        subprocess.run(command, shell=True, check=True, capture_output=True)
    report = doctor("--python", python)
    assert not faults(report) and statuses(report)["openvino:cpu"] == "works"


def test_cuda_is_listed_but_its_libraries_are_missing(doctor):
    install(target := lab_target("cuda"))
    report = doctor("--python", target.interpreter, "-p", "cuda")
    assert list(faults(report)) == ["cuda-libraries"] and statuses(report) == {"cuda": "does not start"}


def test_pip_s_cuda_libraries_are_found_and_a_missing_cudnn_is_seen(doctor, tmp_path):
    install(target := lab_target("cuda"))
    [packages] = target.folder.glob("lib/*/site-packages")
    (tmp_path / "onnxruntime").symlink_to(packages / "onnxruntime")
    places = {"driver": ["cuda"], "nvidia/cu13/lib": ["cublas", "cublasLt", "cudart", "curand"]}
    for folder, names in places.items():
        (tmp_path / folder).mkdir(parents=True)
        for library in (next(target.folder.glob(f"mock/lib{name}.so*")) for name in names):
            (tmp_path / folder / library.name).symlink_to(library)
    python = tmp_path / "python"
    variables = f"PYTHONPATH={tmp_path} LD_LIBRARY_PATH={tmp_path / 'driver'}"
    python.write_text(f'#!/bin/sh\n{variables} exec {target.interpreter} "$@"\n')
    python.chmod(0o755)
    report = doctor("--python", python, "-p", "cuda")
    assert statuses(report) == {"cuda": "fails to run"}
    assert "needs cuDNN," in faults(report)["cuda-libraries"]["message"]

    (tmp_path / "nvidia/cudnn/lib").mkdir(parents=True)
    (tmp_path / "nvidia/cudnn/lib/libcudnn.so.9").symlink_to(target.folder / "mock/libcudnn.so.9")
    found = [
        (each["severity"], each["code"]) for each in doctor("--python", python, "-p", "cuda")["diagnoses"]
    ]
    # The stand-in cuDNN loads, and cannot convolve. A program that does not preload finds no CUDA at all.
    assert found[-2:] == [("error", "cudnn-failed"), ("warning", "cuda-libraries")]


def test_an_intel_gpu_that_openvino_does_not_find(doctor, launcher):
    assert list(faults(doctor("--python", launcher("openvino"), "-p", "openvino:gpu"))) == ["openvino-device"]


def test_a_plugin_works_with_its_driver_and_is_diagnosed_without(doctor, launcher):
    assert statuses(doctor("--python", launcher("webgpu"), "-p", "webgpu")) == {"webgpu": "works"}
    bare = lab_target("webgpu").interpreter
    assert list(faults(doctor("--python", bare, "-p", "webgpu"))) == ["webgpu-adapter"]


def test_windows_shows_its_directml_and_that_the_null_gpu_computes_nothing(run_product):
    report = json.loads(run_product("dml", "doctor", "--json").stdout)
    assert report["directml"]["path"].endswith("capi\\DirectML.dll")
    assert report["directml"]["version"].startswith("1.15.")
    assert statuses(report) == {"dml": "wrong result", "cpu": "works"}


def test_windows_loads_an_older_directml_which_crashes(run_python, windows_packages, tmp_path):
    without_it = shutil.ignore_patterns("DirectML.dll", "transformers")
    shutil.copytree(windows_packages / "onnxruntime", tmp_path / "onnxruntime", ignore=without_it)
    write_pe(tmp_path / "DirectML.dll", (1, 0, 2007), ["DMLCreateDevice", "DMLCreateDevice1"])
    report = json.loads(run_python("dml", "-c", WITH_FOLDER_FIRST, tmp_path, cwd=tmp_path).stdout)
    assert (report["directml"]["version"], statuses(report)["dml"]) == ("1.0.2007", "crashes")
    assert "version 1.0.2007" in faults(report)["old-directml"]["message"]


def test_openvino_on_windows_without_its_libraries(run_python, doctor, tmp_path):
    uv("pip", "install", "--target", tmp_path, *WINDOWS_PACKAGES, "--no-deps", "onnxruntime-openvino==1.24.1")
    report = json.loads(run_python("dml", "-c", WITH_FOLDER_FIRST, tmp_path).stdout)
    assert faults(report)["openvino-libraries"]["commands"][0].endswith("openvino==2025.4.1")
    folder = faults(doctor("--app", tmp_path / "onnxruntime/capi"))
    assert (
        list(folder) == ["openvino-libraries"] and "openvino.dll" in folder["openvino-libraries"]["message"]
    )


def test_the_real_webgpu_plugin_goes_with_a_runtime_of_another_release(doctor, tmp_path):
    install(target := lab_target("webgpu"))
    for library in target.folder.glob("lib/*/site-packages/onnxruntime*/**/libonnxruntime*.so*"):
        (tmp_path / library.name).symlink_to(library)
    report = doctor("--app", tmp_path)
    assert report["wanted"] == ["webgpu"] and not report["diagnoses"]


def test_real_libraries_are_read(doctor, windows_packages):
    report = doctor("--app", windows_packages / "onnxruntime/capi", "-p", "dml,openvino")
    assert report["entry_points"] == ["dml"] and list(faults(report)) == ["entry-point"]
    install(linux := lab_target("openvino"))
    report = doctor("--app", next(linux.folder.glob("lib/*/site-packages/onnxruntime/capi")))
    assert report["entry_points"] == ["openvino"] and not faults(report)
    assert report["libraries"][0]["version"] == linux.version
