"""Describes a target's session in plain data, which a child process opens with `setups_child`."""

from dataclasses import asdict

from onnx_partition.pipeline.manifest import SessionSettings
from onnx_partition.providers.target import Target
from onnx_partition.support.child import Message


def describe_session(target: Target) -> Message:
    """Its providers in order, each with its options, and its settings. Free dimensions stay free.

    `compiles` names those that take nodes in clusters.
    """
    providers, config = {}, {}
    for provider in target.providers:
        providers[provider.key] = dict(provider.options)
        config.update(provider.config)
    return {
        "providers": providers,
        "settings": asdict(SessionSettings(target.optimization, config=config)),
        "compiles": [provider.name for provider in target.providers if provider.claims_subgraphs],
    }
