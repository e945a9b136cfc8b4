"""A provider that the package has never heard of, given by `--rules` alone."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_partition import InputError, MachineError, Pipeline, analyze, rewrite, split
from onnx_partition.cli.main import main
from onnx_partition.pipeline.providers import SHIPPED
from onnx_partition.providers.target import make_target

MODELS = Path(__file__).parents[2] / "testmodels"
ISLAND, CUBIC = str(MODELS / "cpu_island.onnxtxt"), str(MODELS / "cubic_resize.onnxtxt")
ACME, CPU = "AcmeExecutionProvider", "CPUExecutionProvider"
OPERATORS = ["Conv", "Gather", "Mul", "Neg", "ReduceSum", "Relu", "Resize", "Transpose"]
TOML = """format = 2
partitioner = "kernels"
devices = ["npu"]
options.npu = { backend = "fast" }

[provider]
name = "AcmeExecutionProvider"
title = "Acme"
aliases = ["roadrunner"]
wheel = "onnxruntime-acme"

[[refusals]]
operators = "Resize"
when = "attr('mode') == 'cubic'"
reason = "Acme interpolates along straight lines only"
help = "use linear mode"
cure = "resize"
"""
X = np.random.default_rng(0).standard_normal((4, 3, 3), np.float32)


@pytest.fixture
def rules(tmp_path):
    """Writes the provider's folder, with one piece of its provider.toml replaced."""

    def write(old="", new="", key="acme"):
        assert old in TOML
        folder = tmp_path / "rules" / key
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "provider.toml").write_text(TOML.replace(old, new, 1))
        kernels = {name: [{"versions": [1, 22]}] for name in OPERATORS}
        table = {"max_ir_version": 11, "max_opsets": {"": 22}, "kernels": kernels, "operators": OPERATORS}
        (folder / "1.24.json").write_text(json.dumps({"format": 1, **table}))
        return str(folder.parent)

    return write


def run_island(pipeline):
    with pipeline:
        (y,) = pipeline.run(None, {"x": X})
        np.testing.assert_allclose(y, -np.linalg.det(np.maximum(X, 0)), atol=1e-5)
        return pipeline.get_providers()


@pytest.mark.parametrize("spelling", ["acme", "Acme:NPU", ACME, "roadrunner"])
def test_analyze(rules, spelling):
    analysis = analyze(CUBIC, spelling, rules=rules())
    assert [node.provider for node in analysis.nodes] == [ACME, CPU, ACME]
    assert [(copy.tensor, copy.direction) for copy in analysis.crossings] == [
        ("a", "to_host"),
        ("b", "to_device"),
    ]
    assert [(each.reason, each.rewrite) for each in analysis.fallbacks] == [
        ("Acme interpolates along straight lines only", "resize")
    ]


def test_a_cure_is_named_by_its_key_and_not_by_a_word(rules):
    folder = rules(
        'straight lines only"\nhelp = "use linear mode"\ncure = "resize"', 'no cubic"\nhelp = "no"'
    )
    assert analyze(CUBIC, "acme", rules=folder).fallbacks[0].rewrite is None


def test_rewrite(rules, tmp_path):
    result = rewrite(CUBIC, tmp_path / "out.onnx", providers="acme", rules=rules())
    assert (len(result.before.crossings), len(result.after.crossings)) == (2, 0)
    assert "Resize" not in {node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node}


