"""Asks a real provider where each node of a model goes, and which copies it inserts.

No one session shows everything: a saved graph has the copies, and the log has the providers.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from onnx import ModelProto

from onnx_partition.analysis.analysis import CPU
from onnx_partition.explain.placement_log import ADDED_COPY, DIRECTIONS, Placements, read_placements
from onnx_partition.model.walk import all_graphs, all_nodes
from onnx_partition.observe.inquiry_child import RECORD_CLAIMS
from onnx_partition.observe.observation import Observation
from onnx_partition.pipeline.providers import PROVIDERS
from onnx_partition.support.child import Message
from onnx_partition.support.log_text import log_text

_COPY_SUFFIX = re.compile(r"_(Dml|CUDA|WebGpu|Js)ExecutionProvider(_token_\d+)?$")
_COMPLAINT = re.compile(
    r"(?:^\[ERROR\] [\d:.]+ \[\S+\]|^LLVM ERROR:|\](?= QNN.graphAddNode| Failed to pre-register))"
    r" ([^\x1b\n]*)",
    re.MULTILINE,
)
_LOCATION = re.compile(r"Got Diagnostic at|loc\(.*\]\)+ ?:?")
_SECONDS, _SECONDS_PER_NODE = 90, 0.3


class LoadFailed(Exception):
    """The model was refused, or crashed the provider, or hung it."""


@dataclass(frozen=True)
class Inquiry:
    model: ModelProto
    """What the file holds, after `name_nodes`."""
    path: Path
    session: Message
    """As `describe_session` gives it."""
    call: Callable[[Message, float], Message]
    """Passes a request to `inquiry_child` within so many seconds. Raises LoadFailed if that process dies."""
    folder: Path
    """For the log and the saved graph."""
    spell: Callable[[Path], str] = str
    """A path as the child's system writes it."""

    def observe(self) -> Observation:
        try:
            if self.session["compiles"]:
                nodes, groups = self._claimed()
                added = ADDED_COPY.findall(log_text(self._log.read_bytes()))  # For another provider's nodes.
                copies = [{"tensor": tensor, "direction": DIRECTIONS[op_type]} for op_type, tensor in added]
            else:
                if "dml" in self.session["providers"]:  # Saving turns fusion off, and a load can fail in it.
                    self.open()
                (nodes, copies), groups = self._saved(), None
        except LoadFailed as failure:
            return Observation(error=str(failure))
        makers = Counter(name for node in all_nodes(self.model.graph) for name in node.output if name)
        made = {name: node["provider"] for node in nodes for name in node["outputs"]}
        placed = {name: provider for name, provider in made.items() if provider and makers[name] == 1}
        return Observation(None, placed, copies, nodes, groups)

    def open(self, config: Message | None = None, save: Path | None = None, verbose: bool = False) -> Message:
        path = self.spell(self.path.absolute())
        request = {
            "path": path,
            "session": self.session,
            "config": config or {},
            "save": save and self.spell(save),
            "log": self.spell(self._log),
            "verbose": verbose,
        }
        try:
            reply = self.call(request, _SECONDS + _SECONDS_PER_NODE * len(self.model.graph.node))
        except LoadFailed as death:
            reply = {"refusal": str(death)}
        if "refusal" in reply:
            raise LoadFailed(reply["refusal"].replace(path, "the model") + self._compilers_complaint())
        return reply

    def _compilers_complaint(self) -> str:
        """An NPU's compiler prints what is wrong, and tells ONNX Runtime only that it failed."""
        found = self._log.exists() and _COMPLAINT.search(log_text(self._log.read_bytes()))
        return f". The compiler says: {' '.join(_LOCATION.sub('', found[1]).split())}" if found else ""

    @property
    def _log(self) -> Path:
        return self.folder / "session.log"

    def _placements(self) -> Placements:
        return next(iter(read_placements(log_text(self._log.read_bytes()))), Placements())

    def _saved(self) -> tuple[list[Message], list[dict[str, str]]]:
        config = {"session.optimized_model_external_initializers_file_name": "final.data"}
        self.open(config, self.folder / "final.onnx", verbose=True)
        provider_of = _provider_lookup(self._placements())
        final = onnx.load(self.folder / "final.onnx", load_external_data=False)
        nodes, copies = [], []
        for node in all_nodes(final.graph):
            inputs, outputs = ([_COPY_SUFFIX.sub("", n) for n in side] for side in (node.input, node.output))
            if node.op_type in DIRECTIONS:
                tensor = min(node.input[0], node.output[0], key=len)
                copies.append({"tensor": tensor, "direction": DIRECTIONS[node.op_type]})
            else:
                provider = provider_of(node.name, node.op_type)
                nodes.append(_node(node.name, node.op_type, node.domain, provider, inputs, outputs))
        return nodes, copies

    def _claimed(self) -> tuple[list[Message], int]:
        """A graph with compiled nodes cannot be saved, so they are matched to the file's by name."""
        claims = self.open({RECORD_CLAIMS: "1"}, verbose=True)["claims"]
        if claims is None:
            logged = self._placements()
            claims = [
                [CPU, [[name, op_type]]] for name, op_type, provider in logged.listed if provider == CPU
            ]
            groups = logged.counts.get(PROVIDERS["openvino"].name, 0)
        else:
            groups = sum(provider in self.session["compiles"] for provider, _ in claims)
        written, nodes = {node.name: node for node in all_nodes(self.model.graph)}, []
        for index, (provider, members) in enumerate(claims):
            for name, op_type in members:
                # A node that changes its layout is made anew, with a suffix to its name.
                twin = written.get(name.rpartition("_token_")[0])
                if name not in written and twin and twin.op_type == op_type != "Transpose":
                    name = twin.name
                own = written.get(name, onnx.NodeProto())
                node = _node(name, op_type, own.domain, provider, own.input, own.output)
                nodes.append(node | {"group": index} if provider in self.session["compiles"] else node)
        return nodes, groups


def name_nodes(model: ModelProto) -> bool:
    """Gives every node a name of its own, by which the log can be understood, and says whether any changed.

    A name that repeats within one graph is left, because ONNX Runtime refuses that model.
    """
    for graph in all_graphs(model.graph):
        names = [node.name for node in graph.node if node.name]
        if len(names) != len(set(names)):
            return False
    seen, changed = set(), False
    for index, node in enumerate(all_nodes(model.graph)):
        if not node.name or node.name in seen:
            node.name, changed = f"{node.name or node.op_type}_{index}", True
            while node.name in seen:
                node.name += "_"
        seen.add(node.name)
    return changed


def _provider_lookup(logged: Placements) -> Callable[[str, str], str | None]:
    """None where two graphs have like nodes of one name on different providers."""
    providers = defaultdict(set)
    for name, op_type, provider in logged.listed:
        providers[name, op_type].add(provider)

    def provider_of(name: str, op_type: str) -> str | None:
        found = providers[name, op_type] or set(logged.counts)
        return next(iter(found)) if len(found) == 1 else None

    return provider_of


def _node(
    name: str, op_type: str, domain: str, provider: str | None, inputs: Sequence[str], outputs: Sequence[str]
) -> dict[str, Any]:
    node = {"name": name, "op_type": op_type, "domain": domain, "provider": provider}
    return node | {"inputs": list(inputs), "outputs": list(outputs)}
