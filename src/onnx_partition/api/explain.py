"""`explain`: what a log, a profile or a message means, or why a node is where it is."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.analysis.simulate import simulate
from onnx_partition.errors import InputError
from onnx_partition.explain.causes import SeenCause, find_causes
from onnx_partition.explain.diagnosis import Diagnosis
from onnx_partition.explain.failed_nodes import failed_node
from onnx_partition.explain.hazards import hazards_in
from onnx_partition.explain.known_errors import recognise
from onnx_partition.explain.logs import read_log
from onnx_partition.explain.nodes import NodeInFile, close_names, find_nodes
from onnx_partition.explain.pasted import Pasted, as_printed
from onnx_partition.explain.profiles import is_profile, read_profile
from onnx_partition.explain.record import Record
from onnx_partition.model.io.files import Model, read_model
from onnx_partition.pipeline.providers import CPU, PROVIDERS, find_provider
from onnx_partition.providers.provider import Provider
from onnx_partition.providers.target import make_target
from onnx_partition.rewrites.cures import name_cures
from onnx_partition.support.log_text import log_text
from onnx_partition.support.text import StrPath, one_line

_SIGNS = {key: known.log_signs for key, known in PROVIDERS.items() if known.log_signs}
_SHORTEST_MESSAGE = 4
"""In words. Anything shorter was meant for a node's name."""


@dataclass(frozen=True)
class ExplainedSession:
    record: Record
    causes: tuple[SeenCause, ...]


@dataclass(frozen=True)
class Explanation:
    sessions: tuple[ExplainedSession, ...] = ()
    diagnoses: tuple[Diagnosis, ...] = ()
    analysis: Analysis | None = None
    nodes: tuple[NodeInFile, ...] = ()
    """Those that were asked about, or that a message names."""
    notes: tuple[str, ...] = ()


def explain(text: str, source: StrPath | Model | None, options: Mapping[str, Any]) -> Explanation:
    """`text` is a log, a profile, a message, or the name of a node. `options` are those of `analyze`."""
    model = None if source is None else read_model(source)
    if not text.strip():
        raise InputError("there is nothing to explain: the text is empty")
    words, text = text.strip(), log_text(text.encode(errors="replace"))
    if is_profile(text):
        records, diagnoses, failed = [read_profile(text)], list[Diagnosis](), None
    else:
        text = as_printed(text).encode(errors="replace").decode()  # An escape may be half a character.
        pasted = Pasted(text)
        records, diagnoses, failed = read_log(text), list(recognise(text)), failed_node(pasted)
        if not model:
            diagnoses += hazards_in(pasted, failed, _suspects(text, options))
    shown = _providers_in(text, records) if records or diagnoses else []
    if shown and "providers" not in options:
        options = {**options, "providers": shown}
    target = make_target(**options)
    analysis = name_cures(simulate(model, target)) if model else None
    nodes: list[NodeInFile] = []
    notes: list[str] = []
    if model and analysis:
        name = (failed.name or failed.operator) if failed else words
        nodes = [] if records else find_nodes(name, model.proto, analysis)
        notes += _mismatch(records, analysis)
        if not (records or diagnoses or nodes) and len(text.split()) < _SHORTEST_MESSAGE:
            close = close_names(words, analysis)
            hint = f"; did you mean {' or '.join(map(repr, close))}?" if close else ""
            raise InputError(f"{model.name} has no node, tensor or operator {one_line(text, 80)!r}{hint}")
    sessions = []
    for record in records:
        known = _providers_in(text if record.is_cut_off else "", [record])
        provider = make_target(**{**options, "providers": known}).preferred if known else None
        fitting = (
            analysis if analysis and provider and analysis.target.preferred.key == provider.key else None
        )
        sessions.append(ExplainedSession(record, find_causes(record, provider, fitting)))
    return Explanation(tuple(sessions), tuple(diagnoses), analysis, tuple(nodes), tuple(notes))


def _suspects(text: str, options: Mapping[str, Any]) -> list[Provider]:
    """The providers that were named or that the text speaks of. If it speaks of none, all."""
    named = options.get("providers") or _providers_in(text, [])
    if named:
        return [make_target(**{**options, "providers": named}).preferred]
    return [make_target(key, rules=options.get("rules")).preferred for key in _SIGNS if _owns_name(key)]


def _owns_name(key: str) -> bool:
    return find_provider(PROVIDERS[key].name).key == key


def _providers_in(text: str, records: Sequence[Record]) -> list[str]:
    """Those that hold nodes, or else the one that the text speaks of most."""
    names = {name for record in records for name in record.counts}
    keys = [key for key, known in PROVIDERS.items() if known.name in names and known is not CPU]
    mentions = {key: len(re.findall(sign, text)) for key, sign in _SIGNS.items()}
    if not keys and any(mentions.values()):
        keys = [max(mentions, key=mentions.__getitem__)]
    if keys:  # A plugin that shares a built-in provider's name is known by its own words.
        twins = (
            key for key in _SIGNS if PROVIDERS[key].name == PROVIDERS[keys[0]].name and not _owns_name(key)
        )
        keys[0] = next((key for key in twins if mentions[key]), keys[0])
    device = re.search(r"(?:Choosing Device: |ov_device='|\[(?=NPU_VCL))(GPU|NPU)", text)
    if keys and device and (label := f"{keys[0]}:{device[1].lower()}") in PROVIDERS[keys[0]].preference:
        return [label]
    return keys[:1]


def _mismatch(records: Sequence[Record], analysis: Analysis) -> list[str]:
    seen = [node for record in records for node in record.cpu_nodes]
    known = {word for node in analysis.nodes for word in (node.name, node.op_type)}
    if seen and not any(node.name in known or node.op_type in known for node in seen):
        return [f"none of these nodes is in {analysis.model}; is it the session's model?"]
    return []
