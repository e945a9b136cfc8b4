"""The README's public model, against the product and against DirectML itself."""

import shlex
import shutil

import pytest

from onnx_partition.cli.main import main
from tests.test_docs import assert_shown, examples

pytestmark = pytest.mark.lab


def test_the_readme_s_model_is_cured_as_shown(corpus_model, observe, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(corpus_model("piper"), "en_US-ljspeech-medium.onnx")
    commands = examples("README.md", "shell-session")
    for (command, shown), quicker in zip(commands, ([], ["--no-check"]), strict=True):
        assert main([*shlex.split(command)[1:], *quicker]) == 0
        assert_shown(shown, capsys.readouterr().out)
    assert f" {len(observe(tmp_path / 'cured.onnx', 'dml').copies)} now." in shown
