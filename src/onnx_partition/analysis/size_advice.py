"""Names the flags that would settle the unknown sizes of an analysis."""

import re
import shlex
from collections.abc import Sequence

from onnx_partition.analysis.analysis import Analysis, Copy
from onnx_partition.model.types import UNKNOWN

_MOST_FLAGS = 5


def size_advice(analysis: Analysis, copies: Sequence[Copy]) -> str:
    """What would settle the unknown sizes among these copies; empty if there are none."""
    if all(copy.bytes is not None for copy in copies):
        return ""
    if analysis.decoder and analysis.decoder.growing:
        return f"the sizes differ from step to step, since {analysis.decoder.growing} grows with each token"
    if not (flags := _fixing_flags(analysis)):
        return "the unknown sizes depend on the data, so only a run can tell them"
    more = f" and {len(flags) - _MOST_FLAGS:,} more" if len(flags) > _MOST_FLAGS else ""
    # With every input dimension named, a size that has no formula is one that the data decides.
    by_data = not analysis.open_inputs and any(
        copy.bytes is None and (copy.type.shape is None or None in copy.type.shape) for copy in copies
    )
    some = "the sizes that don't depend on the data" if by_data else "the sizes"
    return f"to see {some}, add {' '.join(flags[:_MOST_FLAGS])}{more}"


def needed_sizes(analysis: Analysis) -> str:
    """Every flag that a device which compiles only fixed sizes still needs; empty if there is none."""
    return " ".join(_fixing_flags(analysis)) if analysis.target.preferred.needs_fixed_sizes else ""


def _fixing_flags(analysis: Analysis) -> list[str]:
    """The flags that fix every input's size, ready to paste once each <n> is filled in."""
    settings = [("--dim", name, "<n>") for name in analysis.free_dims]
    for name in analysis.open_inputs:
        shape = analysis.types.get(name, UNKNOWN).shape
        sizes = (
            ["<n>", "..."]
            if shape is None
            else [str(dim) if isinstance(dim, int) else "<n>" for dim in shape]
        )
        settings.append(("--shape", name, ",".join(sizes)))
    return [
        f"{flag} {name}={value}"
        if re.fullmatch(r"[\w.:/-]+", name)
        else f"{flag} {shlex.quote(f'{name}={value}')}"
        for flag, name, value in settings
    ]
