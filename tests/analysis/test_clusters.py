"""What is said about OpenVINO's devices. Its placements are held against recorded answers elsewhere."""

from pathlib import Path

import onnx

from onnx_partition import analyze

MODELS = Path(__file__).parents[2] / "testmodels"


def test_dynamic_shapes_are_a_warning_on_an_npu_until_they_are_fixed():
    def warnings(providers, **options):
        hazards = analyze(MODELS / "shape_chain.onnxtxt", providers, **options).hazards
        return [(hazard.code, hazard.severity) for hazard in hazards]

    assert warnings("openvino:npu") == [("dynamic-shape", "warning")]
    assert warnings("openvino:npu", dims={"N": 2, "M": 4}) == []
    assert warnings("openvino:gpu") == []


def test_only_the_plugins_gpu_counts_as_unchecked():
    def is_verified(device):
        report = analyze(MODELS / "cpu_island.onnxtxt", device).to_dict()
        return report["target"]["providers"][0]["verified"]

    devices = [f"{key}:{kind}" for key in ("openvino", "openvino-plugin") for kind in ("cpu", "gpu", "npu")]
    assert [device for device in devices if not is_verified(device)] == ["openvino-plugin:gpu"]


def test_the_report_lists_an_output_that_was_fused_away():
    conv, relu = analyze(MODELS / "openvino/absorbed_norm.onnxtxt", "openvino").to_dict()["nodes"]
    assert (conv["outputs"], relu["outputs"]) == (["n", "c"], ["y"])


def test_an_expanded_loss_keeps_its_rank_only_if_its_sizes_are_fixed():
    """On the real provider, release 1.24 loads the first model and not the second."""

    def errors(batch):
        model = onnx.parser.parse_model(
            f"""<ir_version: 10, opset_import: ["" : 13]>
            g (float16[{batch},3,1,2] x, int64[{batch},1,2] k) => (y, z) {{ a = Neg(x) b = Neg(k)
            c, d = SoftmaxCrossEntropyLoss <ignore_index = -1> (a, b) y = Neg(c) z = Neg(d) }}"""
        )
        return [hazard.code for hazard in analyze(model, "openvino", ort="1.24").errors]

    assert (errors(3), errors("N")) == ([], ["unknown-rank"])
