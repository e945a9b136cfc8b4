"""Broken environments, made of links to the installed packages. tests/lab breaks real installs."""

import json
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from onnx_partition.cli.main import main
from onnx_partition.doctor import machine
from onnx_partition.doctor.adapters import Adapter, pci_adapters
from onnx_partition.doctor.advice import advice
from onnx_partition.doctor.wheels import Interpreter

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
INSTALLED = Path(sysconfig.get_path("purelib"))
RECORD = next(INSTALLED.glob("onnxruntime*.dist-info"))


@pytest.fixture
def packages(tmp_path):
    venv.create(tmp_path, symlinks=True)
    return next(tmp_path.glob("lib/*/site-packages"))


@pytest.fixture
def doctor(packages, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(machine, "find_adapters", tuple)

    def run(*more):
        status = main(["doctor", "--json", "--python", str(tmp_path / "bin/python"), *more])
        report = json.loads(capsys.readouterr().out)
        assert status == any(each["severity"] == "error" for each in report["diagnoses"])
        return report, {each["code"]: each for each in report["diagnoses"]}

    return run


def install(packages):
    for name in ("onnxruntime", "numpy", "numpy.libs"):
        (packages / name).symlink_to(INSTALLED / name)
    shutil.copytree(RECORD, packages / RECORD.name)


def test_no_runtime(doctor):
    report, found = doctor("-p", "openvino")
    assert report["runtime"] is None and list(found) == ["no-runtime"]
    assert found["no-runtime"]["commands"][0].endswith("install onnxruntime-openvino")


def test_two_wheels_name_the_winner_and_keep_the_one_with_a_device(packages, doctor):
    install(packages)
    loser = packages / "onnxruntime_directml-1.20.1.dist-info"
    loser.mkdir()
    (loser / "METADATA").write_text("Name: onnxruntime-directml\nVersion: 1.20.1\n")
    (loser / "RECORD").write_text((RECORD / "RECORD").read_text().replace("sha256=", "sha256=other"))
    clash = doctor()[1]["wheel-clash"]
    assert clash["message"].endswith("wins: onnxruntime")
    assert clash["commands"][0].endswith(" onnxruntime onnxruntime-directml")
    assert clash["commands"][1].endswith(" onnxruntime-directml==1.20.1")


def test_the_wheel_that_is_left_after_uninstalling_the_other(packages, doctor):
    shutil.copytree(RECORD, packages / RECORD.name)
    (packages / "onnxruntime/capi").mkdir(parents=True)
    assert list(doctor()[1]) == ["damaged-runtime"]


def test_an_import_that_kills_the_process(packages, doctor):
    (packages / "onnxruntime.py").write_text("import os; os.kill(os.getpid(), 9)")
    assert "crashes" in doctor()[1]["damaged-runtime"]["message"]


def test_a_plugin_that_crashes_or_hangs_stops_no_other(packages, doctor):
    install(packages)
    (packages / "onnxruntime_ep_webgpu.py").write_text("import os; os.kill(os.getpid(), 9)")
    (packages / "onnxruntime_ep_other.py").write_text("def get_library_path(): return 'missing.so'")
    report, found = doctor()
    statuses = {each["provider"]: each["status"] for each in report["providers"]}
    assert statuses == {"webgpu": "crashes", "onnxruntime_ep_other": "does not start", "cpu": "works"}
    assert [each["severity"] for each in found.values()] == ["error", "warning"]

    (packages / "onnxruntime_ep_webgpu.py").write_text("import time; time.sleep(600)")
    assert list(doctor("-p", "webgpu", "--timeout", "0.5")[1]) == ["hang"]


def test_the_wrong_wheel_for_the_gpu_or_for_the_provider_asked_for(monkeypatch, capsys):
    monkeypatch.setattr(machine, "find_adapters", lambda: (Adapter("Intel", "Intel Arc", has_driver=False),))
    assert main(["doctor"]) == 0
    text = capsys.readouterr().out
    assert (
        "warning[no-driver]" in text and "warning[wrong-wheel]" in text and "onnxruntime-openvino\n" in text
    )
    assert main(["doctor", "-p", "cuda"]) == 1
    assert "error[provider-missing]" in capsys.readouterr().out


def test_the_mistakes_of_a_program_are_told_for_the_provider_that_works():
    interpreter = Interpreter("python", "3.11", "linux", True, False, "", ())

    def notes(label, name, default):
        told = advice([label, "cpu"], {"providers": [name], "default": default}, interpreter, ())
        return {each.code: f"{each.message} {each.help}" for each in told}

    directml = notes("dml", "DmlExecutionProvider", default="DmlExecutionProvider")
    assert "DisableMemPattern" in directml["directml-options"]
    assert (
        "no CPU baseline" in directml["default-provider"]
        and "never a bare string" in directml["default-provider"]
    )
    openvino = notes("openvino:gpu", "OpenVINOExecutionProvider", default="CPUExecutionProvider")
    assert "device_type=GPU" in openvino["openvino-on-cpu"]


def test_linux_s_adapters_are_read_with_their_drivers(tmp_path):
    for slot, (kind, vendor) in enumerate(
        [("0x030000", "0x8086"), ("0x020000", "0x8086"), ("0x030200", "0x10de")]
    ):
        (tmp_path / str(slot)).mkdir()
        for name, value in {"class": kind, "vendor": vendor, "device": "0x56a0"}.items():
            (tmp_path / str(slot) / name).write_text(f"{value}\n")
    (tmp_path / "2/driver").mkdir()
    assert [(each.vendor, each.has_driver) for each in pci_adapters(tmp_path)] == [
        ("Intel", False),
        ("NVIDIA", True),
    ]


@pytest.mark.parametrize(
    "arguments", [["--python", __file__], ["-p", "tpu"], ["-p", "dml:1"], ["--timeout", "0"]]
)
def test_bad_usage_is_one_line(arguments, capsys):
    assert main(["doctor", *arguments]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
