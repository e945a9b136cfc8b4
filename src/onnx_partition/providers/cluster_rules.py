"""The tables of provider.toml that only a provider which compiles clusters has."""

from collections.abc import Mapping
from dataclasses import dataclass

from onnx_partition.providers.rules import for_release
from onnx_partition.support.fields import Fields

FAULTS = (
    "cluster-cycle", "empty-output", "expanded-cluster", "layout-refused", "lone-node", "nested-cluster",
    "no-input", "not-translated", "outer-value", "outer-weight", "stray-output", "unknown-rank",
)  # fmt: skip
_LISTS = (
    "skipped_graphs",
    "not_alone",
    "only_in_whole_graph",
    "never_last",
    "gpu_operators",
    "also_translated",
)
_NUMBERS = ("small_graph", "fewest_nodes")


@dataclass(frozen=True, slots=True)
class Fault:
    """A failed load that comes from where the clusters lie, and not from one node."""

    texts: tuple[str, str, str]
    """The reason, the help and ONNX Runtime's message. `{tensor}` in them stands for the tensor at fault."""
    spared_devices: frozenset[str]


@dataclass(frozen=True, slots=True)
class ClusterRules:
    skipped_graphs: frozenset[str]
    """Names of nested graphs that the provider does not look into."""
    not_alone: frozenset[str]
    """A graph of at most `small_graph` nodes that starts with one of these is left to the CPU."""
    only_in_whole_graph: frozenset[str]
    never_last: frozenset[str]
    """A cluster is dropped if one of these makes an output of it that a node reads."""
    gpu_operators: frozenset[str]
    """Claimed on a GPU, beyond the names that the CPU device lists."""
    also_translated: frozenset[str]
    """Never claimed, yet understood inside a claimed If or Loop."""
    small_graph: int
    fewest_nodes: int
    needs_input_ranks: bool
    """A graph is taken whole only if each of its inputs has a known rank."""
    faults: Mapping[str, Fault]


def read_cluster_rules(fields: Fields, release: str) -> ClusterRules:
    """Of the entries for one release, the lists add up and of the rest the last counts."""
    lists: dict[str, frozenset[str]] = dict.fromkeys(_LISTS, frozenset())
    numbers = dict.fromkeys(_NUMBERS, 0)
    needs_input_ranks = False
    for entry in for_release(fields, "clusters", release):
        needs_input_ranks = entry.get("needs_input_ranks", bool, needs_input_ranks)
        lists = {key: words | entry.words(key) for key, words in lists.items()}
        numbers = {key: entry.get(key, int, number) for key, number in numbers.items()}
        entry.refuse_unknown()
    faults = for_release(fields, "cluster_faults", release)
    return ClusterRules(
        **lists,
        small_graph=numbers["small_graph"],
        fewest_nodes=numbers["fewest_nodes"],
        needs_input_ranks=needs_input_ranks,
        faults={entry.choice("code", FAULTS): _fault(entry) for entry in faults},
    )


def _fault(entry: Fields) -> Fault:
    texts = entry.get("reason", str), entry.get("help", str), entry.get("message", str, "")
    fault = Fault(texts, entry.words("spared_devices"))
    entry.refuse_unknown()
    return fault