@pytest.mark.parametrize(("partitioner", "memory"), [("kernels", "device"), ("clusters", "host")])
def test_split_and_run_with_no_rules_at_hand(rules, tmp_path, partitioner, memory):
    folder = rules("kernels", partitioner)
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["" : 17]> island (float[4,3,3] x) => (float[4] y) {
           a = Relu(x) t = Transpose<perm=[0,2,1]>(a) b = Det(t) y = Neg(b) }"""
    )
    pins = {"Relu": "roadrunner", "Transpose": "acme", "Neg": "cpu"}
    split(model, tmp_path / "stages", providers="acme", rules=folder, pins=pins)
    shutil.rmtree(folder)

    first = json.loads((tmp_path / "stages/pipeline.json").read_text())["stages"][0]
    assert (first["provider"], first["provider_options"]) == (ACME, {"backend": "fast"})
    assert first["outputs"][0]["memory"] == memory
    with pytest.raises(MachineError, match=r"Acme is not in .*pip install onnxruntime-acme"):
        Pipeline(tmp_path / "stages")
    assert run_island(Pipeline(tmp_path / "stages", allow_cpu=True)) == [CPU, CPU]


def test_the_commands(rules, tmp_path, capsys):
    def partition(*words):
        assert main([*map(str, words), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    target = ("--rules", rules(), "-p", "acme")
    assert [node["provider"] for node in partition("analyze", ISLAND, *target)["nodes"]] == [ACME, CPU, ACME]
    partition("rewrite", CUBIC, "-o", tmp_path / "out.onnx", *target)
    assert {node["provider"] for node in partition("analyze", tmp_path / "out.onnx", *target)["nodes"]} == {
        ACME
    }
    partition("split", ISLAND, "-o", tmp_path / "stages", "--placement", "ort", *target)
    stages = partition("run", tmp_path / "stages", "--allow-cpu", "-p", "acme")["stages"]
    assert [(each["planned"], each["provider"]) for each in stages] == [(ACME, CPU), (CPU, CPU), (ACME, CPU)]
    assert main(["run", str(tmp_path / "stages"), "-p", "acme:npu"]) == 2
    assert "only its rules know the devices of Acme" in capsys.readouterr().err
    assert partition("rules", "--rules", target[1])["targets"][-1]["provider"] == "acme"


@pytest.mark.parametrize("python", [{}, {"acme": sys.executable}], ids=["here", "in a worker"])
def test_it_runs_where_the_runtime_has_it(rules, tmp_path, python):
    """Every wheel of ONNX Runtime holds Azure's provider, which leaves these nodes to the CPU."""
    azure = "AzureExecutionProvider"
    split(
        ISLAND, tmp_path / "stages", providers="acme", rules=rules(ACME, azure), placement="ort", check=False
    )
    assert run_island(Pipeline(tmp_path / "stages", python=python)) == [azure, CPU, azure]


def test_two_folders_may_describe_one_provider_of_onnx_runtime(rules, tmp_path):
    dml = "DmlExecutionProvider"
    folder = rules(ACME, dml)
    assert make_target(dml, rules=folder).preferred.key == "dml"
    with pytest.raises(InputError, match=f"dml and acme are both {dml}"):
        make_target("dml,acme", rules=folder)
    for key, number in (("dml", 1), ("acme", 2)):
        split(ISLAND, tmp_path / key, providers=key, rules=folder, placement="ort", check=False)
        assert json.loads((tmp_path / key / "pipeline.json").read_text())["format"] == number
    with pytest.raises(MachineError, match="--python acme=PATH"):
        Pipeline(tmp_path / "acme")


def test_it_may_bring_its_own_profile(rules, tmp_path):
    folder = rules("\n[provider]", 'profile.npu = "speeds.toml"\n[provider]')
    text = (SHIPPED / "devices/npu.toml").read_text()
    Path(folder, "acme/speeds.toml").write_text(text.replace('name = "npu"', ""))
    report = split(ISLAND, tmp_path / "stages", providers="acme", rules=folder, check=False).to_dict()
    assert "speeds" in json.dumps(report)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("[[refusals]]", "[[refusal]]", r"refusal: is not a known key; did you mean `refusals`\?"),
        ("[[refusals]]", "[[hazard]]", r"hazard: is not a known key; did you mean `hazards`\?"),
        ("wheel =", "weel =", r"provider.weel: is not a known key; did you mean `wheel`\?"),
        ("operators =", "operator =", r"refusals\[0\].operator: is not a known key; did you mean"),
        ("reason =", "reson =", r"refusals\[0\].reason: is missing; is `reson` meant for it\?"),
        ("\n[provider]", "fusion.nevr = 'If'\n[provider]", "fusion.nevr: is not a known key"),
        ("options.npu", "options.gpu", "options.gpu: is not a known key; the known ones are npu"),
        ('"resize"', '"resise"', r"refusals\[0\].cure: no rewrite is called 'resise'; did you mean `resize`"),
        ('"kernels"', '"magic"', "partitioner: must be one of kernels, clusters"),
        ('"kernels"', '"kernels"\nclaims = "subgraphs"', "claims: must be one of nodes"),
        ('"kernels"', '"clusters"\ntensors = "device"', "tensors: must be one of host"),
        ('["npu"]', '["NPU 1"]', "devices: each must be small letters and digits"),
        ("\n[provider]", "layouts = ['nwhc']\n[provider]", "layouts: each item must be nhwc or nchw"),
        ("\n[provider]", "profile.npu = 'quick'\n[provider]", "profile.npu: must be a .toml file beside"),
        ('name = "AcmeExecutionProvider"', "", "provider.name: is missing"),
        (ACME, "Acme provider", "provider.name: must be ONNX Runtime's name"),
        ('"Acme"', '"Acme"\nplugin = "os"', "provider.plugin: must be a module's name that begins with"),
        ('"Acme"', '"Acme"\nlog_signs = "("', "provider.log_signs: is not a regular expression"),
        ('"Acme"', '"Acme"\norder = "first"', "provider.order: must be a whole number"),
        ("format = 2", "format = 1", "format: must be 2 for a provider of your own"),
        ("format = 2", "format = 3", "format 3 is newer"),
    ],
)
def test_a_fault_is_told_with_its_place(rules, old, new, words):
    with pytest.raises(InputError, match=rf"provider\.toml: {words}"):
        analyze(CUBIC, "acme", rules=rules(old, new))


