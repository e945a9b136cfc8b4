"""The operator sweep's models: ONNX's node tests and ONNX Runtime's own operators, each wrapped."""

import hashlib
import pickle
from copy import deepcopy
from pathlib import Path

import onnx

from onnx_partition.support.safe_writing import staged_file
from tools.lab.cases.backend import backend_models
from tools.lab.cases.case import Case
from tools.lab.cases.contrib import contrib_models
from tools.lab.cases.wrapping import wrap
from tools.lab.targets import HOME

_GENERATORS = ("backend.py", "contrib.py", "contrib.txt", "operators.py", "wrapping.py")


def operator_cases() -> list[Case]:
    """Kept on disk until a generator or the onnx package changes, since making them takes a while."""
    sources = b"".join(Path(__file__).with_name(name).read_bytes() for name in _GENERATORS)
    path = HOME / f"cases/{onnx.__version__}-{hashlib.sha256(sources).hexdigest()[:12]}.pickle"
    if not path.exists():
        with staged_file(path) as draft:
            draft.write_bytes(pickle.dumps(_generate()))
    return list(pickle.loads(path.read_bytes()))


def _generate() -> list[Case]:
    """Node tests that differ only in the data that they feed give one model."""
    cases: dict[bytes, Case] = {}
    for name, operator, bare in (*backend_models(), *contrib_models()):
        model = deepcopy(bare)
        wrap(model.graph)
        data = model.SerializeToString()
        cases.setdefault(data, Case(name, operator, data))
    return list(cases.values())
