"""One provider at one release, which tells whether it takes a node, and if not, why."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from onnx_partition.model.schemas import GENERATORS, Signature
from onnx_partition.model.typed_graph import Node
from onnx_partition.pipeline.providers import KnownProvider
from onnx_partition.providers.behaviour import Behaviour
from onnx_partition.providers.facts import Facts, Insight
from onnx_partition.providers.lineage import Lineage
from onnx_partition.providers.tables import Kernel, Table

_Types = tuple[str | None, ...]
_WIDENED = {"float16": "float"}

_WITHOUT_EQUIVALENT = dict.fromkeys(GENERATORS, "feed the random numbers as an input") | dict.fromkeys(
    ["Compress", "NonMaxSuppression", "NonZero", "Unique"],
    "end the model before it with `--outputs`, or run the rest on the CPU with `partition split`",
)
"""The help for operators that no others can spell."""


@dataclass(frozen=True, slots=True)
class Refusal:
    code: str
    reason: str
    help: str
    safe_opset: int | None = None
    cures: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Provider:
    known: KnownProvider = field(repr=False)
    key: str
    name: str
    title: str
    device: str
    release: str
    table: Table = field(repr=False)
    behaviour: Behaviour = field(repr=False)
    without: frozenset[str] = frozenset()
    layout: str = "nchw"
    options: Mapping[str, str] = field(default_factory=dict)
    """The provider options that pick the device as the user spelled it."""
    number: int | None = None
    """The adapter's, if the user gave one."""
    chip: str = ""
    """The device's make, if the user named one."""
    _matches: dict[object, Kernel | Refusal] = field(default_factory=dict, repr=False)

    @property
    def label(self) -> str:
        if self.chip:
            return f"{self.key}:{self.chip}"
        if self.number is not None:
            return f"{self.key}:{self.device}.{self.number}"
        return f"{self.key}:{self.device}" if len(self.behaviour.devices) > 1 else self.key

    @property
    def verified(self) -> bool:
        """Whether its rules were checked against the real provider."""
        return self.device not in self.behaviour.unverified_devices

    @property
    def is_cpu(self) -> bool:
        return self.key == "cpu"

    @property
    def has_memory(self) -> bool:
        return self.device != "cpu"

    @property
    def has_kernels(self) -> bool:
        """Whether it takes a node by version and types. Otherwise it goes by the operator's name."""
        return self.behaviour.partitioner in ("kernels", "groups")

    @property
    def claims_subgraphs(self) -> bool:
        """Whether it takes nodes in clusters, each of which becomes one node."""
        return self.behaviour.claims != "nodes"

    @property
    def has_device_tensors(self) -> bool:
        """Whether its tensors stay on the device between nodes, so that ONNX Runtime adds copy nodes."""
        return self.has_memory and self.behaviour.tensors == "device"

    @property
    def needs_fixed_sizes(self) -> bool:
        return self.device in self.behaviour.static_devices

    @property
    def profile(self) -> Path:
        """The device profile that prices its work, unless the user names one."""
        return self.behaviour.profiles[self.device]

    @property
    def config(self) -> dict[str, str]:
        """The session configuration entries that, with `options`, make a session the one simulated."""
        if self.layout == self.behaviour.layouts[0]:
            return {}
        return {f"ep.{self.name.lower()}.preferredLayout": self.layout.upper()}

    @property
    def max_opsets(self) -> Mapping[str, int]:
        return self.table.max_opsets

    @property
    def max_ir_version(self) -> int:
        return self.table.max_ir_version

    def versions(self, operator: str) -> list[tuple[int, int]]:
        """The ranges of an operator's versions that have a kernel."""
        return sorted({(kernel.first, kernel.last) for kernel in self.table.kernels.get(operator, ())})

    def kernel(self, node: Node, widened: bool = False) -> Kernel | None:
        """The kernel for the node's version and types; with `widened`, for float32 in place of float16."""
        found = self._match(node, _WIDENED if widened else {})
        return found if isinstance(found, Kernel) else None

    def takes_quantized(self, operator: str) -> bool:
        """Whether it has a kernel for the operator between DequantizeLinear and QuantizeLinear."""
        kernels = self.table.kernels.get(operator, ())
        return any("quint8" in kinds for kernel in kernels for kinds in kernel.types.values())

    def refusal(self, node: Node, quantized: str = "", *, by_rules_alone: bool = False) -> Refusal | None:
        """`quantized`, such as `quint8`, is the type that stands for the node's floats."""
        found: Kernel | Refusal | None
        if by_rules_alone and node.key in self.table.kernels:
            found = None
        elif self.has_kernels:
            found = self._match(node, {"float": quantized, "float16": quantized} if quantized else {})
        else:
            found = None if self.claims_name(node.key) else self._missing(node)
        if isinstance(found, Refusal):
            return found
        for rule, reason in self.behaviour.refusals.matches(self.rule_key(node), self.facts(node)):
            return Refusal(rule.code, reason, rule.help, cures=rule.cures)
        return self._beyond_limits(node, found) if found else None

    def claims_name(self, operator: str) -> bool:
        """As in `Conv` or `com.microsoft:Attention`. The partitioner `clusters` ignores the domain."""
        if self.behaviour.partitioner == "clusters":
            operator = operator.rpartition(":")[2]
        extra = self.behaviour.clusters.gpu_operators if self.device == "gpu" else ()
        return operator in self.table.operators or operator in extra

    def rule_key(self, node: Node) -> str:
        """A provider with no kernels goes by the name alone, whatever the domain."""
        return node.key if self.has_kernels else node.op_type

    def facts(
        self,
        node: Node,
        companions: Collection[Node] = (),
        insight: Insight | None = None,
        fusable: Collection[Node] = (),
        lineage: Lineage | None = None,
    ) -> Facts:
        kernel = self.kernel(node) if self.has_kernels else None
        pinned = kernel.host_inputs if kernel else ()
        numbered = self.number is not None
        return Facts(
            node,
            self.device,
            self.layout,
            self.without,
            pinned,
            companions,
            insight,
            fusable,
            lineage,
            numbered,
            _operators=self.table.kernels,
        )

    def _beyond_limits(self, node: Node, kernel: Kernel) -> Refusal | None:
        if kernel.needs in self.without:
            reason = f"{self.title} computes it in {kernel.needs}, which this device lacks"
            return Refusal("adapter", reason, "quantise the model, with QuantizeLinear and DequantizeLinear")
        if kernel.max_rank is not None:
            rank = max(node.graph.type(name).rank or 0 for name in (*node.inputs, *node.outputs))
            if rank > kernel.max_rank:
                reason = f"{self.title} takes it up to rank {kernel.max_rank}, and it has rank {rank}"
                return Refusal("high-rank", reason, "merge neighbouring axes with Reshape")
        return None

    def _match(self, node: Node, renamed: Mapping[str, str]) -> Kernel | Refusal:
        inputs, outputs = _type_names(node, node.inputs, renamed), _type_names(node, node.outputs, renamed)
        key = (node.key, node.graph.opsets.get(node.domain), inputs, outputs)
        if key not in self._matches:
            self._matches[key] = self._search(node, inputs, outputs)
        return self._matches[key]

    def _search(self, node: Node, inputs: _Types, outputs: _Types) -> Kernel | Refusal:
        kernels = self.table.kernels.get(node.key)
        if not kernels or not node.signature:
            return self._missing(node)
        kernels = tuple(kernel for kernel in kernels if kernel.first <= node.version <= kernel.last)
        if not kernels:
            return self._other_version(node)
        bound = _bound_types(node.signature, inputs, outputs)
        misfits = [
            [name for name, kinds in kernel.types.items() if bound.get(name) and bound[name] not in kinds]
            for kernel in kernels
        ]
        if [] in misfits:
            return kernels[misfits.index([])]
        name = min(misfits, key=len)[0]
        taken = {kind for kernel in kernels for kind in kernel.types.get(name, ())} - {bound[name]}
        return Refusal(
            "type",
            f"{self.title} has no {bound[name]} kernel for this operator",
            _type_help(bound[name], taken),
        )

    def _missing(self, node: Node) -> Refusal:
        if node.signature is None:
            return Refusal(
                "unknown-operator",
                f"ONNX Runtime does not define this operator in the domain {node.domain or 'ai.onnx'}",
                "the CPU is assumed; `analyze` cannot see what your custom operator library registers",
            )
        if node.subgraphs:
            return Refusal(
                "control-flow",
                f"{self.title} does not run this operator, and the nested graph is placed apart",
                "unroll the loop or inline the branch, or give it a CPU stage with `partition split`",
            )
        lack = "has no kernel for" if self.has_kernels else "does not support"
        cure = _WITHOUT_EQUIVALENT.get(node.op_type, f"spell it in operators that {self.title} has")
        return Refusal("no-kernel", f"{self.title} {lack} this operator", cure)

    def _other_version(self, node: Node) -> Refusal:
        opset = node.graph.opsets.get(node.domain, 1)
        ranges = self.versions(node.key)
        older = range(min(opset, self.max_opsets.get(node.domain, 1) + 1) - 1, 0, -1)
        for candidate in (*older, *range(max(opset, 0) + 1, self.max_opsets.get(node.domain, 1) + 1)):
            other = node.graph.signature_of(node.domain, node.op_type, candidate)
            if other and any(first <= other.since <= last for first, last in ranges):
                return Refusal(
                    "version",
                    f"version {node.version} has no {self.title} kernel ({other.since} has)",
                    f"{'lower' if candidate < opset else 'raise'} the opset to {candidate}",
                    candidate,
                )
        return self._missing(node)


def _type_help(found: str, taken: set[str]) -> str:
    """Names the two nearest types that the kernel takes: integers for integers, common ones first."""
    common = ("int32", "int64", "uint8", "int8", "float", "float16")
    order = common if "int" in found or found == "bool" else ("float", "float16", *common[:4])
    nearest = [kind for kind in order if kind in taken] or sorted(kind for kind in taken if "(" not in kind)
    return f"compute in {' or '.join(nearest[:2])}" if nearest else "compute in another type"


def _type_names(node: Node, names: list[str], renamed: Mapping[str, str]) -> _Types:
    type_of = node.graph.type
    kinds = tuple([type_of(name).name if name else None for name in names])
    return tuple(kind and renamed.get(kind, kind) for kind in kinds) if renamed else kinds


def _bound_types(signature: Signature, inputs: _Types, outputs: _Types) -> dict[str, str]:
    """Each constraint is judged by the first tensor present that has it. A kernel may also name an input."""
    bound: dict[str, str] = {}
    for formals, kinds in (
        (signature.inputs, inputs),
        (signature.outputs, outputs),
        (signature.input_names, inputs),
    ):
        for formal, kind in zip(formals, kinds, strict=False):
            if kind is not None:
                bound.setdefault(formal, kind)
    return bound