def test_a_folder_that_cannot_be_a_provider_says_why(rules):
    folder = rules(key="My Chip")
    with pytest.raises(InputError, match="My Chip: name the folder with small letters"):
        make_target("My Chip", rules=folder)
    Path(rules(), "acme/1.24.json").unlink()
    with pytest.raises(InputError, match="acme has no release's table"):
        make_target("acme", rules=folder)
    with pytest.raises(InputError, match=f"cpu and acme are both {CPU}|acme and cpu are both {CPU}"):
        make_target("acme", rules=rules(ACME, CPU))


def test_a_shipped_provider_s_description_can_be_amended(tmp_path):
    (tmp_path / "dml").mkdir()
    (tmp_path / "dml/provider.toml").write_text('format = 2\n[provider]\ntitle = "Ours"')
    known = make_target("DmlExecutionProvider", rules=tmp_path).preferred.known
    assert (known.title, known.wheel) == ("Ours", "onnxruntime-directml")
    (tmp_path / "dml/provider.toml").write_text('format = 2\n[provider]\ntitel = "Ours"')
    with pytest.raises(InputError, match="did you mean `title`"):
        make_target("DirectML", rules=tmp_path)


def test_a_fault_shows_by_whichever_name_the_provider_is_asked_for(rules):
    with pytest.raises(
        InputError, match=r"unknown provider 'roadrunner'.*provider\.weel: is not a known key"
    ):
        make_target("roadrunner", rules=rules("wheel =", "weel ="))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"key": "../x"}, "key: '../x' is not a provider's key"),
        ({"name": "Other"}, "provider: is 'AcmeExecutionProvider', but .* describes Other"),
        ({"plugin": "antigravity"}, "plugin: must be a module's name"),
    ],
)
def test_a_wrong_description_in_a_manifest_is_refused(rules, tmp_path, change, words):
    split(ISLAND, tmp_path / "stages", providers="acme", rules=rules(), placement="ort", check=False)
    path = tmp_path / "stages/pipeline.json"
    manifest = json.loads(path.read_text())
    manifest["stages"][0]["provider_description"].update(change)
    path.write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=rf"stages\[0\]\..*{words}"):
        Pipeline(path.parent, allow_cpu=True)


def test_the_manual_s_provider_works(tmp_path):
    manual = (MODELS.parent / "docs/rules.md").read_text("utf-8")
    (tmp_path / "acme").mkdir()
    for language, name in (("toml", "provider.toml"), ("json", "1.24.json")):
        (tmp_path / "acme" / name).write_text(re.search(rf"```{language}\n(.*?)```", manual, re.S)[1])
    analysis = analyze(CUBIC, "acme", rules=tmp_path)
    assert [node.provider for node in analysis.nodes] == [ACME, CPU, ACME]
    assert not analysis.target.warnings
