"""The package's shape, as docs/architecture.md and docs/api.md state it."""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import networkx as nx

import onnx_partition

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src/onnx_partition"


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in PACKAGE.rglob("*.py")}


def imported_modules(path):
    """Imports inside functions count too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("onnx_partition."):
            for alias in node.names:
                member = f"{node.module}.{alias.name}"
                yield member if member in MODULES else node.module


def imported_parts(path):
    return {module.split(".")[1] for module in imported_modules(path)}


def test_no_modules_import_each_other_in_a_circle():
    imports = nx.DiGraph({name: list(imported_modules(path)) for name, path in MODULES.items()})
    assert imports.number_of_edges() > len(MODULES)
    assert [group for group in nx.strongly_connected_components(imports) if len(group) > 1] == []


def test_each_part_imports_only_those_above_it():
    order = re.findall(r"^\| `(\w+)/?` \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.M)
    assert set(order) - {"errors"} == {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    backwards = [
        f"{path.relative_to(PACKAGE)} imports {other}"
        for rank, part in enumerate(order)
        for path in (PACKAGE / part).rglob("*.py")
        for other in imported_parts(path)
        if order.index(other) > rank
    ]
    assert not backwards


def test_every_public_name_exists_and_is_documented():
    manual = (ROOT / "docs/api.md").read_text("utf-8")
    for name in onnx_partition.__all__:
        assert getattr(onnx_partition, name).__name__ == name
        assert f"`{name}" in manual


def test_a_pipeline_needs_none_of_the_heavy_libraries():
    code = "import sys; from onnx_partition import Pipeline; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"onnx", "rich", "typer", "scipy", "jinja2", "networkx"} & set(loaded.split())


def test_the_manual_s_example_runs(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text("utf-8"), re.S)[1]
    shutil.copytree(ROOT / "testmodels", tmp_path / "testmodels")
    done = subprocess.run([sys.executable, "-c", example], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "lower the opset to 21" in done.stdout
