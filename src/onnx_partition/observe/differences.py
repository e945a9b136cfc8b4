"""How a prediction differs from what the real provider did."""

from collections import Counter
from collections.abc import Iterable

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.observe.observation import Observation


def find_differences(analysis: Analysis, real: Observation) -> dict[str, list[str]]:
    """By kind: false alarm, misplaced (a tensor of the file), copies, clusters. For a model that loaded."""
    guessed = {name: node.provider for node in analysis.nodes for name in node.outputs + node.former_outputs}
    if analysis.target.preferred.claims_subgraphs:  # Then the real nodes are known by name alone.
        written = (node for node in analysis.nodes if node.origins and not node.added)
        guessed |= {name: node.provider for node in written for name in node.origins[0].outputs}

    def tally(copies: Iterable[tuple[str, str]]) -> Counter[str]:
        """Tensors that the optimiser made up are compared by direction alone."""
        return Counter(f"{name if name in real.placed else '?'} {direction}" for name, direction in copies)

    ours = tally((copy.tensor, copy.direction) for copy in analysis.copies if copy.kind == "memcpy")
    theirs = tally((copy["tensor"], copy["direction"]) for copy in real.copies)
    faults = {
        "false alarm": [f"{h.node}: {h.code}" for h in analysis.errors if h.when == "load"],
        "misplaced": [
            f"{tensor} is on {short_name(provider)}, not {short_name(guessed.get(tensor, 'absent'))}"
            for tensor, provider in real.placed.items()
            if guessed.get(tensor) != provider
        ],
        "copies": [
            *(f"missed {copy}" for copy in (theirs - ours).elements()),
            *(f"invented {copy}" for copy in (ours - theirs).elements()),
        ],
        "clusters": [],
    }
    # Beside another provider's clusters, DirectML's fused graphs are not counted.
    compiling = {provider.name for provider in analysis.target.providers if provider.claims_subgraphs}
    groups = [group for group in analysis.groups if group.provider in compiling or not compiling]
    if real.groups not in (None, len(groups)):
        faults["clusters"].append(f"{real.groups}, not {len(groups)}")
    return {kind: items for kind, items in faults.items() if items}


def short_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")
