"""Builds small models and pipeline folders from ONNX text."""

import onnx

from onnx_partition.model.signature import manifest_for
from onnx_partition.pipeline.manifest import Port, Stage
from onnx_partition.pipeline.manifest_file import write_manifest
from onnx_partition.pipeline.providers import find_provider


def parse(text):
    """`text` is `(inputs) => (outputs) { nodes }`."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18, "ai.onnx.ml" : 3]> g {text}')


def write_chain(folder, signature, *stages):
    """Each stage is its text, or (provider, text). A port named `x__host` reads `x` in host memory."""
    folder.mkdir(parents=True, exist_ok=True)
    entries = []
    for index, stage in enumerate(stages):
        key, text = ("cpu", stage) if isinstance(stage, str) else stage
        provider, proto = find_provider(key), parse(text)
        onnx.save(proto, folder / f"stage{index}.onnx")
        inputs, outputs = (
            tuple(_port(value.name, provider) for value in values)
            for values in (proto.graph.input, proto.graph.output)
        )
        entries.append(Stage(f"stage{index}.onnx", provider, inputs, outputs))
    write_manifest(folder, manifest_for(parse(signature if "{" in signature else signature + " {}"), entries))
    return folder


def _port(name, provider):
    tensor = name.removesuffix("__host")
    return Port(name, tensor, "device" if provider.memory and tensor == name else "host")


def fork(folder, first="cpu", second="cpu"):
    return write_chain(folder, *fork_texts(first, second))


def fork_texts(first, second):
    """y = -(2x)^2 + 2x + x: `x` and `a` are each read on both sides, and by two stages on one."""
    return (
        "(float[n] x) => (float[n] y, float[n] b)",
        (first, "(float[n] x) => (float[n] a) { a = Add(x, x) }"),
        (second, "(float[n] a) => (float[n] b) { b = Mul(a, a) }"),
        (first, "(float[n] a, float[n] b, float[n] x) => (float[n] y) { c = Sub(a, b) y = Add(c, x) }"),
    )


def fork_result(x):
    return 2 * x - (2 * x) ** 2 + x
