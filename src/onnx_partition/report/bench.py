"""What `partition bench` prints."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from onnx_partition.api.bench import CPU_ONLY, DEFAULT, Bench
from onnx_partition.cost.profiles import Profile
from onnx_partition.measure.timing import Timing, fastest
from onnx_partition.pipeline.adapters import EMULATOR
from onnx_partition.report.console import Line, diagnostic, styled, table, wrap
from onnx_partition.report.phrases import provider_title
from onnx_partition.support.wording import format_seconds, shorten

FORMAT = 1
_INPUTS_SHOWN = 4
_WIDE_SPREAD, _LEAD = 0.25, 0.95
NOISY = "The times vary widely: is the machine busy?"


def bench_document(bench: Bench) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "model": bench.model,
        "providers": [provider.label for provider in bench.target.providers],
        "runtime": bench.runtime,
        "generated_inputs": bench.generated,
        "input_shapes": {name: _shape(value) for name, value in bench.feeds.items()},
        "timings": [_timing_document(timing) for timing in bench.timings],
        "fastest": _winner(bench).name,
        "notes": list(bench.notes),
    }


def bench_lines(bench: Bench) -> list[Line]:
    base = next(timing for timing in bench.timings if timing.failure is None)
    rows = [["", "median", "spread", "speed-up", "runs", "load", "outputs"]]
    rows += [_row(timing, base) for timing in bench.timings]
    preferred = bench.target.preferred
    where = "" if preferred.is_cpu else f" on {provider_title(preferred, release=False)}"
    adapters = dict.fromkeys(name for each in bench.timings if not each.failure for name in each.adapters)
    lines: list[Line] = [
        *wrap(f"{bench.model}{where}, ONNX Runtime {bench.runtime}", style="bold"),
        *wrap(_inputs(bench), f"{'Generated' if bench.generated else 'Given'} inputs: ", "  "),
        *(wrap(", ".join(adapters), "Ran on: ", "  ") if adapters else []),
        "",
        *table(rows, "<>>>>><"),
        "",
        *wrap("An emulator's times say nothing of an NPU's." if EMULATOR in adapters else _verdict(bench)),
    ]
    for note in bench.notes:
        lines += wrap(note, style="dim")
    if is_noisy(bench):
        lines += wrap(NOISY, style="dim")
    lines += timing_faults(bench, help="give real inputs with --inputs; if it still differs, don't deploy it")
    unchecked = [timing.check.reason for timing in bench.timings if _outputs(timing, base) == "not checked"]
    return lines + (wrap(f"Not checked: {unchecked[0]}.", style="dim") if unchecked else [])


def is_noisy(bench: Bench) -> bool:
    return any(timing.runs and _spread(timing) > _WIDE_SPREAD for timing in bench.timings)


def timing_faults(bench: Bench, opening: str = "", help: str = "") -> list[Line]:
    """The rows that fail, or whose outputs differ."""
    lines: list[Line] = []
    for timing in bench.timings:
        if timing.failure:
            lines += ["", *diagnostic("warning", "fails", f"{opening}{timing.name} {timing.failure}")]
        elif timing.check.status == "differs":
            message = f"{opening}{timing.name}: {timing.check.reason}"
            lines += ["", *diagnostic("error", "differs", message, ("help", help))]
    return lines


def profile_document(profile: Profile, path: Path) -> dict[str, Any]:
    return {"format": FORMAT, "file": str(path), "profile": asdict(profile)}


def profile_lines(profile: Profile, path: Path) -> list[Line]:
    speeds = [["", "GFLOP/s", "memory GB/s", "a node"]]
    for title, side in (("CPU", profile.cpu), (profile.provider, profile.device)):
        speeds.append([title, _figure(side.gflops), _figure(side.gb_per_s), _precise(side.node_us / 1e6)])
    copies = [["", "GB/s", "latency"]]
    for title, way in (("upload", profile.upload), ("download", profile.download)):
        copies.append([title, _figure(way.gb_per_s), format_seconds(way.latency_us / 1e6)])
    closing = (
        f"A stage costs {format_seconds(profile.stage_us / 1e6)}. On two other models, estimates from these "
        f"figures were within a factor of {profile.spread:g}."
    )
    use = f"Wrote {path}. Give it to analyze, split and bench as --device {path}"
    return [*table(speeds, "<>>>"), "", *table(copies, "<>>"), "", *wrap(closing), *wrap(use)]


def _timing_document(timing: Timing) -> dict[str, Any]:
    times = {key: None if timing.failure else getattr(timing, key) for key in ("seconds", "low", "high")}
    return {"name": timing.name, **times, "runs": timing.runs, "load_seconds": timing.load_seconds} | {
        "failure": timing.failure,
        "check": timing.check.to_dict(),
        "adapters": list(timing.adapters),
    }


def _row(timing: Timing, base: Timing) -> list[str]:
    name = shorten(timing.name, 22)
    if timing.failure:
        return [name, "-", "-", "-", "-", "-", styled("fails", "warning")]
    return [
        name,
        _precise(timing.seconds),
        f"+-{_spread(timing):.0%}",
        f"{_figure(base.seconds / timing.seconds)}x",
        f"{timing.runs:,}",
        format_seconds(timing.load_seconds or 0),
        _outputs(timing, base),
    ]


def _spread(timing: Timing) -> float:
    return (timing.high - timing.low) / 2 / timing.seconds


def _outputs(timing: Timing, base: Timing) -> str:
    if timing.failure or timing is base:
        return "reference"
    if timing.check.status == "matches":
        return f"match ({timing.check.error:.0e})" if timing.check.error else "equal"
    return styled("differ", "error") if timing.check.status == "differs" else "not checked"


def _incumbent(bench: Bench) -> Timing:
    return next((timing for timing in bench.timings if timing.name == DEFAULT), bench.timings[0])


def _winner(bench: Bench) -> Timing:
    return fastest(bench.timings, _incumbent(bench))


def _verdict(bench: Bench) -> str:
    incumbent, winner = _incumbent(bench), _winner(bench)
    held = "the default" if incumbent.name == DEFAULT else incumbent.name
    if sum(timing.usable for timing in bench.timings) == 1 and winner is incumbent:
        return f"There is nothing to set beside {held}."
    if winner is incumbent:
        ahead = [
            each.name for each in bench.timings if each.usable and each.seconds < incumbent.seconds * _LEAD
        ]
        doubt = f" {ahead[0]} leads, but within the noise; more --seconds may settle it." if ahead else ""
        return f"Nothing is measurably faster than {held}.{doubt}"
    opening = (
        "Stay on the CPU: it is the fastest here" if winner.name == CPU_ONLY else f"Fastest: {winner.name}"
    )
    if not incumbent.usable:
        return f"{opening}, and {held} {'fails' if incumbent.failure else 'gives other outputs'}."
    return f"{opening}, {_figure(incumbent.seconds / winner.seconds)} times as fast as {held}."


def _inputs(bench: Bench) -> str:
    shown = [
        f"{name} {'x'.join(map(str, _shape(value) or ()))}".strip() for name, value in bench.feeds.items()
    ]
    more = len(shown) - _INPUTS_SHOWN
    return (", ".join(shown[:_INPUTS_SHOWN]) or "none") + (f", and {more} more" if more > 0 else "")


def _shape(value: Any) -> list[int] | None:
    shape = getattr(value, "shape", None)
    return None if shape is None else list(shape() if callable(shape) else shape)


def _figure(number: float) -> str:
    if number >= 99.5:
        return f"{number:,.0f}"
    return f"{number:.2f}" if 0.1 <= number < 9.995 else f"{number:.2g}"


def _precise(seconds: float) -> str:
    """Three figures, since a few per cent may part two rows."""
    value, unit = (seconds, "s") if seconds >= 0.9995 else (seconds * 1000, "ms")
    return f"{value:,.0f} {unit}" if value >= 99.95 else f"{value:#.3g} {unit}"
