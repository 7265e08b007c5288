"""The Python and the commands in the manual and under examples/ run as written."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from ketfit.cli import app

ROOT = Path(__file__).parents[1]
PYTHON = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
# A complete command on an example file, on a line or in a table, and any that reads a saved model.
COMMAND = re.compile(r"(?:^|`)ketfit (\w+ (?:examples/|\w+\.ketfit)[^`\n]*)", re.MULTILINE)
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def parametrize_pages(pattern):
    paths = sorted(path for path, text in PAGES.items() if pattern.search(text))
    return pytest.mark.parametrize("page", paths, ids=lambda path: path.name)


@pytest.fixture(autouse=True)
def _use_copy_of_examples(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@parametrize_pages(PYTHON)
def test_python_examples_run(page):
    exec(compile("\n".join(PYTHON.findall(PAGES[page])), page.name, "exec"), {})


@parametrize_pages(COMMAND)
def test_commands_run(page):
    for line in COMMAND.findall(PAGES[page].replace("\\\n", " ")):
        result = CliRunner().invoke(app, shlex.split(line, comments=True))
        assert result.exit_code == 0, (line, result.output)


@parametrize_pages(re.compile(r"\]\("))
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_api_reference_is_current():
    for name, text in runpy.run_path(str(ROOT / "docs/generate.py"))["render_pages"]().items():
        assert (ROOT / "docs/api" / name).read_text("utf-8") == text, "Run make docs."


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_script_prints_a_result(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out
