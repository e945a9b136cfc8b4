"""The words for providers, sizes and lists that the text, Markdown and HTML reports share."""

from collections.abc import Sequence

from onnx_partition.analysis.analysis import CPU, Analysis, Copy
from onnx_partition.model.types import ValueType
from onnx_partition.providers.provider import Provider
from onnx_partition.support.wording import format_bytes, plural

KINDS = {
    "memcpy": ("copy node", "copy nodes"),
    "cluster": ("cluster border", "at cluster borders"),
    "implicit": ("nested graph", "at nested graphs"),
    "feed": ("feed", "feeds"),
    "fetch": ("fetch", "fetches"),
}
"""What each kind of copy is called: in a table's cell, and after a count."""


def provider_title(provider: Provider, *, release: bool = True) -> str:
    """`DirectML 1.24`, or `OpenVINO GPU 1.24` for a provider that has several devices."""
    device = f" {provider.label.partition(':')[2].upper()}".rstrip()
    return f"{provider.title}{device}" + (f" {provider.release}" if release and provider.name != CPU else "")


def target_title(analysis: Analysis) -> str:
    """The providers in order. The CPU goes without saying when it is the last of several."""
    providers = analysis.target.providers
    if len(providers) > 1 and providers[-1].name == CPU:
        providers = providers[:-1]
    return ", ".join(map(provider_title, providers))


def direction(analysis: Analysis, copy: Copy) -> str:
    """`to CPU`, `to GPU` or `to NPU`."""
    if copy.direction == "to_host":
        return "to CPU"
    devices = {p.name: p.device.upper() for p in analysis.target.providers if p.has_memory}
    readers = (analysis.nodes[index].provider for index in copy.readers)
    return f"to {next((devices[name] for name in (*readers, *devices) if name in devices), 'device')}"


def total_size(copies: Sequence[Copy]) -> str:
    """`48 MB`, `at least 48 MB` when some sizes are unknown, or `size unknown`."""
    known = sum(copy.bytes or 0 for copy in copies)
    if all(copy.bytes is not None for copy in copies):
        return format_bytes(known)
    # A few known bytes beside an unknown megabyte would only mislead.
    telling = known * 2 > sum(copy.nominal_bytes for copy in copies)
    return f"at least {format_bytes(known)}" if telling else "size unknown"


def size_remark(copies: Sequence[Copy]) -> str:
    """` (48 MB)`; empty if the size is unknown."""
    return f" ({total_size(copies)})".removesuffix(" (size unknown)")


def copies_cost(copies: Sequence[Copy]) -> str:
    """`101 copies a run (48 MB)`. If only some are in a loop, the whole count comes before its parts."""
    once = [copy for copy in copies if not copy.per_iteration]
    looped = [copy for copy in copies if copy.per_iteration]
    is_mixed = once and looped
    parts = " and ".join(
        f"{f'{len(some):,}' if is_mixed else plural(len(some), 'copy')} {when}{size_remark(some)}"
        for some, when in ((once, "a run"), (looped, "per loop iteration"))
        if some
    )
    return f"{len(copies):,} copies: {parts}" if is_mixed else parts


def type_text(value: ValueType) -> str:
    """`float[1,3,height,?]`."""
    if value.shape is None:
        return value.name or "?"
    return f"{value.name}[{','.join('?' if dim is None else str(dim) for dim in value.shape)}]"
