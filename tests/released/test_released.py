"""A user's program, written for commit 2ff4819, with the files that it stored then. Both must go on working.

Never change this program or `stored/` to suit the code. It uses the public names alone, so it runs on that
commit too: PYTHONPATH=THAT_CHECKOUT/src pytest tests/released
"""

import inspect
import json
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_partition
from onnx_partition import (
    Analysis,
    CheckError,
    InputError,
    MachineError,
    PartitionError,
    Pipeline,
    RewriteResult,
    SplitResult,
    analyze,
    rewrite,
    split,
)

STORED = Path(__file__).with_name("stored")
ISLAND, CONV = "models/island.onnxtxt", "models/conv_opset22.onnxtxt"
DML, CPU = "DmlExecutionProvider", "CPUExecutionProvider"
X = np.stack([np.eye(3, dtype=np.float32) * n for n in (1, 2, 3, 4)])
Y = [-1, -8, -27, -64]
TARGET = {
    "ort": "1.24", "optimization": "extended", "dims": {"N": 4}, "shapes": {"scale": [1]}, "rules": "rules",
    "without": "float64", "layout": "nchw", "python": sys.executable,
}  # fmt: skip
SIZES = "--optimization extended --dim N=4 --shape scale=1 --layout nchw --rules rules --python PYTHON"
FLAGS = f"{SIZES} --ort 1.24 --without float64"
PICKS = "--only opset,gelu --skip gelu --allow dequantize"

# Each command line with its exit status. stored/keys.json holds the JSON keys that each printed.
COMMANDS = {
    "analyze": (0, f"analyze {ISLAND} --providers dml {FLAGS} --all --device gpu.toml --html page.html "
        "--annotate netron.onnx --force --max-copies 2 --max-copy-bytes 1kB --fail-on hazard "
        "--baseline baseline.json --json"),
    "analyze, failing": (1, "analyze models/training_norm.onnxtxt -p cuda --fail-on warning --format json"),
    "analyze, clusters": (0, f"analyze {ISLAND} -p openvino:gpu,cpu --json"),
    "analyze, live": (0, f"analyze {ISLAND} -p cpu --live --reproducer small.onnx --json"),
    "rewrite": (0, f"rewrite {CONV} --output out.onnx -p dml --ort 1.24 --optimization all "
        f"--shape x=1,2,8,8 --without float64 --layout nhwc --rules rules --python PYTHON {PICKS} "
        "--tolerance 0.001 --force --html page.html --json"),
    "rewrite, no cure": (0, f"rewrite {ISLAND} -o out.onnx --providers dml --dim N=4 --inputs x.npz --json"),
    "rewrite, unchecked": (0, f"rewrite {CONV} -o out.onnx --no-check --json"),
    "split": (0, f"split {ISLAND} --output out --providers dml {FLAGS} --placement best --objective copies "
        "--pin Relu=dml --max-stages 3 --device gpu.toml --inputs x.npz --tolerance 0.001 --force "
        "--html page.html --json"),
    "split, rewritten": (0, f"split {CONV} -o out -p dml --rewrite {PICKS} --no-check --json"),
    "split, one file": (0, f"split {ISLAND} -o out -p cuda --single-file --pin Relu=cuda --no-check --json"),
    "split, measured": (0, f"split {ISLAND} -o out -p cpu --measure --json"),
    "run": (0, "run stages --allow-cpu --inputs x.npz --output y.npz --force --python cpu=PYTHON "
        "--timeout 60 --json"),
    "run, generated": (0, "run stages --allow-cpu --dim N=2 --shape x=2,3,3 -o y.npz --json"),
    "compare": (0, f"compare {ISLAND} --providers dml,cuda {FLAGS} --quick --json"),
    "compare, what if": (0, f"compare {ISLAND} models/training_norm.onnxtxt -p cuda --format json"),
    "bench": (0, f"bench {ISLAND} --providers cpu {SIZES} --inputs x.npz --seconds 0.05 --tolerance 0.1 "
        "--device gpu.toml --json"),
    "doctor": (1, "doctor --providers cpu,cuda --python PYTHON --timeout 60 --json"),
    "doctor, application": (1, "doctor --app RUNTIME -p dml --json"),
    "explain": (0, f"explain {ISLAND} verbose.log --providers dml {FLAGS} --all --json"),
    "explain, node": (0, "explain models/training_norm.onnxtxt BatchNormalization -p cuda --json"),
    "explain, message": (0, "explain \"Execution type OpenVINOExecutionProvider doesn't support memcpy\" "
        "--json"),
    "rules": (0, "rules --providers dml --ort 1.24 --rules rules --json"),
    "rules, operator": (0, "rules ScatterND -p cuda --json"),
    "rules, probe": (0, "rules probe --output probed --python PYTHON --force --json"),
}  # fmt: skip


