"""Scores the product on thousands of generated models, and reports its misses by cause."""

import functools
import random
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx
from onnx import ModelProto

from onnx_partition.model.walk import all_nodes
from onnx_partition.observe.shrink import shrink
from tools.lab.cases.case import Case
from tools.lab.cases.fixed_graphs import fixed_case, quantized_case
from tools.lab.cases.image_graphs import image_case
from tools.lab.cases.operators import operator_cases
from tools.lab.cases.random_graphs import random_case
from tools.lab.comparison import Score, Verdict
from tools.lab.score import Judge

_EXAMPLES = 2
_SOURCE_PLACE = re.compile(r"(?:[A-Z]:)?[\w./\\-]*[/\\](\w+\.\w+[:(]\d+)")


@dataclass(frozen=True)
class Miss:
    name: str
    subject: str
    """The operator under test, or those left in a shrunk graph."""
    model: ModelProto
    score: Score


@dataclass
class Outcome:
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    misses: list[Miss] = field(default_factory=list)


def operator_sample(only: Sequence[str] = (), seed: int = 0, count: int | None = None) -> list[Case]:
    """`only` holds operators, or the starts of case names. `count` takes a seeded sample."""
    cases = [c for c in operator_cases() if not only or c.operator in only or c.name.startswith(tuple(only))]
    return cases if count is None or count >= len(cases) else random.Random(seed).sample(cases, count)


def random_sample(
    only: Sequence[str] = (),
    seed: int = 0,
    count: int | None = None,
    make: Callable[[int, int], Case] = random_case,
) -> Iterator[Case]:
    """The first `count` graphs of a seed, less those that hold no operator of `only`."""
    for index in range(200 if count is None else count):
        case = make(seed, index)
        if not only or case.name in only or _operators(case.model).intersection(only):
            yield case


SAMPLES = {
    "operators": operator_sample,
    "random": random_sample,
    "images": functools.partial(random_sample, make=image_case),
    "fixed": functools.partial(random_sample, make=fixed_case),
    "quantized": functools.partial(random_sample, make=quantized_case),
}


def sweep(judge: Judge, cases: Iterable[Case], most_shrunk: int = 0) -> Outcome:
    outcome = Outcome()
    for case in cases:
        model, subject = case.model, case.operator
        score = judge.score(model)
        outcome.verdicts[score.verdict] += 1
        if score.verdict.is_miss:
            if not subject and len(outcome.misses) < most_shrunk:
                model = shrink(model, lambda smaller, kind=score.kind: judge.score(smaller).kind == kind)
                score, subject = judge.score(model), " ".join(sorted(_operators(model)))
            outcome.misses.append(Miss(case.name, subject or "(not shrunk)", model, score))
        if sys.stderr.isatty():
            print(
                f"\r{outcome.verdicts.total()} tried, {len(outcome.misses)} missed\r", end="", file=sys.stderr
            )
    return outcome


def describe_misses(misses: Sequence[Miss], verbose: bool = False) -> Iterator[str]:
    """The commonest causes first, each with a few examples unless `verbose`."""
    groups = defaultdict(list)
    for miss in misses:
        groups[miss.subject, miss.score.kind].append(miss)
    for (subject, kind), members in sorted(groups.items(), key=lambda item: -len(item[1])):
        yield f"{len(members):4}  {subject}: {kind}"
        for miss in members if verbose else members[:_EXAMPLES]:
            yield f"        {miss.name}"
            for detail in miss.score.details:
                yield f"            {readable(detail, None if verbose else 400)}"


def readable(message: str, limit: int | None) -> str:
    """ONNX Runtime's message without its build paths. A long one keeps its end, which has the cause."""
    text = _SOURCE_PLACE.sub(r"\1", re.split(r"\[ONNXRuntimeError\] : |\[OpenVINO-EP\] ", message)[-1])
    return (
        text if limit is None or len(text) <= limit else f"{text[: limit // 4]} ... {text[-limit * 3 // 4 :]}"
    )


def save_misses(misses: Sequence[Miss], folder: Path) -> None:
    """Each as a model, and as text to read."""
    folder.mkdir(parents=True, exist_ok=True)
    for miss in misses:
        onnx.save(miss.model, folder / f"{miss.name}.onnx")
        notes = "".join(f"# {detail}\n" for detail in miss.score.details)
        (folder / f"{miss.name}.txt").write_text(notes + _as_text(miss.model))


def _as_text(model: ModelProto) -> str:
    try:
        return re.sub(r"\{([^{}\n]{60})[^{}\n]+\}", r"{\1...}", onnx.printer.to_text(model))
    except (RuntimeError, ValueError):  # The printer lacks some types.
        return str(model)


def _operators(model: ModelProto) -> set[str]:
    nodes = [node for holder in (model.graph, *model.functions) for node in all_nodes(holder)]
    return {"function" if node.domain == "local" else node.op_type for node in nodes} - {"Constant"}
