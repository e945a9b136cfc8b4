"""The `partition` command: picks a subcommand, and turns every failure into one line and a status.

Nothing heavy is imported until a subcommand is named, so that `--help` answers at once.
"""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from onnx_partition.errors import InputError, MachineError, PartitionError
from onnx_partition.report import console

COMMANDS = {
    "analyze": "Predict where each node runs, what is copied, and why.",
    "rewrite": "Rewrite a model so that the copies go; gives one .onnx file.",
    "split": "Split a model into stages that each stay on one provider.",
    "run": "Run the stages that split wrote.",
    "compare": "Set models, providers and releases side by side.",
    "bench": "Time models and pipelines on this machine.",
    "doctor": "Check that this machine's providers really work.",
    "explain": "Explain a log, a profile, an error message or one node.",
    "rules": "Show or measure what a provider supports.",
}
"""Each is the function NAME in cli/NAME.py."""

# Nearly all that we make lives to the end, so frequent collections find nothing, in ever more time.
_YOUNG_OBJECTS = 200_000
INTERRUPTED = 128 + signal.SIGINT
BROKEN_PIPE = 141  # What a shell reports for a program that SIGPIPE ended.


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command line and returns its exit status."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a busy thread for each core.
    gc.set_threshold(_YOUNG_OBJECTS)
    atexit.register(gc.freeze)  # The collections at exit would add a third to the time of an analysis.
    # A request to end cleans up as Ctrl-C does.
    earlier_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        try:
            return _dispatch(list(sys.argv[1:] if arguments is None else arguments))
        finally:
            sys.stdout.flush()
    except PartitionError as error:
        console.error(str(error))
        return error.exit_status
    except KeyboardInterrupt:
        console.error("interrupted")
        return INTERRUPTED
    except BrokenPipeError:
        _drop_unwritten_output()
        return BROKEN_PIPE
    except MemoryError:
        console.error("out of memory")
        return MachineError.exit_status
    except OSError as error:
        _drop_unwritten_output()
        console.error(
            f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
        )
        wrong_path = isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError)
        return InputError.exit_status if wrong_path else MachineError.exit_status
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        # Python's own status would be 1, which a script takes for a failed check.
        console.error(_own_fault(error))
        return MachineError.exit_status
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)


def _dispatch(arguments: list[str]) -> int:
    match arguments:
        case []:
            sys.stderr.write(_help())
            return InputError.exit_status
        case ["-h" | "--help", *_] | ["help"]:
            sys.stdout.write(_help())
            return 0
        case ["-V" | "--version", *_]:
            from importlib.metadata import version

            console.echo(f"partition {version('onnx-partition')}")
            return 0
        case ["help", name, *_]:
            return _run(name, ["--help"])
    return _run(arguments[0], arguments[1:])


def _run(name: str, arguments: list[str]) -> int:
    if name not in COMMANDS:
        raise InputError(_unknown_command(name))

    import typer

    from onnx_partition.api.settings import project_defaults

    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(name)(getattr(import_module(f"onnx_partition.cli.{name}"), name))
    command = typer.main.get_command(app)
    help_flags = ["-h", "--help"]
    defaults = {} if set(help_flags) & set(arguments) else project_defaults()
    default_map = {
        parameter.name: defaults[flag]
        for parameter in command.params
        for flag in parameter.opts
        if flag in defaults
    }
    try:
        with command.make_context(
            f"partition {name}", arguments, default_map=default_map, help_option_names=help_flags
        ) as context:
            _choose_targets_or_providers(context)
            command.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    except Exception as error:
        # Typer's usage errors have no public base class that all its releases share.
        if not hasattr(error, "format_message"):
            raise
        cause = error.format_message().replace("Value error, ", "").rstrip(".")
        raise InputError(f"{cause}; see `partition {name} --help`") from None
    return 0


def _choose_targets_or_providers(context: Any) -> None:
    """Either flag overrides the other's default. Where the project sets both, `targets` wins."""
    if not (context.params.get("targets") and context.params.get("providers")):
        return
    typed = [
        name for name in ("targets", "providers") if context.get_parameter_source(name).name == "COMMANDLINE"
    ]
    if len(typed) > 1:
        raise InputError("--providers is one session's list and each --target a deployment; give one of them")
    context.params["targets" if typed == ["providers"] else "providers"] = None


def _own_fault(error: Exception) -> str:
    import traceback

    frames = traceback.extract_tb(error.__traceback__)
    frame = next(frame for frame in reversed(frames) if "onnx_partition" in frame.filename)
    place = f"{frame.filename.rpartition('onnx_partition')[2][1:]}:{frame.lineno}"
    return (
        f"partition itself failed at {place} ({type(error).__name__}: {error}); "
        "please report it, with the traceback that PYTHONDEVMODE=1 shows"
    )


def _unknown_command(name: str) -> str:
    from difflib import get_close_matches

    if name.endswith((".onnx", ".onnxtxt")):
        return f"name a command first, as in `partition analyze {name}`"
    if close := get_close_matches(name.lower(), COMMANDS, n=1):
        return f"there is no command '{name}'; did you mean '{close[0]}'?"
    return f"there is no command '{name}'; the commands are {', '.join(COMMANDS)}"


def _help() -> str:
    commands = "".join(f"  {name:<9}{summary}\n" for name, summary in COMMANDS.items())
    return (
        "Usage: partition COMMAND [OPTIONS]\n\n"
        "  See which ONNX nodes fall back to the CPU, why, and cure the copies.\n"
        "  No GPU needed. Start with: partition analyze MODEL.onnx\n\n"
        f"Commands:\n{commands}\n"
        "Options:\n"
        "  -h, --help     Show this message, or after a command, that command's.\n"
        "  -V, --version  Show the version.\n\n"
        "Exit status: 0 done, 1 a check or budget failed, 2 bad input or usage,\n"
        "3 this machine failed.\n"
    )


def _drop_unwritten_output() -> None:
    """Python flushes stdout again at exit; were that to fail too, it would print its own complaint."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