@pytest.fixture(autouse=True)
def stored_files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    np.savez("x.npz", x=X)


@pytest.fixture
def partition(capsys, monkeypatch):
    """Runs `python -m onnx_partition`, requires its exit status, and gives what it printed."""
    places = {"PYTHON": sys.executable, "RUNTIME": str(Path(onnxruntime.__file__).with_name("capi"))}
    places["cpu=PYTHON"] = f"cpu={sys.executable}"

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["partition", *(places.get(w, w) for w in shlex.split(line))])
        with pytest.raises(SystemExit) as stop:
            runpy.run_module("onnx_partition", run_name="__main__")
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed.out

    return run


def read(name):
    return json.loads(Path(name).read_text("utf-8"))


def keys(value, path=""):
    """Each key with the kind of its value, as `.summary.providers[].nodes: number`. A null has no kind."""
    if path.endswith(".rewrite"):  # A proposed cure becomes null once we know that it does not work.
        return {path}
    if isinstance(value, dict):
        return {f"{path}: object"}.union(*(keys(item, f"{path}.{key}") for key, item in value.items()))
    if isinstance(value, list):
        return {f"{path}: list"}.union(*(keys(item, f"{path}[]") for item in value))
    kinds = {str: ": text", bool: ": boolean", int: ": number", float: ": number"}
    return {path + kinds.get(type(value), "")}


def assert_has_keys(name, document):
    found = keys(document)
    found |= {key.partition(": ")[0] for key in found}  # What was null then may have a value now.
    lost = set(read("keys.json")[name].split("; ")) - found
    assert not lost


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, repr(each.default)] for each in parameters]


