"""No output of any command replaces one of its inputs, or another of its outputs."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from onnx_partition import InputError, rewrite, split
from onnx_partition.cli.main import main
from onnx_partition.model.io import writing
from onnx_partition.pipeline.providers import SHIPPED
from tests.model.running import save_external
from tests.splitting.splitting import ISLAND, MODELS, parse, quick_split

LINKS = {
    "model.html": "m.onnx", "weights.html": "w.bin", "inputs.html": "in.npz", "base.html": "base.json",
    "device.html": "device.toml", "rules.html": "rules/dml/provider.toml", "out.html": "new.onnx",
    "data.html": "new.onnx.data", "stage.html": "fresh/stage0_cpu.onnx", "manifest.html": "p/pipeline.json",
    "stage.npz": "p/stage0_cpu.onnx", "manifest.npz": "p/pipeline.json", "here": ".",
    "linked.onnx.data": "in.npz",
}  # fmt: skip


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    save_external(folder / "m.onnx")
    np.savez(folder / "in.npz", c=True)
    quick_split(ISLAND, folder / "p")
    (folder / "rules/dml").mkdir(parents=True)
    shutil.copy(SHIPPED / "dml/provider.toml", folder / "rules/dml")
    shutil.copy(SHIPPED / "devices/npu.toml", folder / "device.toml")
    (folder / "pyproject.toml").write_text("[tool.partition]\n")
    (folder / "folder.html").mkdir()
    (folder / "hard.onnx").hardlink_to(folder / "in.npz")
    for link, target in LINKS.items():
        (folder / link).symlink_to(target)
    return folder


@pytest.fixture
def files(prepared, monkeypatch, capsys):
    """Changes to the prepared folder, and afterwards holds that no file in it has changed."""

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in prepared.rglob("*")}

    monkeypatch.chdir(prepared)
    if not Path("base.json").exists():
        main(["analyze", "m.onnx", "--json"])
        Path("base.json").write_text(capsys.readouterr().out)
    before = contents()
    yield
    assert contents() == before


REFUSED = {
    "rewrite m.onnx --inputs in.npz -o in.npz": "overwrite the inputs",
    "rewrite m.onnx --inputs in.npz -o none/../here/in.npz": "overwrite the inputs",
    "rewrite m.onnx --inputs in.npz -o hard.onnx": "overwrite the inputs",
    "rewrite m.onnx --inputs in.npz -o linked.onnx": "overwrite the inputs",
    "rewrite m.onnx --rules rules -o rules/dml/provider.toml": "a file of the --rules",
    "rewrite m.onnx -o pyproject.toml": "the project's settings",
    "rewrite m.onnx -o new.onnx --html model.html": "overwrite the input;",
    "rewrite m.onnx -o new.onnx --html weights.html": "the input's weights",
    "rewrite m.onnx -o new.onnx --inputs in.npz --html inputs.html": "overwrite the inputs",
    "rewrite m.onnx -o new.html --html here/new.html": "are the same file",
    "rewrite m.onnx -o new.onnx --html out.html": "are the same file",
    "rewrite m.onnx -o new.onnx --html data.html": "are the same file",
    "rewrite m.onnx -o new.onnx --html new.onnx/page.html": "the other's folder",
    "rewrite m.onnx -o new.onnx --html folder.html": "it is a folder",
    "rewrite m.onnx -o new.onnx --html in.npz/deep/page.html": "in.npz is not a folder",
    "analyze m.onnx --html model.html": "overwrite the input;",
    "analyze m.onnx --baseline base.json --html base.html": "the baseline",
    "analyze m.onnx --baseline base.json --annotate base.json": "the baseline",
    "analyze m.onnx --device device.toml --annotate device.toml": "the device profile",
    "analyze m.onnx --rules rules --html rules.html": "a file of the --rules",
    "analyze m.onnx --graphml m.onnx": "overwrite the input;",
    "analyze m.onnx --baseline base.json --graphml base.json": "the baseline",
    "analyze m.onnx --graphml new.html --html new.html": "are the same file",
    "analyze m.onnx --annotate new.html --html new.html": "are the same file",
    "analyze m.onnx --live --annotate new.onnx --reproducer here/new.onnx": "are the same file",
    "analyze m.onnx --live --annotate new.onnx --reproducer new.onnx.data": "are the same file",
    "split m.onnx -o fresh --html weights.html": "the input's weights",
    "split m.onnx -o fresh --device device.toml --html device.html": "the device profile",
    "split m.onnx -o fresh --inputs in.npz --html inputs.html": "overwrite the inputs",
    "split m.onnx -o fresh --html stage.html": "overwrite the split",
    "split m.onnx -o p --html manifest.html": "overwrite the split",
    "split m.onnx -o new.html --html new.html": "overwrite the split",
    "split m.onnx -o p --inputs stage.npz": "overwrite the inputs",
    "run p --inputs in.npz -o here/in.npz": "overwrite the inputs",
    "run p -o stage.npz": "a file of the pipeline",
    "run p -o manifest.npz": "a file of the pipeline",
    "bench --rules rules --calibrate rules/dml/provider.toml": "a file of the --rules",
    "bench --calibrate pyproject.toml": "the project's settings",
    "rules probe -o in.npz": "it is a file",
}


@pytest.mark.parametrize("command", REFUSED)
def test_a_command_refuses_even_with_force(files, capsys, command):
    assert main([*command.split(), "--force"]) == 2
    printed = capsys.readouterr()
    assert REFUSED[command] in printed.err
    assert not printed.out


@pytest.mark.parametrize(
    ("function", "output", "options"),
    [
        (rewrite, "hard.onnx", {"inputs": "in.npz"}),
        (rewrite, "rules/dml/provider.toml", {"rules": "rules"}),
        (split, "p", {"inputs": "stage.npz"}),
    ],
)
def test_a_function_refuses_before_any_work(files, function, output, options):
    with pytest.raises(InputError, match="would overwrite"):
        function("m.onnx", output, force=True, progress=pytest.fail, **options)


def test_a_data_file_that_only_the_result_needs_replaces_nothing(tmp_path, monkeypatch):
    def shrink_limit(_phase):
        monkeypatch.setattr(writing, "INLINE_LIMIT", 0)

    (tmp_path / "out.onnx.data").write_text("mine")
    with pytest.raises(InputError, match=r"out\.onnx\.data already exists"):
        rewrite(parse(ISLAND), tmp_path / "out.onnx", check=False, progress=shrink_limit)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_page_may_go_into_the_folder_of_the_split(tmp_path):
    command = ["split", str(MODELS / "cpu_island.onnxtxt"), "-o", str(tmp_path), "--no-check", "--force"]
    for _ in range(2):
        assert main([*command, "--html", str(tmp_path / "page.html")]) == 0
    assert {path.name for path in tmp_path.iterdir()} == {"page.html", "pipeline.json", "stage0_cpu.onnx"}
