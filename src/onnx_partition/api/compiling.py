"""Has an NPU's own compiler confirm a rewritten model, where its plugin is installed."""

import importlib.util
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.errors import CheckError
from onnx_partition.model.dims import fix_dims
from onnx_partition.rewrites.improve import Improved
from onnx_partition.support.wording import plural, some_names


def with_compilers_word(improved: Improved, after: Analysis, progress: Callable[[str], None]) -> Analysis:
    """Adds a note if the result compiles, and an error at the node at fault if it does not.

    Raises CheckError if the original compiles and the result does not.
    """
    target = improved.target
    provider, plugin = target.preferred, target.preferred.known.plugin
    is_asked = provider.needs_fixed_sizes and plugin and not any(h.when == "load" for h in after.errors)
    if not is_asked or not (target.python or importlib.util.find_spec(plugin)):
        return after
    from onnx_partition.doctor.trials import try_compiler
    from onnx_partition.observe.live_run import load_live, with_real_failure
    from onnx_partition.observe.observer import Observer

    trial = try_compiler(provider.key, provider.options, target.python)
    if trial.failure:
        return after
    sized = replace(target, dims={}, shapes={})  # The result has the sizes in it.
    result = replace(improved.model, path=None)  # That file holds the original.
    live = load_live(result, replace(after, target=sized), "", progress)
    compiler = f"the installed {provider.title}"
    if device := trial.facts["virtual"]:
        compiler += f", on {device},"
    if not live.failure:
        real = live.observation
        note = (
            f"{compiler} compiles the result as {plural(real.groups or 0, 'cluster')}, "
            f"with {plural(len(real.cpu_nodes), 'node')} on the CPU"
        )
        return replace(
            after, notes=(note + (", which was not predicted" if live.differences else ""), *after.notes)
        )
    if improved.changes:
        original = improved.original
        with Observer(target.python) as observer:
            proto = deepcopy(fix_dims(original.proto, target.dims, target.shapes))
            if observer.observe(original.with_proto(proto), sized).error is None:
                nodes = some_names([f"{name} ({op_type})" for name, op_type in live.culprits], 140)
                raise CheckError(
                    f"{compiler} compiles the original and fails on the result, at {nodes}, "
                    f"so nothing was written: {live.failure}"
                )
    after = with_real_failure(after, live)
    return replace(after, notes=(f"{compiler} does not compile the result: {live.failure}", *after.notes))
