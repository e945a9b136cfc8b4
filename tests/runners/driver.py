"""Runs the shared pipelines with Python's Pipeline. pipelines.py describes the job and the answer.

Usage: python -m tests.runners.driver JOB.json ANSWER.json
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from onnx_partition import PartitionError, Pipeline
from tests.runners.values import decode, encode


def make_calls(pipeline, calls):
    buffers, results, answers = {}, [], []
    for call in calls:
        feeds = {
            name: results[-1][value["previous"]]
            if "previous" in value
            else refill(buffers, name, decode(value))
            for name, value in call["feeds"].items()
        }
        names = call["outputs"] or [output.name for output in pipeline.get_outputs()]
        try:
            values = pipeline.run(names, feeds, keep_on_device=call["keep"])
            results.append(
                {name: value for name, value in zip(names, values, strict=True) if value is not None}
            )
            answers.append({"outputs": {}, "on_device": []})
        except PartitionError as error:
            results.append({})
            answers.append({"error": str(error)})
        for buffer in buffers.values():
            buffer.fill(99)
    for result, answer in zip(results, answers, strict=True):
        for name, value in result.items():
            if hasattr(value, "device_name"):
                if value.device_name() != "cpu":
                    answer["on_device"].append(name)
                value = value.numpy()
            answer["outputs"][name] = encode(value)
    return answers


def refill(buffers, name, value):
    if isinstance(value, list) or value.dtype.kind == "O":
        return value
    buffer = buffers.setdefault((name, value.shape, value.dtype), value)
    np.copyto(buffer, value)
    return buffer


def run_case(job):
    try:
        pipeline = Pipeline(job["folder"], **job["options"])
    except PartitionError as error:
        return {"error": str(error), "unavailable": "allow_cpu" in str(error)}
    with pipeline, ThreadPoolExecutor(job["threads"]) as pool:
        answers = list(pool.map(lambda _: make_calls(pipeline, job["calls"]), range(job["threads"])))
        return {"providers": pipeline.get_providers(), "threads": answers}


if __name__ == "__main__":
    cases = json.loads(Path(sys.argv[1]).read_text())["cases"]
    Path(sys.argv[2]).write_text(json.dumps({name: run_case(job) for name, job in cases.items()}))
