"""What is said about OpenVINO's devices. Its placements are held against recorded answers elsewhere."""

from pathlib import Path

from onnx_partition import analyze

MODELS = Path(__file__).parents[2] / "testmodels"


def test_dynamic_shapes_are_a_warning_on_an_npu_until_they_are_fixed():
    def warnings(providers, **options):
        hazards = analyze(MODELS / "shape_chain.onnxtxt", providers, **options).hazards
        return [(hazard.code, hazard.severity) for hazard in hazards]

    assert warnings("openvino:npu") == [("dynamic-shape", "warning")]
    assert warnings("openvino:npu", dims={"N": 2, "M": 4}) == []
    assert warnings("openvino:gpu") == []


def test_only_the_cpu_device_counts_as_checked():
    def is_verified(device):
        report = analyze(MODELS / "cpu_island.onnxtxt", f"openvino:{device}").to_dict()
        return report["target"]["providers"][0]["verified"]

    assert [is_verified(device) for device in ("cpu", "gpu", "npu")] == [True, False, False]


def test_the_report_lists_an_output_that_was_fused_away():
    conv, relu = analyze(MODELS / "openvino/absorbed_norm.onnxtxt", "openvino").to_dict()["nodes"]
    assert (conv["outputs"], relu["outputs"]) == (["n", "c"], ["y"])
