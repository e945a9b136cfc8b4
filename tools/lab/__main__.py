"""Real ONNX Runtime providers on a Linux machine with no GPU. See docs/lab.md."""

import argparse
import dataclasses
import json
import shlex
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tools.lab import corpus, record, results, rules, sweep
from tools.lab.cases.backend import backend_trials
from tools.lab.cases.trials import trials
from tools.lab.comparison import Verdict, summary
from tools.lab.compute import compare_with_cpu
from tools.lab.cpp import install_cpp
from tools.lab.differential.command import add_arguments, differential
from tools.lab.install import install
from tools.lab.interpreters import full_environment, python_command, run_python
from tools.lab.recorded_results import record_results
from tools.lab.score import Judge
from tools.lab.targets import (
    BROWSER_TARGETS,
    DEVICE_TARGETS,
    HOME,
    LAVAPIPE_TARGETS,
    REPOSITORY,
    TARGETS,
    VERSIONS,
    DeviceUnavailable,
    LabError,
    lab_target,
)

Arguments = argparse.Namespace


def setup(args: Arguments) -> None:
    """Install targets now, and not on first use."""
    for key in args.targets or (*DEVICE_TARGETS, "cpu", *LAVAPIPE_TARGETS):
        try:
            install(lab_target(key, args.ort))
        except DeviceUnavailable as error:
            if args.targets:
                raise
            print(f"lab: going on without {key}. {error}", file=sys.stderr)
    if not args.targets:
        install_cpp()


def models(args: Arguments) -> None:
    """Fetch the corpus of public models, and print its folder."""
    corpus.fetch_models(args.names)
    print(corpus.FOLDER)


def probe(args: Arguments) -> None:
    """Show what the real provider does with models."""
    for judge in _judges(args):
        for model in args.models:
            seen = judge.observe(model, count_fused=True)
            label = f"{judge.target.name:8} {model.stem:28}"
            if args.json:
                print(
                    json.dumps({"model": str(model), "target": judge.target.name, **dataclasses.asdict(seen)})
                )
            elif seen.error:
                print(label, "FAILS", sweep.readable(seen.error, None if args.verbose else 200))
            else:
                on_cpu = Counter(node["op_type"] for node in seen.cpu_nodes)
                counts = f"device {len(seen.nodes) - on_cpu.total():4}  cpu {on_cpu.total():4}"
                print(
                    label,
                    counts,
                    f" copies {len(seen.copies):3}  groups {seen.groups}",
                    dict(on_cpu.most_common(4)),
                )
                if args.verbose:
                    print(*seen.lines(), sep="\n")


def score(args: Arguments) -> bool:
    """Hold the product's predictions for models against the real provider."""
    missed = False
    for judge in _judges(args):
        verdicts: Counter[Verdict] = Counter()
        for model in args.models:
            result = judge.score(model)
            verdicts[result.verdict] += 1
            if result.verdict.is_miss or args.verbose:
                print(f"{model.stem:28} {result.verdict.value}", *result.details, sep="\n    ", flush=True)
            missed |= result.verdict.is_miss
        print(summary(judge.target.name, verdicts), flush=True)
    return missed


def run(args: Arguments) -> None:
    """Run models on a provider that computes, and compare the results with the same release's CPU."""
    target = lab_target(args.target, args.ort)
    feeds = dict(np.load(args.inputs)) if args.inputs else None
    config = dict(entry.split("=", 1) for entry in args.config)
    for model in args.models:
        found = compare_with_cpu(
            model,
            target,
            feeds,
            dims=dict(args.dim),
            against=args.against,
            optimization=args.level,
            config=config,
        )
        print(json.dumps({"model": str(model), **found}), flush=True)


def run_sweep(args: Arguments) -> bool:
    """Score generated models, and save the misses."""
    missed = False
    for judge in _judges(args):
        sample = sweep.SAMPLES[args.kind]
        cases, title = sample(args.only, args.seed, args.count), f"{judge.target.name} {args.kind}"
        if args.ask_only:
            print(
                f"{title}: {sum(judge.observe(case.model).error is not None for case in cases)} fail to load"
            )
            continue
        outcome = sweep.sweep(judge, cases, args.shrink)
        if outcome.misses:
            sweep.save_misses(outcome.misses, args.out / judge.target.name)
            print(*sweep.describe_misses(outcome.misses, args.verbose), sep="\n")
            print(f"The misses are in {args.out / judge.target.name}")
        print(summary(title, outcome.verdicts), flush=True)
        missed |= bool(outcome.misses)
    return missed


def sweep_results(args: Arguments) -> bool:
    """Run drawn models, and count the failed runs and wrong results that the product foresees."""
    missed = False
    for key in args.target.split(","):
        target = lab_target(key, args.ort)
        cases = backend_trials() if args.node_tests else trials(args.seed, args.count, args.only)
        if args.record:
            record_results(target, cases)
            continue
        tally = results.sweep_results(target, cases, args.cure)
        misses = results.describe(tally.misses + tally.uncured, args.verbose)
        print(*misses, *results.summary(target.name, tally), sep="\n", flush=True)
        missed |= bool(tally.misses)
    return missed


