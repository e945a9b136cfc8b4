"""Calls random pipelines in random ways on a real provider, and holds every result against the CPU's.

pipeline_calls.py PROVIDER SEED PIPELINES

Prints each wrong result, then the counts as JSON. All tensors have one shape, so any can stand for any other,
and each stage is long enough for DirectML to fuse it and reuse its command list.
"""

import json
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from onnx_partition import Pipeline
from onnx_partition.model.signature import manifest_for
from onnx_partition.pipeline.manifest import Port, Stage
from onnx_partition.pipeline.manifest_file import write_manifest
from onnx_partition.pipeline.providers import PROVIDERS
from onnx_partition.pipeline.sessions import open_session

CALLS = 25
SIZE = 8
INPUTS = ("x0", "x1")
DEFAULT = "w"
"""An input that has a default."""


def parse(inputs: list[str], outputs: list[str], nodes: list[str]) -> onnx.ModelProto:
    def ports(names: list[str]) -> str:
        return ", ".join(f"float[{SIZE}] {name}" for name in names)

    default = f"<{ports([DEFAULT])} = {{{', '.join('1' * SIZE)}}}>" if DEFAULT in inputs else ""
    graph = f"g ({ports(inputs)}) => ({ports(outputs)}) {default} {{ {' '.join(nodes)} }}"
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> {graph}')


def mix(inputs: list[str], output: str) -> list[str]:
    """Nodes whose result changes much with each input, however many stages came before."""
    nodes, last = [], inputs[0]
    for name in inputs:
        for text in (f"Sin({last})", f"Add({last}, {{}})", f"Sub({name}, {{}})", "Neg({})", "Sin({})"):
            made = f"{output}_{len(nodes)}"
            nodes.append(f"{made} = {text.format(f'{output}_{len(nodes) - 1}')}")
        last = made
    return [*nodes, f"{output} = Add({last}, {last})"]


def write_pipeline(folder: Path, provider: str, chance: random.Random) -> onnx.ModelProto:
    """Writes random stages, and returns the whole model."""
    tensors, stages, all_nodes = [*INPUTS, DEFAULT], [], []
    for index in range(chance.randint(1, 5)):
        known = PROVIDERS[chance.choice([provider, provider, "cpu"])]
        inputs = chance.sample(tensors, chance.randint(1, 2))
        outputs = [f"t{index}{letter}" for letter in "ab"[: chance.randint(1, 2)]]
        nodes = mix(inputs, outputs[0]) + (mix(inputs[::-1], outputs[1]) if outputs[1:] else [])
        onnx.save(parse(inputs, outputs, nodes), folder / f"{index}.onnx")
        memory = "device" if known.memory else "host"
        sides = (tuple(Port(name, name, memory) for name in side) for side in (inputs, outputs))
        stages.append(Stage(f"{index}.onnx", known, *sides))
        tensors += outputs
        all_nodes += nodes
    whole = parse(tensors[:3], tensors[3:], all_nodes)
    write_manifest(folder, manifest_for(whole, stages))
    return whole


class Caller:
    """Keeps two pipelines open, and the outputs that they and their forerunners left on the device."""

    def __init__(self, provider: str, seed: int) -> None:
        self.provider, self.chance, self.numbers = provider, random.Random(seed), np.random.default_rng(seed)
        self.counts: Counter[str] = Counter(wrong=0)
        self.pipelines: list[tuple[Pipeline, ort.InferenceSession]] = []
        self.kept: list[tuple[ort.OrtValue, np.ndarray]] = []
        self.stranger = open_session(parse(["x"], ["y"], ["y = Neg(x)"]).SerializeToString(), provider)

    def open(self, folder: Path) -> None:
        whole = write_pipeline(folder, self.provider, self.chance)
        python = {self.provider: sys.executable} if self.chance.random() < 0.15 else None
        self.counts["in a worker" if python else "in this process"] += 1
        self.pipelines.append((Pipeline(folder, python=python), open_session(whole.SerializeToString())))
        if len(self.pipelines) > 2:
            pipeline, _ = self.pipelines.pop(self.chance.randrange(2))
            if self.chance.random() < 0.5:
                pipeline.close()

    def feed(self) -> tuple[object, np.ndarray]:
        """A value, and the numbers in it."""
        array = self.numbers.uniform(-2, 2, SIZE).astype(np.float32)
        kind = self.chance.choice(["array", "array", "host", "kept", "kept", "made", "session"])
        value: object = array
        if kind == "kept" and self.kept:
            value, array = self.chance.choice(self.kept)
        elif kind == "host":
            value = ort.OrtValue.ortvalue_from_numpy(array)
        elif kind == "made" and self.provider == "dml":
            value = ort.OrtValue.ortvalue_from_numpy(array, "dml", 0)
        elif kind == "session" and PROVIDERS[self.provider].memory:
            binding = self.stranger.io_binding()
            binding.bind_cpu_input("x", -array)
            binding.bind_output("y", self.provider)
            self.stranger.run_with_iobinding(binding)
            value = binding.get_outputs()[0]
        else:
            kind = "array"
        self.counts[f"fed: {kind}"] += 1
        return value, array

    def call(self) -> None:
        chance = self.chance
        pipeline, reference = chance.choice(self.pipelines)
        names = [arg.name for arg in pipeline.get_outputs()]
        names = chance.sample(names, chance.randint(1, len(names)))
        keep = [name for name in names if chance.random() < 0.4]
        fed = {name: self.feed() for name in (*INPUTS, DEFAULT)[: chance.choice([2, 2, 2, 3])]}
        expected = reference.run(names, {name: array for name, (_, array) in fed.items()})
        actual = pipeline.run(names, {name: value for name, (value, _) in fed.items()}, keep_on_device=keep)
        self.counts["calls"] += 1
        for name, wanted, found in zip(names, expected, actual, strict=True):
            if name in keep:
                self.counts[f"kept: {found.device_name()}"] += 1
                self.kept.append((found, found.numpy()))
            self.compare(name, wanted, self.kept[-1][1] if name in keep else found)
        while len(self.kept) > 6:
            value, array = self.kept.pop(chance.randrange(len(self.kept)))
            self.compare("a kept output, later", array, value.numpy())

    def compare(self, name: str, wanted: np.ndarray, found: np.ndarray) -> None:
        if not np.allclose(
            found, wanted, atol=0.02
        ):  # A GPU's sine is coarse; an old buffer is off by about 1.
            self.counts["wrong"] += 1
            print(f"call {self.counts['calls']}, {name}: {found} for {wanted}")


def hunt(provider: str, seed: int, pipelines: int) -> Counter[str]:
    caller = Caller(provider, seed)
    with tempfile.TemporaryDirectory() as scratch:
        for index in range(pipelines):
            folder = Path(scratch, str(index))
            folder.mkdir()
            caller.open(folder)
            for _ in range(CALLS):
                caller.call()
    return caller.counts


if __name__ == "__main__":
    counts = hunt(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    print(json.dumps(counts, sort_keys=True))
    sys.exit(bool(counts["wrong"]))
