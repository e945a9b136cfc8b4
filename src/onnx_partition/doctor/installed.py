"""The target that this machine really has: its working provider, at its own release."""

from collections.abc import Mapping
from typing import Any

from onnx_partition.doctor.trials import Answer, ask_runtime, try_compiler, try_provider
from onnx_partition.errors import InputError, MachineError
from onnx_partition.explain.known_errors import recognise
from onnx_partition.pipeline.providers import PROVIDERS, KnownProvider, find_provider
from onnx_partition.providers.provider import Provider
from onnx_partition.providers.target import make_target
from onnx_partition.support.messages import plain_message
from onnx_partition.support.text import StrPath


def installed_options(
    options: Mapping[str, Any], workers: Mapping[str, StrPath] | None = None, compile_only: bool = False
) -> tuple[dict[str, Any], str]:
    """The options of `make_target`, with their gaps filled from this machine, and the runtime's version.

    Raises MachineError if a provider that they name does not start. With `compile_only`, a plugin's virtual
    device serves for one that they name.
    """
    python = options.get("python")
    pythons = {find_provider(key).key: path for key, path in (workers or {}).items()}
    providers = options.get("providers") or list(workers or ())
    if providers:
        target = make_target(**{**options, "providers": providers})
        for provider in target.providers:
            check_within_reach(provider.known)
            if provider.key not in PROVIDERS:
                raise InputError(
                    f"{provider.title} is known only from your rules, so it cannot be tried here"
                )
            if (
                not provider.is_cpu
                and (answer := _start(provider, pythons.get(provider.key, python), compile_only)).failure
            ):
                raise MachineError(_cause(provider.title, answer))
        python = pythons.get(target.preferred.key, python)
    runtime = ask_runtime(python)
    if runtime.failure:
        raise MachineError(_cause("ONNX Runtime", runtime))
    if not providers:
        working = (
            name for name in _listed(runtime) if not _start(make_target(name).preferred, python).failure
        )
        providers = next(working, "cpu")
    return {"ort": runtime.facts["version"], **options, "providers": providers}, runtime.facts["version"]


def check_within_reach(provider: KnownProvider) -> None:
    if provider.out_of_reach:
        raise InputError(f"{provider.out_of_reach}, so it cannot be tried here")


def _listed(runtime: Answer) -> list[str]:
    names, plugins = runtime.facts["providers"], runtime.facts["plugins"]
    installed = [
        known
        for known in PROVIDERS.values()
        if known.plugin in plugins or (known.name in names and find_provider(known.name) is known)
    ]
    ranks = {spelling: rank for known in installed for spelling, rank in known.preference.items()}
    return sorted(ranks, key=ranks.__getitem__)


def _start(provider: Provider, python: StrPath | None, compile_only: bool = False) -> Answer:
    if compile_only:
        return try_compiler(provider.key, provider.options, python)
    return try_provider(provider.key, dict(provider.options), python, run=False)


def _cause(title: str, answer: Answer) -> str:
    if "pip install" in answer.failure:  # Our own words, with the cure.
        return answer.failure
    known = recognise(f"{answer.log}\n{answer.failure}", of_machine=True)
    cause = known[0].message if known else f"{title} does not start: {plain_message(answer.failure, 300)}"
    return f"{cause}; see `partition doctor`"
