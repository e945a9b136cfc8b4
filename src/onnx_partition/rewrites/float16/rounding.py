"""Finds the least to keep in float32 for the error to meet an aim, in a few runs of the model.

The errors of different nodes are independent, so their squares add. The nodes and the weights are measured
in groups, and the worst group is halved again and again. That ranks them by the error that each adds for
what it saves, and a bisection finds how many of them must go back.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import accumulate

from onnx_partition.rewrites.float16.casts import with_fewest_casts
from onnx_partition.rewrites.float16.conversion import Precision
from onnx_partition.rewrites.float16.graph import FloatGraph
from onnx_partition.verify.accumulation import Product

_SEARCH_FLOPS = 3e11
_FEWEST_HALVINGS, _MOST_HALVINGS = 2, 10
# A file that stays large costs more than arithmetic that stays in float32.
_PRICE_OF_WEIGHTS, _PRICE_OF_NODES = 4.0, 0.25
_RESOLUTION = 0.02
"""The bisection ends once its two bounds differ by this share of the model's arithmetic."""
_LARGEST_ERROR = 10.0


def worst_rounders(
    graph: FloatGraph,
    kept: Collection[str],
    products: Mapping[str, Product],
    error_of: Callable[[Precision], float],
    aim: float,
) -> list[str]:
    """The nodes and weights to add to `kept`. With all of them added the error is 0, so some will do."""
    precision = with_fewest_casts(graph, kept)
    flops = sum(product.flops for product in products.values()) or 1
    size = sum(graph.large_weights.values())
    prices = {
        key: _PRICE_OF_NODES / len(graph.float_nodes)
        + (products[key].flops / flops if key in products else 0)
        for key in graph.float_nodes
        if key in precision.nodes
    }
    nodes, weights = list(prices), _in_order_of_use(graph, precision.weights)
    prices |= {name: _PRICE_OF_WEIGHTS * graph.large_weights[name] / size for name in weights}
    expected = {key: 1 + products[key].terms / 2 if key in products else 1 for key in prices}

    def squared_error(group: Sequence[str]) -> float:
        alone = Precision(precision.nodes.intersection(group), precision.weights.intersection(group))
        return min(error_of(alone), _LARGEST_ERROR) ** 2

    halvings = min(max(int(_SEARCH_FLOPS / flops / 2), _FEWEST_HALVINGS), _MOST_HALVINGS)
    # Each kind has its own halvings, since the nodes' larger errors would leave the weights none.
    shares: dict[str, float] = {}
    for kind in filter(None, (nodes, weights)):
        shares |= _shares(kind, expected, squared_error, halvings, (aim / 2) ** 2)
    ranked = sorted(prices, key=lambda key: -shares[key] / prices[key])
    totals = [0.0, *accumulate(prices[key] for key in ranked)]
    too_few, enough = 0, len(ranked)
    while enough - too_few > 1 and totals[enough] - totals[too_few] > _RESOLUTION:
        middle = (too_few + enough) // 2
        if error_of(with_fewest_casts(graph, {*kept, *ranked[:middle]})) <= aim:
            enough = middle
        else:
            too_few = middle
    return ranked[:enough]


def _shares(
    members: Sequence[str],
    expected: Mapping[str, float],
    squared_error: Callable[[Sequence[str]], float],
    halvings: int,
    harmless: float,
) -> dict[str, float]:
    """Each member's part of the squared error. Within a group it is in proportion to what is `expected`."""
    measured = {tuple(members): squared_error(members)}
    for _ in range(halvings):
        worst = max((group for group in measured if len(group) > 1), key=measured.__getitem__, default=None)
        if worst is None or measured[worst] <= harmless:
            break
        del measured[worst]
        totals = list(accumulate(expected[key] for key in worst))
        middle = min(range(1, len(worst)), key=lambda count: abs(2 * totals[count - 1] - totals[-1]))
        measured |= {part: squared_error(part) for part in (worst[:middle], worst[middle:])}
    shares: dict[str, float] = {}
    for group, error in measured.items():
        total = sum(expected[key] for key in group)
        shares |= {key: error * expected[key] / total for key in group}
    return shares


def _in_order_of_use(graph: FloatGraph, weights: Collection[str]) -> list[str]:
    used = [name for node in graph.nodes.values() for name in node.input if name in weights]
    return list(dict.fromkeys([*used, *sorted(weights)]))
