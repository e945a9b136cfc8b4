"""Reads a provider.toml of format 1, which amends a shipped provider, as the newer format would say it."""

from typing import Any

from onnx_partition.support.fields import Fields

_KEPT = (
    "devices", "unverified_devices", "static_devices", "capabilities", "layouts", "nhwc", "tentative",
    "plugin", "fusion", "matmul_absorbs_transpose", "slices_ranges", "quantized_units", "graph_capture",
    "int64_when_captured", "pairings", "refusals", "hazards", "clusters", "cluster_faults",
)  # fmt: skip
_CURE_WORDS = {
    "conv-2d": "one-dimensional",
    "conv-transpose-pads": "pad",
    "last-index": "select_last_index",
    "max-pool": "storage_order",
    "mod": "int",
    "recurrent-layout": "layout",
    "resize": "cubic",
    "select-booleans": "bool",
}


def upgraded(stored: Fields) -> Fields:
    """The file in the newer format's keys. What format 1 does not know is left out, as it was never read."""
    stored.allow(_KEPT)
    values = {key: stored.values[key] for key in _KEPT if key in stored.values}
    values["hazards"] = list(map(_hazard, stored.items("hazards", dict)))
    values["pairings"] = [_pairing(entry) for entry in stored.tables("pairings")]
    if stored.get("compiles", bool, False):
        values["partitioner"] = "clusters"
        devices = stored.items("devices", str) or ("gpu",)
        values["profile"] = {device: "integrated-gpu" for device in devices if device != "npu"}
    return Fields(values, stored.path)


def cures_of(reason: str) -> frozenset[str]:
    """Format 1 has no `cure`: a word in the reason stands for it."""
    return frozenset(cure for cure, word in _CURE_WORDS.items() if word in reason)


def _pairing(entry: Fields) -> dict[str, Any]:
    keys = ("with", "releases", "severity", "at", "reason", "message")
    entry.allow(keys)
    return {key: entry.values[key] for key in keys if key in entry.values}


def _hazard(entry: dict[str, Any]) -> dict[str, Any]:
    """A wrong result was marked by its message."""
    if entry.get("at") == "run" and str(entry.get("message")).startswith("nothing"):
        return entry | {"at": "result"}
    return entry
