"""A decoder's estimates, step by step, and how to keep its cache on the device."""

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.analysis.decoder import Decoder
from onnx_partition.splitting.advice import Advice, StepAdvice, bound_cache
from onnx_partition.support.wording import format_bytes, format_range, plural


def decoder_sentences(analysis: Analysis, decoder: Decoder, advice: Advice) -> list[str]:
    preferred = analysis.target.preferred
    opening = f"It is a decoder, with a key/value cache of {plural(len(decoder.cache), 'tensor')}."
    if not preferred.has_memory:
        return [opening]
    where = "kept on the device" if bound_cache(analysis) else "on the host"
    sentences = [f"{opening} Estimates ({advice.profile}), with the cache {where}:"]
    sentences += map(_step, advice.steps)
    return [
        *sentences,
        *filter(None, [_break_even(advice, preferred.title), _binding(analysis, decoder, advice)]),
    ]


def _step(step: StepAdvice) -> str:
    name = "One token" if step.new_tokens == 1 else f"A prompt of {step.new_tokens:,} tokens"
    after = f" after {step.cached_tokens:,}" if step.cached_tokens else ""
    times = f"CPU alone {format_range(step.cpu.low, step.cpu.high)}"
    if step.default:
        times = f"{format_range(step.default.low, step.default.high)}; {times}"
    return f"{name}{after}: {times}."


def _break_even(advice: Advice, title: str) -> str:
    """The verdict is the last step's, which repeats. A short reply may still belong on the device."""
    prompt, token = advice.steps[0], advice.steps[-1]
    if not prompt.default or not token.default:
        return ""
    gain, loss = prompt.cpu.seconds - prompt.default.seconds, token.default.seconds - token.cpu.seconds
    if not gain > loss > 0:
        return ""
    tokens = float(f"{gain / loss:.1g}")
    return (
        f"The verdict is for one token. With this prompt, {title} wins on a reply of under about "
        f"{plural(round(tokens), 'token')}."
    )


def _binding(analysis: Analysis, decoder: Decoder, advice: Advice) -> str:
    preferred, bound = analysis.target.preferred, bound_cache(analysis)
    if {tensor.past for tensor in decoder.cache}.isdisjoint(copy.tensor for copy in analysis.copies):
        return ""
    if not preferred.known.memory:
        return f"{preferred.title} takes and gives host memory, so each step copies the cache."
    pair = next((tensor for tensor in bound if tensor.present), None)
    if pair is None:
        return "The CPU reads or makes the cache, so binding it to the device saves no copy."
    rest = len(decoder.cache) - len(bound)
    others = f" Leave on the host the {rest:,} that the CPU reads or makes." if rest else ""
    last = advice.steps[-1]
    return (
        f"Unbound, the cache adds {format_bytes(last.cache_bytes)} of copies to "
        f"{'each token' if last.new_tokens == 1 else 'the prompt'}. With an IOBinding, call "
        f"`bind_output({pair.present!r}, {preferred.known.memory!r})` and so on, and give each result to "
        f"`bind_ortvalue_input({pair.past!r}, ...)` for the next step.{others}"
    )
