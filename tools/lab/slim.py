"""onnxslim, the general clean-up that `partition rewrite` is compared with."""

from pathlib import Path

from tools.lab.install import make_venv
from tools.lab.system import once, run
from tools.lab.targets import HOME


def slim_command(model: Path, output: Path) -> list[str]:
    """With its default settings, which do not check the outputs. It is installed on first use."""
    folder = HOME / "onnxslim"

    def install() -> None:
        make_venv(folder, "onnxslim==0.1.98", "onnxruntime==1.24.4")
        run(folder / "bin/python", "-m", "compileall", "-q", folder / "lib")

    once("onnxslim", install)
    return [str(folder / "bin/onnxslim"), str(model), str(output)]