def regenerate_rules(args: Arguments) -> None:
    """Regenerate the measured files of rules/."""
    rules.regenerate(args.out, args.targets or tuple(VERSIONS))


def record_answers(args: Arguments) -> None:
    """Record the real providers' answers for testmodels/."""
    record.record(
        args.targets or (*DEVICE_TARGETS, "openvino-plugin", "openvino-plugin:npu", *BROWSER_TARGETS)
    )


def python(args: Arguments) -> int:
    """Run the Python that has a target's provider. It can import the product."""
    target = lab_target(args.target, args.ort)
    if not target.windows:
        command = [*python_command(target), *args.arguments]
        return subprocess.run(command, env=full_environment(target, product=True)).returncode
    # Windows Python under Wine 8 does not start when its output is a regular file.
    done = run_python(target, *args.arguments, cwd=Path.cwd(), timeout=24 * 3600)
    sys.stdout.write(done.stdout)
    sys.stderr.write(done.stderr)
    return done.returncode


def env(args: Arguments) -> None:
    """Print the variables that a target needs, for a shell's `eval`."""
    target = lab_target(args.target, args.ort)
    install(target)
    for name, value in target.environment.items():
        print(f"export {name}={shlex.quote(value)}")


def _judges(args: Arguments) -> Iterator[Judge]:
    for key in args.target.split(","):
        newest = getattr(args, "optimizer", "own") == "newest"
        yield Judge(lab_target(key, args.ort), args.level, dict(args.dim), args.without, args.layout, newest)


def _dim(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    return name, int(size)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tools.lab", description=__doc__)
    verbs = parser.add_subparsers(required=True)
    actions = {
        "setup": setup, "models": models, "probe": probe, "score": score, "run": run, "sweep": run_sweep,
        "results": sweep_results, "rules": regenerate_rules, "record": record_answers,
        "python": python, "env": env,
        "differential": differential,
    }  # fmt: skip
    for name, action in actions.items():
        verbs.add_parser(name, help=action.__doc__, description=action.__doc__).set_defaults(action=action)

    def option(names: str, *flags: str, **settings: object) -> None:
        for name in names.split():
            verbs.choices[name].add_argument(*flags, **settings)

    add_arguments(verbs.choices["differential"])
    asking = "probe score sweep"
    option("setup rules record", "targets", nargs="*", metavar="TARGET", help="default: all")
    option("models", "names", nargs="*", metavar="NAME", help="default: all")
    option("probe score run", "models", nargs="+", type=Path, metavar="MODEL")
    option("sweep", "kind", choices=sweep.SAMPLES)
    option("python env", "target", choices=TARGETS)
    option("python", "arguments", nargs=argparse.REMAINDER)
    option(asking, "--target", default=",".join(DEVICE_TARGETS), help="one or several; default: %(default)s")
    option(
        f"{asking} run results setup python env",
        "--ort",
        metavar="RELEASE",
        help="default: that of the target's rules",
    )
    option(f"{asking} run", "--level", choices=["disable", "basic", "extended", "all"], default="all")
    option(f"{asking} run", "--dim", type=_dim, action="append", default=[], metavar="NAME=N")
    option(asking, "--without", choices=["float64", "float16"], action="append", default=[], help="on dml")
    option(asking, "--layout", choices=["nhwc", "nchw"], help="on webgpu")
    option(f"{asking} results", "-v", "--verbose", action="store_true")
    option("run", "--target", required=True, choices=[name for name in TARGETS if name != "cuda"])
    option("run", "--inputs", type=Path, help="a .npz file; default: normal floats, and integers of 1")
    option("run", "--against", type=Path, metavar="MODEL", help="what the CPU runs, such as an original")
    option("run", "--config", action="append", default=[], metavar="KEY=VALUE", help="for the session")
    option("probe", "--json", action="store_true", help="one JSON object a line")
    option(
        "score sweep", "--optimizer", choices=["own", "newest"], default="own", help="the product's runtime"
    )
    option("sweep results", "--only", type=lambda text: text.split(","), default=[], metavar="OPERATOR,CASE")
    option("sweep results", "--seed", type=int, default=0)
    option("sweep", "--count", type=int, help="default: every operator case, or 200 random graphs")
    option("sweep", "--shrink", type=int, default=10, metavar="N", help="shrink the first N random misses")
    option("sweep", "--out", type=Path, default=HOME / "misses", help="default: %(default)s")
    option("sweep", "--ask-only", action="store_true", help="only fill the store of real answers")
    option("results", "--target", default="dml,openvino,webgpu", help="default: %(default)s")
    option("results", "--count", type=int, default=500, help="default: %(default)s")
    option("results", "--cure", action="store_true", help="rewrite each faulty model, and run the result")
    option("results", "--node-tests", action="store_true", help="run ONNX's own tests, not drawn models")
    option("results", "--record", action="store_true", help="keep a finding for each hazard, for the tests")
    option("rules", "--out", type=Path, default=REPOSITORY / "rules")
    return parser


if __name__ == "__main__":
    arguments = _parser().parse_args()
    try:
        sys.exit(int(arguments.action(arguments) or 0))
    except LabError as error:
        print(f"lab: {error}", file=sys.stderr)
        sys.exit(2)
