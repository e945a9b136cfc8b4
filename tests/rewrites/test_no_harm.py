"""The search keeps no step that costs more than it saves, and the report claims no more than was gained."""

import json

import numpy as np
import onnx
import pytest

from onnx_partition import InputError, analyze, rewrite
from onnx_partition.cli.main import main
from tests.rewrites.drawing import parse, run


def spectrum(batch, length):
    signature = f"(float[{batch}, {length}, 1] x) => (float[{batch}, {length}, 2] y)"
    return parse(f"{signature} {{ a = Neg(x) d = DFT <axis = 1> (a) y = Neg(d) }}", 17)


def kept(model, provider, **options):
    return [change.rewrite for change in rewrite(model, None, provider, check=False, **options).changes]


@pytest.fixture
def report(tmp_path, capsys):
    def told(model, *options):
        onnx.save(model, tmp_path / "in.onnx")
        arguments = ["rewrite", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--force", *options]
        assert main(list(map(str, arguments))) == 0
        return " ".join(capsys.readouterr().out.split())

    return told


@pytest.mark.parametrize(
    ("provider", "batch", "length"),
    [("openvino", 512, 512), ("cuda", 1, 2048)],
    ids=["arithmetic", "file"],
)
def test_a_cure_that_grows_the_model_by_more_than_it_saves_is_not_kept_or_offered(provider, batch, length):
    assert kept(spectrum(2, 16), provider) == ["dft"]
    assert kept(spectrum(batch, length), provider) == []
    assert "dft" not in [each.rewrite for each in analyze(spectrum(batch, length), provider).fallbacks]


def test_a_cure_of_many_nodes_is_kept_only_where_it_saves_enough_copies():
    def chain(count):
        steps = " ".join(f"t{index + 1} = Atan(t{index})" for index in range(count))
        return parse(f"(float[4] x) => (float[4] y) {{ t0 = Neg(x) {steps} y = Neg(t{count}) }}")

    assert kept(chain(1), "cuda") == ["arctangent"]
    assert kept(chain(8), "cuda") == []


def test_a_lone_node_moves_to_the_device_although_it_must_then_be_fed_and_fetched():
    assert kept(parse("(float[4] x) => (float[4] y) { y = Sign(x) }"), "webgpu") == ["sign"]


def test_of_two_sites_only_the_one_that_pays_is_rewritten():
    model = parse(
        """(float[2, 16, 1] x, float[1, 2048, 1] z) => (float[2, 16, 2] y, float[1, 2048, 2] w)
        { a = Neg(x) b = DFT <axis = 1> (a) y = Neg(b) c = Neg(z) d = DFT <axis = 1> (c) w = Neg(d) }""",
        17,
    )
    nodes = rewrite(model, None, "cuda").to_proto().graph.node
    assert [node.output[0] for node in nodes if node.op_type == "DFT"] == ["d"]


@pytest.mark.parametrize("useless", [2, 30])
def test_a_site_that_helps_is_found_among_those_that_harm(useless):
    inputs = "".join(f", float[2, 2, 2, 2] p{index}" for index in range(useless))
    outputs = "".join(f", float q{index}" for index in range(useless))
    islands = " ".join(
        f"c{n} = Det(p{n}) d{n} = Sign(c{n}) e{n} = Sign(d{n}) q{n} = Det(e{n})" for n in range(useless)
    )
    model = parse(
        f"(float[4] x{inputs}) => (float[4] y{outputs}) {{ {islands} a = Neg(x) b = Sign(a) y = Neg(b) }}"
    )
    signs = [node for node in rewrite(model, None, "webgpu").to_proto().graph.node if node.op_type == "Sign"]
    assert len(signs) == 2 * useless and ["b"] not in [node.output for node in signs]


def test_the_table_and_the_json_show_what_grew(report, tmp_path):
    text = report(spectrum(2, 64), "-p", "cuda")
    assert all(row in text for row in ("nodes on the device", "arithmetic, estimated", "file size"))
    document = json.loads(report(spectrum(2, 64), "-p", "cuda", "--json"))
    before, after = document["before"], document["after"]
    assert before["file_bytes"] == (tmp_path / "in.onnx").stat().st_size
    assert after["file_bytes"] == pytest.approx((tmp_path / "out.onnx").stat().st_size, abs=16)
    assert after["flops"] >= 2 * 2 * 64 * 128 > before["flops"]
    assert after["device_nodes"] > before["device_nodes"] == 2


ROUNDED = "(float[n] x) => (float[n] y) { a = Neg(x) b = Round(a) y = Neg(b) }"
DETERMINANT = "(float[n, 2, 2] x) => (float[n] y) { a = Neg(x) b = Det(a) y = Neg(b) }"


def test_a_change_that_gains_nothing_is_not_called_a_cure(report):
    assert "Changed, but no better." in report(parse(DETERMINANT), "-p", "cuda", "--dim", "n=3")
    assert "Changed; there was nothing to cure." in report(parse(ROUNDED), "-p", "cuda", "--dim", "n=3")


def test_everywhere_applies_a_rewrite_that_no_finding_asks_for(report, tmp_path):
    assert kept(parse(ROUNDED), "cuda", only="round") == []
    text = report(parse(ROUNDED), "-p", "cuda", "--only", "round", "--everywhere")
    assert "Cured" not in text and "Improved" not in text and "Matches the original" in text
    written = onnx.load(tmp_path / "out.onnx")
    assert "Round" not in [node.op_type for node in written.graph.node]
    assert run(written, {"x": np.array([0.5, 1.5, -2.6], np.float32)})[0].tolist() == [0, 2, -3]
    with pytest.raises(InputError, match="needs --only"):
        rewrite(parse(ROUNDED), everywhere=True)


def test_everywhere_says_when_it_made_things_worse(report):
    model = parse("(float[2, 2, 2, 2] x) => (float y) { a = Det(x) b = Sign(a) y = Det(b) }")
    assert "Changed for the worse." in report(model, "-p", "webgpu", "--only", "sign", "--everywhere")


def test_a_lossy_cure_is_offered_only_where_it_then_works(report):
    def between(operator):
        casts = f"a = Neg(x) d = Cast <to = 11> (a) e = {operator}(d) f = Cast <to = 1> (e) y = Neg(f)"
        return parse(f"(float[2, 2] x) => (float[2, 2] y) {{ {casts} }}")

    assert "--allow narrow" in report(between("Sin"), "-p", "openvino")
    assert kept(between("Sin"), "openvino", allow="narrow") == ["narrow"]
    alone = parse("(double[2] x) => (double[2] y) { y = Sin(x) }")
    assert kept(alone, "webgpu", allow="narrow") == []
    assert "--allow narrow" not in report(alone, "-p", "webgpu")
