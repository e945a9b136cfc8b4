"""Keeps real findings for each hazard that the sweep meets, so that the plain tests need no lab."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator

from onnx_partition.support.safe_writing import write_text
from tools.lab.cases.trial import Trial
from tools.lab.cases.trials import trial as named_trial
from tools.lab.faults import FAULTS, Finding, findings
from tools.lab.results import sweep_results
from tools.lab.score import Judge
from tools.lab.targets import REPOSITORY, LabError, LabTarget

FOLDER = REPOSITORY / "testmodels/results"


def record_results(target: LabTarget, trials: Iterable[Trial]) -> None:
    """Keeps the first model that shows each hazard, and two sound ones of its subject, but no miss."""
    judge, shown, sound = Judge(target.computing), {}, []
    for trial in trials:
        kinds = [found.kind for found in findings(trial, target)]
        if set(kinds) == {"right"}:
            sound.append((trial, kinds))
        elif not set(kinds).isdisjoint(FAULTS) and not sweep_results(target, [trial]).misses:
            for hazard in judge.predict(trial.model).hazards:
                if hazard.when != "speed":
                    shown.setdefault((hazard.code, hazard.reason[:20], hazard.severity), (trial, kinds))
    kept = {trial.name: [_digest(trial), *kinds] for trial, kinds in shown.values()}
    room = Counter({trial.subject: 2 for trial, _ in shown.values()})
    for trial, kinds in sound:
        if room[trial.subject] > 0 and not sweep_results(target, [trial]).misses:
            room[trial.subject] -= 1
            kept[trial.name] = [_digest(trial), *kinds]
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(kept[name])}" for name in sorted(kept))
    head = {"format": 1, "provider": target.key, "runtime": target.version}
    write_text(FOLDER / f"{target.key}.json", json.dumps(head)[:-1] + f', "trials": {{\n{lines}\n}}}}\n')


def recorded_findings(key: str) -> Iterator[tuple[Trial, list[Finding]]]:
    for name, (digest, *kinds) in json.loads((FOLDER / f"{key}.json").read_text())["trials"].items():
        trial = named_trial(name)
        if _digest(trial) != digest:
            raise LabError(f"{name} is now another model; run `python -m tools.lab results --record`")
        yield trial, [Finding(kind) for kind in kinds]


def _digest(trial: Trial) -> str:
    """Of the nodes and inputs. The weights are left out, since NumPy may change how it draws them."""
    graph = trial.model.graph
    text = str([(node.op_type, [each.name for each in node.attribute]) for node in graph.node])
    text += str([values.shape for values in trial.runs[0].feeds.values()])
    return hashlib.sha256(text.encode()).hexdigest()[:8]