def members(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def results():
    """An object of each class that the API returns."""
    analysis, result = analyze(CONV), rewrite(CONV, check=False)
    with Pipeline("stages", allow_cpu=True) as pipeline:
        return {
            "analysis": analysis,
            "node": analysis.nodes[0],
            "copy": analysis.copies[0],
            "fallback": analysis.fallbacks[0],
            "hazard": analyze("models/training_norm.onnxtxt", "cuda").errors[0],
            "group": analyze(ISLAND, "openvino").groups[0],
            "partition": analysis.partitions[0],
            "rewrite": result,
            "change": result.changes[0],
            "check": result.check,
            "split": split(CONV, "out", check=False),
            "pipeline": pipeline,
            "argument": pipeline.get_inputs()[0],
            "metadata": pipeline.get_modelmeta(),
        }


def test_the_exported_names_and_their_members():
    assert set(read("api.json")["names"]) <= set(onnx_partition.__all__)
    for name, thing in results().items():
        assert not set(read("api.json")["members"][name].split()) - members(thing), name


@pytest.mark.parametrize("function", [analyze, rewrite, split, Pipeline, Pipeline.run, Analysis.flops])
def test_arguments_keep_their_names_order_and_defaults(function):
    then, now = read("api.json")["arguments"][function.__qualname__], signature(function)
    positional = [each for each in then if each[1] == "POSITIONAL_OR_KEYWORD"]
    assert now[: len(positional)] == positional
    assert not [each for each in then if each not in now and each[1] != "VAR_KEYWORD"]
    assert not [each for each in now if each not in then and "KEYWORD_ONLY" in each and "_empty" in each[2]]


def test_analyze():
    analysis = analyze(Path(ISLAND), ["dml", "cpu"], **TARGET)
    assert isinstance(analysis, Analysis)
    assert [(node.op_type, node.provider) for node in analysis.nodes] == [
        ("Relu", DML), ("Det", CPU), ("Mul", DML)
    ]  # fmt: skip
    (fallback,) = analysis.fallbacks
    assert (fallback.code, fallback.op_type, len(fallback.copies)) == ("no-kernel", "Det", 2)
    assert sorted((copy.tensor, copy.direction, copy.bytes) for copy in analysis.crossings) == [
        ("a", "to_host", 144), ("b", "to_device", 16)
    ]  # fmt: skip
    assert [part.nodes for part in analysis.partitions] == [(0,), (1,), (2,)]
    assert not analysis.errors and 0 < analysis.flops(CPU) < analysis.flops()
    assert_has_keys("Analysis", analysis.to_dict())


def test_rewrite():
    model, steps = onnx.parser.parse_model(Path(CONV).read_text("utf-8")), []
    result = rewrite(
        model, "out.onnx", "dml", only=["opset", "gelu"], skip="gelu", allow="narrow", check=True,
        inputs={"x": np.ones((1, 2, 8, 8), np.float32)}, tolerance=1e-3, force=True, progress=steps.append,
        **TARGET | {"dims": None, "shapes": None},
    )  # fmt: skip
    assert isinstance(result, RewriteResult) and result.files == (Path("out.onnx"),)
    assert (len(result.before.crossings), len(result.after.crossings)) == (2, 0)
    assert [change.rewrite for change in result.changes] == ["opset"]
    assert (result.check.status, result.check.error, result.check.tolerance) == ("matches", 0, 1e-3)
    assert result.to_proto() == onnx.load("out.onnx") and model.opset_import[0].version == 22
    assert steps and all(isinstance(step, str) for step in steps)
    assert_has_keys("RewriteResult", result.to_dict())


def test_split():
    result = split(
        ISLAND, "stages", "dml", placement="ort", objective="time", pins={"Det": "cpu"}, max_stages=3,
        device="gpu.toml", single_file=False, rewrite=True, only="opset", skip=(), allow=(), measure=False,
        workers=None, check=True, inputs="x.npz", tolerance=1e-3, force=True, progress=print,
        **TARGET | {"dims": None, "shapes": None},
    )  # fmt: skip
    assert isinstance(result, SplitResult) and result.check.status == "matches"
    assert_has_keys("SplitResult", result.to_dict())
    assert_has_keys("pipeline.json", read(result.folder / "pipeline.json"))
    with Pipeline(result.folder, allow_cpu=True) as pipeline:
        assert pipeline.run(None, {"x": X})[0] == pytest.approx(Y)


def test_errors():
    assert [kind.exit_status for kind in (CheckError, InputError, MachineError)] == [1, 2, 3]
    assert all(issubclass(kind, PartitionError) for kind in (CheckError, InputError, MachineError))
    with pytest.raises(CheckError):
        split(ISLAND, "out", pins={"*": "dml"})
    with pytest.raises(InputError):
        analyze("missing.onnx")
    with pytest.raises(MachineError):
        Pipeline("stages")


def test_the_stored_stages_run():
    pipeline = Pipeline(
        "stages", allow_cpu=True, python=None, provider_options={"dml": {"device_id": 1}}, threads=1,
        timeout=None, check_hashes=True,
    )  # fmt: skip
    arguments = [*pipeline.get_inputs(), *pipeline.get_overridable_initializers(), *pipeline.get_outputs()]
    assert [(each.name, each.type, list(each.shape)) for each in arguments] == [
        ("x", "tensor(float)", ["N", 3, 3]), ("scale", "tensor(float)", [1]), ("y", "tensor(float)", ["N"])
    ]  # fmt: skip
    assert pipeline.get_modelmeta().custom_metadata_map == {"task": "demo"}
    assert pipeline.get_providers() == [CPU] * 3
    assert pipeline.run(None, {"x": X})[0] == pytest.approx(Y)
    feeds = {"x": X[:2], "scale": np.float32([2])}
    (y,) = pipeline.run(["y"], feeds, onnxruntime.RunOptions(), keep_on_device=["y"])
    assert y.numpy() == pytest.approx([2, 16])
    pipeline.close()


def test_the_stored_single_file_runs():
    with Pipeline("single_file", allow_cpu=True) as pipeline:
        assert pipeline.run(output_names=None, input_feed={"x": X})[0] == pytest.approx(Y)


@pytest.mark.parametrize(
    ("model", "provider", "on_cpu", "errors"),
    [
        (CONV, "dml", ["Neg", "Exp"], []),
        (ISLAND, "dml", ["Det"], ["our-driver"]),
        (CONV, "openvino", ["Neg", "Conv", "Exp"], []),
        (ISLAND, "openvino", [], []),
    ],
)
def test_the_stored_rules_change_the_prediction(model, provider, on_cpu, errors):
    analysis = analyze(model, provider, ort="1.29", rules="rules")
    assert [node.op_type for node in analysis.nodes if node.provider == CPU] == on_cpu
    assert [hazard.code for hazard in analysis.errors] == errors


@pytest.mark.parametrize("provider", ["dml", "openvino:gpu", "cuda", "webgpu"])
@pytest.mark.parametrize("model", [ISLAND, CONV])
def test_the_stored_copies_of_our_rules_mean_what_they_meant(model, provider):
    """They lack every key that was added since, such as the provider's partitioner."""
    analysis = analyze(model, provider, rules="rules")
    found = {
        "nodes": [f"{node.op_type} {node.provider}" for node in analysis.nodes],
        "copies": [f"{copy.tensor} {copy.kind} {copy.direction}" for copy in analysis.copies],
        "groups": [list(group.nodes) for group in analysis.groups],
        "cures": [f"{fallback.code} {fallback.rewrite}" for fallback in analysis.fallbacks],
    }
    assert found == read("placements.json")[f"{model} {provider}"]


def test_the_stored_settings_baseline_and_profile_apply(partition, monkeypatch):
    monkeypatch.chdir("project")
    report = json.loads(partition(f"analyze ../{ISLAND}"))
    assert (report["target"]["dims"], report["advice"]["profile"]) == ({"N": 4}, "my-gpu")
    flags = ["--max-copies", "--max-copy-bytes", "--fail-on hazard", "--baseline"]
    assert [(check["flag"], check["passed"]) for check in report["checks"]] == [(f, True) for f in flags]
    worse = json.loads(partition(f"analyze ../{ISLAND} --ort 1.29", 1))
    assert "our-driver" in worse["checks"][-1]["text"]


@pytest.mark.parametrize("name", COMMANDS)
def test_commands_keep_their_flags_and_json_keys(partition, name):
    status, line = COMMANDS[name]
    assert_has_keys(name, json.loads(partition(line, status)))


def test_the_remaining_flags(partition):
    assert partition("--version").startswith("partition ") and "analyze" in partition("-h")
    assert partition(f"analyze {ISLAND} -p dml --format markdown") != partition(f"analyze {ISLAND} -p dml")
    assert "--quick" in partition("compare --help")
    partition("bench --calibrate gpu.toml --force -p cpu", 3)  # There is nothing but the CPU to measure.
    partition("rules probe -o x.npz", 2)


def test_rewrites_keep_their_names(partition):
    names = read("api.json")["rewrites"].split()
    assert not set(names) - set(partition("rewrite --list").split())
    assert rewrite(CONV, only=names, allow=["dequantize", "narrow"], check=False).changes
