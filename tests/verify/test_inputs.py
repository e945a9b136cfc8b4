import itertools

import numpy as np
import pytest
from onnx import numpy_helper

from onnx_partition.model.io.files import Model
from onnx_partition.verify.checker import Checker
from onnx_partition.verify.inputs.generator import InputGenerator
from tests.pipeline.chains import parse


def generated(inputs, body="", **weights):
    proto = parse(f"({inputs}) => (float y) {{ {body} }}")
    for name, shape in weights.items():
        proto.graph.initializer.append(numpy_helper.from_array(np.zeros(shape, np.float32), name))
    generator = InputGenerator(proto)
    recipes = itertools.islice(itertools.chain.from_iterable(generator.recipes()), 5)
    return [generator.make(recipe, seed) for seed, recipe in enumerate(recipes)]


@pytest.mark.parametrize(
    "dims",
    [("b", "s", "past_length", "past_length + s"), ("batch", "seq", "past_seq", "total_seq"), "????"],
    ids=["sum", "total", "unnamed"],
)
def test_a_decoder_gets_a_consistent_past(dims):
    batch, new, past, total = (dim if dim == "?" else f'"{dim}"' for dim in dims)
    inputs = (
        f"int64[{batch}, {new}] tokens, int64[{batch}, {total}] attention_mask,"
        f" int64[{batch}, {new}] position_ids, float[{batch}, 2, {past}, 8] past_key"
    )
    sets = generated(inputs, "t = Cast<to = 6>(tokens) y = Gather(table, t)", table=(300, 1))
    for feeds in sets:
        (rows, length), before = feeds["tokens"].shape, feeds["past_key"].shape[2]
        assert feeds["attention_mask"].shape == (rows, before + length)
        assert feeds["position_ids"][-1].tolist() == list(range(before, before + length))
    assert 200 < max(feeds["tokens"].max() for feeds in sets) < 300
    assert {feeds["attention_mask"].min() for feeds in sets} == {0, 1}


def test_lengths_rates_and_image_sizes():
    inputs = "float[b, t] audio, int64[b] audio_lengths, int32 sample_rate"
    inputs += ", float[?, ?, ?, ?] image, int64[b, 2] sizes"
    for feeds in generated(inputs, "y = Conv(image, w)", w=(4, 5, 1, 1)):
        assert set(feeds["audio_lengths"]) == {feeds["audio"].shape[1]}
        assert feeds["sample_rate"] == 16000
        assert feeds["image"].shape[1:] == (5, *feeds["sizes"][0])


def test_a_size_that_the_graph_demands_is_found_by_running():
    text = "(float[1, n] x) => (float[2, 288] y) <int64[2] s = {2, 288}> { y = Reshape(x, s) }"
    with Checker(Model(parse(text))) as checker:
        assert checker.feeds()["x"].shape == (1, 576)
    odd = Model(parse(text.replace("288", "1009")))
    with Checker(odd) as checker:
        check = checker.check_model(odd)
    assert (check.status, "--inputs" in check.reason) == ("not checked", True)


def test_integers_whose_misuse_is_undefined_stay_in_range():
    body = "r = com.microsoft.RotaryEmbedding(x, at, table, table) y = Mod(a, b)"
    for feeds in generated("float[1, n, 4] x, int64[1, n] at, int32[n] a, int32[n] b", body, table=(3, 2)):
        assert feeds["at"].max() < 3 and feeds["b"].all()


def test_a_group_query_attention_gets_its_own_lengths():
    inputs = "float[b, s, 8] q, float[b, 1, past, 8] past_key, int32[b] last, int32 total"
    body = "y = com.microsoft.GroupQueryAttention(q, q, q, past_key, past_key, last, total)"
    for feeds in generated(inputs, body):
        assert {*(feeds["last"] + 1), feeds["total"].item()} == {
            feeds["q"].shape[1] + feeds["past_key"].shape[2]
        }
    counted = f"n = ReduceSum(mask) m = Cast<to = 6>(n) {body.replace('last', 'm')}"
    assert all(feeds["mask"].all() for feeds in generated(f"{inputs}, int64[b, t] mask", counted))


def test_a_cache_gets_the_head_size_of_its_query():
    inputs = "float[b, s, 48] q, float[b, 1, past, size] past_key, int32[b] last, int32 total"
    body = """y, k, v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>
        (q, "", "", past_key, past_key, last, total)"""
    assert {feeds["past_key"].shape[3] for feeds in generated(inputs, body)} == {16}
