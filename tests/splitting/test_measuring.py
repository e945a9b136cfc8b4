"""Which candidates `--measure` times, and which it keeps. The timings here are scripted."""

import onnx
import pytest

from onnx_partition import MachineError
from onnx_partition.api import measure, split
from onnx_partition.measure.timing import Timing
from tests.splitting.splitting import HEAVY_ENDS, MODELS, layout, quick_split


@pytest.fixture
def script(monkeypatch):
    """`script(default=2)` gives the named candidates their seconds, None a failure, and the others 9."""

    def install(**seconds):
        def time(entrants, *_, **__):
            assert all((entrant.path / "pipeline.json").exists() for entrant in entrants)
            figures = {entrant.name: seconds.get(entrant.name.replace(" ", "_"), 9) for entrant in entrants}
            return [
                Timing(name, figure, figure, figure, rounds=(figure,) * 9)
                if figure
                else Timing(name, failure="no")
                for name, figure in figures.items()
            ]

        monkeypatch.setattr(measure, "time_interleaved", time)
        monkeypatch.setattr(split, "installed_options", lambda options, _: (options, ""))

    return install


@pytest.mark.parametrize(
    ("seconds", "verdict", "files"),
    [
        ({"default": 1, "least_time": 0.999}, "keep", ["stage0_dml.onnx"]),
        ({"CPU_only": 1}, "cpu", ["stage0_cpu.onnx"]),
        (
            {"default": None, "least_time": 1},
            "split",
            ["stage0_dml.onnx", "stage1_cpu.onnx", "stage2_dml.onnx"],
        ),
    ],
    ids=["a tie keeps the model whole", "cpu", "split"],
)
def test_only_the_winner_is_left(tmp_path, script, seconds, verdict, files):
    script(**seconds)
    report = quick_split(HEAVY_ENDS, tmp_path, measure=True).to_dict()
    assert report["verdict"] == verdict
    assert sorted(path.name for path in tmp_path.iterdir()) == ["pipeline.json", *files]
    assert [trial["name"] for trial in report["measured"]][:3] == ["CPU only", "default", "least time"]
    assert sum(trial["kept"] for trial in report["measured"]) == 1


@pytest.mark.parametrize(("winner", "opset"), [("default", 22), ("rewritten", 21)])
def test_a_rewrite_is_kept_only_if_it_wins(tmp_path, script, winner, opset):
    script(**{winner: 1})
    result = quick_split(MODELS / "conv_opset22.onnxtxt", tmp_path, measure=True, rewrite=True)
    assert layout(result) == ["dml: Neg Conv Exp"]
    assert result.plan.stages[0].proto.opset_import[0].version == opset
    assert (result.rewritten is None) == (winner == "default")
    (stage,) = tmp_path.rglob("*.onnx")
    assert ('"rewrites": ["opset"]' in onnx.load(stage).metadata_props[-1].value) == (opset != 22)


def test_nothing_is_written_if_nothing_runs(tmp_path, script):
    script(CPU_only=None, default=None)
    with pytest.raises(MachineError, match="no candidate that runs"):
        quick_split("(float[2] x) => (float[2] y) { y = Neg(x) }", tmp_path / "p", measure=True)
    assert not list(tmp_path.iterdir())
