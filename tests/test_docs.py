"""The manual's commands run and print what it shows, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from onnx_partition.api.settings import project_defaults
from onnx_partition.cli.main import COMMANDS, main

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
# Times, rounding errors and the runtime's patch release differ from one machine to the next.
UNSTEADY = re.compile(r"<?[\d.,]+ (ms|s)\b|(?<=error )[\d.e+-]*\d|(?<=1\.\d\d)\.\d+")


def read(page):
    return PAGES[page].read_text(encoding="utf-8")


def examples(page, language="console"):
    """Each `$ command` of the blocks in this language, with the output shown under it."""
    blocks = re.findall(rf"^```{language}\n(.*?)^```", read(page).replace("\\\n", ""), re.M | re.S)
    return [found for block in blocks for found in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M)]


def steady(text):
    return " ".join(UNSTEADY.sub("#", " ".join(text.replace("\\", "/").split())).split())


def assert_shown(shown, printed):
    """A line of `...` stands for output that is left out."""
    for part in re.split(r"^ *\.\.\.\n", shown, flags=re.M):
        assert steady(part) in steady(printed), printed


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_the_commands_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "testmodels", tmp_path / "testmodels")
    monkeypatch.chdir(tmp_path)
    for command, shown in examples(page):
        command, _, redirection = command.partition(" > ")
        program, *arguments = shlex.split(command, comments=True)
        assert program == "partition", command
        status = main(arguments)
        out, err = capsys.readouterr()
        if redirection:
            Path(redirection).write_text(out, encoding="utf-8")
        assert bool(status) == bool(re.search("^(FAILED|error:)", shown, re.M)), f"{command}\n{out}{err}"
        assert_shown(shown, err + out)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", read(page), flags=re.M | re.S)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_in_the_manual(command, capsys):
    assert main([command, "--help"]) == 0
    options = set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", capsys.readouterr().out, re.M))
    assert options and not options - set(re.findall(r"--[\w-]+", " ".join(map(read, PAGES))))


def test_the_readme_leads_to_every_page():
    assert set(re.findall(r"\(docs/(\w+\.md)\)", read("README.md"))) == set(PAGES) - {"README.md"}


def test_the_readme_s_first_command_has_no_doubt(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    assert main(shlex.split(re.search(r"\.venv/bin/partition (.*)", read("README.md"))[1])) == 0
    report = capsys.readouterr().out
    assert "falls back" in report and "may be off" not in report.lower()


def test_the_example_settings_are_read(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text(re.search(r"```toml\n(.*?)```", read("ci.md"), re.S)[1])
    monkeypatch.chdir(tmp_path)
    assert project_defaults()["--dim"] == ["batch=1"]
