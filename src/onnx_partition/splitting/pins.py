"""`--pin`: which steps the user has tied to which provider."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from onnx_partition.errors import InputError
from onnx_partition.pipeline.providers import PROVIDERS, find_provider
from onnx_partition.providers.provider import Provider

Labels = Mapping[int, set[str]]
"""For each step, the names and operators of the nodes in it."""


def pinned_providers(pins: Mapping[str, str], providers: Sequence[Provider]) -> dict[str, int]:
    """Each pattern with its provider's index."""
    indices = {provider.key: index for index, provider in enumerate(providers)}
    known = [*(provider.known for provider in providers), *PROVIDERS.values()]
    found = {}
    for pattern, spelling in pins.items():
        if not isinstance(pattern, str) or not isinstance(spelling, str):
            raise InputError(
                f"a pin is a pattern and a provider, both text, not {pattern!r} and {spelling!r}"
            )
        index = indices.get(find_provider(spelling, known).key)
        if index is None or not _is_on_device(providers[index], spelling.partition(":")[2].strip().lower()):
            listed = ", ".join(provider.label for provider in (*providers[1:], providers[0]))
            raise InputError(f"--pin {pattern}={spelling}: that provider is not among --providers ({listed})")
        found[pattern] = index
    return found


def _is_on_device(provider: Provider, device: str) -> bool:
    """A pin may leave out the device, or its number."""
    number = re.search(r"\.(\d+)", device)
    return not device or (
        device.startswith(provider.device) and (not number or int(number[1]) == provider.number)
    )


def pinned_steps(pins: Mapping[str, int], labels: Labels) -> dict[int, tuple[str, int]]:
    """For each pinned step, the last pattern that matches it, and that pattern's provider."""
    found = {}
    for pattern, provider in pins.items():
        matches = [
            node
            for node, names in labels.items()
            if pattern in names or any(fnmatchcase(name, pattern) for name in names)
        ]
        if not matches:
            raise InputError(
                f"--pin {pattern}: no node that runs has this name or operator (`*` matches any text, "
                "letter case counts, and what is computed from weights alone goes with its reader)"
            )
        found.update(dict.fromkeys(matches, (pattern, provider)))
    return found
