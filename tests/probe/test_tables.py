import json
from pathlib import Path

import pytest

from onnx_partition.probe.tables import as_difference, kernel_table, release_document, rules_text
from onnx_partition.providers.folders import RuleFolders
from onnx_partition.providers.tables import load_table

RULES = Path(__file__).parents[2] / "rules"


def kernel(op_type, versions=(13, 2**31 - 1), **types):
    spelled = {name: [f"tensor({kind})"] for name, kind in types.items()}
    return {"domain": "", "op_type": op_type, "versions": versions, "types": spelled}


def release(version, **body):
    return release_document("cuda", {"runtime": version, "max_ir_version": 9, "max_opsets": {}}, "") | body


def test_an_open_ended_kernel_matches_its_own_version_alone():
    assert kernel_table([kernel("Abs", T="float")]) == {
        "Abs": [{"versions": [13, 13], "types": {"T": "float"}}]
    }


def test_merging_invents_no_combination_of_types():
    pairs = [("float", "int32"), ("float", "int64"), ("double", "int8")]
    rows = kernel_table(kernel("Pow", T=base, T1=power) for base, power in pairs)["Pow"]
    assert [row["types"] for row in rows] == [
        {"T": "double", "T1": "int8"},
        {"T": "float", "T1": "int32 int64"},
    ]


def test_kernels_with_other_host_slots_stay_apart():
    rows = kernel_table([kernel("Pad", T="float"), kernel("Pad", T="int32") | {"host_inputs": [1]}])["Pad"]
    assert [row.get("host_inputs") for row in rows] == [None, [1]]


def test_a_difference_loads_as_the_whole(tmp_path):
    same = kernel("Abs", T="float")
    newer = release("2.1.0", kernels=kernel_table([same, kernel("Sin", T="float"), kernel("Neg", T="int8")]))
    older = release("2.0.0", kernels=kernel_table([same, kernel("Neg", T="float")]))
    difference = as_difference(older, newer)
    assert set(difference["kernels"]) == {"Sin", "Neg"}
    for folder, stored in (("apart", difference), ("whole", older)):
        (tmp_path / folder / "cuda").mkdir(parents=True)
        (tmp_path / folder / "cuda/2.1.json").write_text(rules_text(newer))
        (tmp_path / folder / "cuda/2.0.json").write_text(rules_text(stored))
    apart, whole = (load_table(RuleFolders(tmp_path / name), "cuda", "2.0") for name in ("apart", "whole"))
    assert apart == whole and set(whole.kernels) == {"Abs", "Neg"}


@pytest.mark.parametrize(
    "path", sorted(RULES.rglob("*.json")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_shipped_files_are_laid_out_as_generated(path):
    assert rules_text(json.loads(path.read_text())) == path.read_text()
