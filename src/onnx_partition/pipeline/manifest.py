"""What pipeline.json says, as plain data. manifest_file.py reads and writes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from onnx_partition.pipeline.providers import KnownProvider

Memory = Literal["host", "device"]
OPTIMIZATION_LEVELS = ("disable", "basic", "extended", "all")
NODE_SWITCH, NODE_SWITCH_RELEASE = "session.layer_assignment_settings", (1, 25)
"""The configuration entry that places single nodes, and the first release that does not ignore it."""


@dataclass(frozen=True, slots=True)
class Port:
    """An input or output of a stage: `name` in the stage's file, `tensor` in the pipeline.

    `memory` is where the stage's nodes read or make it.
    """

    name: str
    tensor: str
    memory: Memory = "host"


@dataclass(frozen=True, slots=True)
class SessionSettings:
    optimization: str = "all"
    threads: int = 0
    """Intra-op threads: 1 where the CPU has next to nothing to do, and 0 to leave it to ONNX Runtime."""
    config: Mapping[str, str] = field(default_factory=dict)
    """Session configuration entries."""


@dataclass(frozen=True, slots=True)
class Stage:
    file: str
    provider: KnownProvider
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    provider_options: Mapping[str, str] = field(default_factory=dict)
    session_options: SessionSettings = field(default_factory=SessionSettings)
    data_files: tuple[str, ...] = ()
    """Its external data, relative to the folder."""
    sha256: Mapping[str, str] = field(default_factory=dict)
    """The hash of `file` and of each data file; `write_manifest` fills it in."""


@dataclass(frozen=True, slots=True)
class Argument:
    """An input or output of the original model, with the attributes of ONNX Runtime's NodeArg."""

    name: str
    type: str = ""
    """Such as `tensor(float)` or `seq(map(int64,tensor(float)))`."""
    shape: list[int | str | None] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Metadata:
    """The original model's description, with the attributes of ONNX Runtime's ModelMetadata."""

    producer_name: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Manifest:
    """An output is made by a stage, or is one of `inputs`.

    Every stage that reads an `overridable` input holds its default, and lists it among its inputs.
    """

    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    stages: tuple[Stage, ...]
    overridable: tuple[Argument, ...] = ()
    metadata: Metadata = field(default_factory=Metadata)
    runner: Mapping[str, str] = field(default_factory=dict)
    """The source file that `split --runner` put in the folder, with its hash. A run does not need it."""
