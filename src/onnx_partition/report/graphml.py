"""An analysis as GraphML, which yEd, Gephi and Cytoscape open."""

from typing import Any

import networkx

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.model.editing import Names
from onnx_partition.support.safe_writing import staged_file
from onnx_partition.support.text import StrPath
from onnx_partition.support.wording import printable


def write_graphml(path: StrPath, analysis: Analysis) -> None:
    """Writes `to_networkx()`, with the characters that XML cannot hold spelled out."""
    source = analysis.to_networkx()
    names = Names(source)
    keys = {key: key if key.isprintable() else names.fresh(printable(key)) for key in source}
    graph: networkx.DiGraph[str] = networkx.DiGraph()
    graph.add_nodes_from((keys[key], _plain(values)) for key, values in source.nodes(data=True))
    graph.add_edges_from((keys[a], keys[b], _plain(values)) for a, b, values in source.edges(data=True))
    with staged_file(path) as draft, draft.open("wb") as file:
        networkx.write_graphml_xml(graph, file, named_key_ids=True)


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    """GraphML has no lists, and no value for what is unknown."""
    return {
        key: printable(value) if isinstance(value, str) else value
        for key, value in values.items()
        if isinstance(value, str | int)
    }
