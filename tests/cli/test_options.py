import pytest

from onnx_partition.cli.main import main
from onnx_partition.cli.options import TargetOptions, target_options


@pytest.fixture
def given(monkeypatch, tmp_path):
    """Runs a command that only records its target options, in an empty project."""
    seen = []

    @target_options()
    def analyze(target: TargetOptions) -> None:
        seen.append(target)

    monkeypatch.setattr("onnx_partition.cli.analyze.analyze", analyze)
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "models").mkdir()
    monkeypatch.chdir(tmp_path / "models")
    return lambda *arguments: main(["analyze", *arguments]) or seen.pop()


def test_only_what_was_given_is_passed_on(given):
    assert given() == {}
    assert given("-p", "cuda", "--without", "float64,float16") == {
        "providers": "cuda",
        "without": ("float64", "float16"),
    }


def test_dims_and_shapes(given):
    assert given("--dim", "a=1,b=2", "--dim", "max(c,d)=3") == {"dims": {"a": 1, "b": 2, "max(c,d)": 3}}
    shapes = given("--shape", "x=1,3", "--shape", "y:0=2x4", "--shape", "scalar=")["shapes"]
    assert shapes == {"x": (1, 3), "y:0": (2, 4), "scalar": ()}


@pytest.mark.parametrize(
    "argument", ["--dim=batch", "--dim=batch=-1", "--dim==1", "--shape=1,3", "--shape=x=1,,3", "--shape=x=n"]
)
def test_a_malformed_size_shows_the_form(given, capsys, argument):
    assert given(argument) == 2
    assert "as in" in capsys.readouterr().err


def test_the_project_gives_defaults_and_flags_override_them(given, tmp_path):
    (tmp_path / "pyproject.toml").write_bytes(
        b'\xef\xbb\xbf[tool.partition]\r\nproviders = ["cuda", "cpu"]\r\nort = "1.23"\r\nrules = "own"\r\n'
        b"dim = { batch = 1 }\r\nshape = { x = [1, 3] }\r\nmax-copies = 0\r\n"
    )
    assert given("--ort", "1.24") == {
        "providers": "cuda,cpu",
        "ort": "1.24",
        "rules": tmp_path / "own",
        "dims": {"batch": 1},
        "shapes": {"x": (1, 3)},
    }


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("max-copys = 1", "no setting 'max-copys'"),
        ('python = "./anything"', "no setting 'python'"),
        ("ort = 1.20", "quoted"),
        ("dim = 1", "must be a table"),
        ("ort =", "not valid TOML"),
    ],
)
def test_a_wrong_setting_is_named(given, tmp_path, capsys, setting, words):
    (tmp_path / "pyproject.toml").write_text(f"[tool.partition]\n{setting}\n")
    assert given() == 2
    error = capsys.readouterr().err
    assert words in error and "pyproject.toml" in error
