"""Every rewrite, in the order in which they are tried, and the user's choice among them."""

import difflib
from collections.abc import Iterable

from onnx_partition.errors import InputError
from onnx_partition.rewrites.families import (
    activations,
    attention,
    branches,
    control,
    domains,
    einsum,
    elementwise,
    grouped_attention,
    hazards,
    indexing,
    layout,
    normalization,
    opset,
    products,
    quantized,
    quantizers,
    ranks,
    recurrent,
    reductions,
    results,
    sampling,
    shapes,
    signal,
    types,
)
from onnx_partition.rewrites.rule import Rewrite, rewrites_in

FLOAT16 = Rewrite(
    name="float16", description="Converts weights and arithmetic to float16", codes=(), lossy=True
)
"""It answers no finding, so the search passes it by. It is applied to the search's result."""

FAMILIES = {
    "Hazards": [
        *rewrites_in(hazards, products, results, quantizers, reductions, indexing, recurrent),
        branches.viable_branch,
    ],
    "Opset": rewrites_in(opset),
    "Quantisation": rewrites_in(quantized),
    "Equivalents": rewrites_in(
        attention,
        grouped_attention,
        activations,
        elementwise,
        normalization,
        layout,
        ranks,
        sampling,
        signal,
        einsum,
        domains,
    ),
    "Shapes": rewrites_in(shapes),
    "Control flow": rewrites_in(control),
    "Types": [*rewrites_in(types), FLOAT16],
}
"""Those that change the least come first, so that a later one is tried only on what is left.

Quantisation is the exception: once it is allowed, the rounding that it removes is not worth spelling out.
"""

REWRITES = {rewrite.name: rewrite for family in FAMILIES.values() for rewrite in family}
LOSSY = tuple(name for name, rewrite in REWRITES.items() if rewrite.lossy)

Names = str | Iterable[str]


def select(only: Names = (), skip: Names = (), allow: Names = ()) -> list[Rewrite]:
    wanted, skipped, allowed = _names(only), _names(skip), _names(allow)
    if exact := [name for name in allowed if name not in LOSSY]:
        raise InputError(
            f"{exact[0]} loses nothing and needs no permission; --allow takes {' or '.join(LOSSY)}"
        )
    if lossy := [name for name in wanted if name in LOSSY and name not in allowed]:
        raise InputError(f"{lossy[0]} changes the results, so it also needs --allow {lossy[0]}")
    return [
        rewrite
        for name, rewrite in REWRITES.items()
        if name in (wanted or REWRITES) and name not in skipped and (name in allowed or not rewrite.lossy)
    ]


def _names(listed: Names) -> list[str]:
    texts = [listed] if isinstance(listed, str) else listed
    names = [name.strip().lower() for text in texts for name in str(text).split(",") if name.strip()]
    for name in names:
        if name not in REWRITES:
            close = difflib.get_close_matches(name, REWRITES, 1)
            hint = f"did you mean {close[0]}?" if close else "`partition rewrite --list` names them"
            raise InputError(f"there is no rewrite called {name!r}; {hint}")
    return names
