import datetime
import doctest
import importlib
import re
from pathlib import Path

import pytest
from matplotlib import pyplot as plt

import bigmix as bm
from bigmix.jobs.job_file import read_job
from tests.builders import REPOSITORY, python_blocks

DOCS = REPOSITORY / "docs"
NAMES = sorted(str(page.relative_to(DOCS)) for page in DOCS.rglob("*.md"))
# The conformance suite runs the family of extending.md, which may be defined only once.
PYTHON_PAGES = [name for name in NAMES if python_blocks(name) and name != "extending.md"]
# The other pages' commands are of files that the reader brings.
WITH_COMMANDS = ("tutorial.md", "jobs.md", "examples/cells.md")
PAGES = sorted({*PYTHON_PAGES, *WITH_COMMANDS})
# A block of text right after a block of code is what that code prints.
EXAMPLE = re.compile(r"^```(python|sh|yaml)\n(.*?)^```(?:\n\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
SOURCES = sorted(file for file in (REPOSITORY / "bigmix").rglob("*.py") if ">>>" in file.read_text())


def run_commands(block, command):
    """Run the block's bigmix commands, and return what they print."""
    printed = ""
    for line in re.findall(r"^bigmix (.*)", block, re.MULTILINE):
        code, out, err = command(line.removesuffix(" --workers 2"))
        assert code == 0, err
        printed += out
    return printed


def assert_shown(shown, printed):
    """Spaces and line breaks may differ, and `...` stands for any text."""
    flags = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    is_same = doctest.OutputChecker().check_output(shown, printed, flags)
    assert is_same, f"The page shows:\n{shown}\nThe code prints:\n{printed}"


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_the_pages_code_runs(page, command, request, capsys):
    plt.switch_backend("agg")
    text = (DOCS / page).read_text()
    names = {}
    for name in {*re.findall(r"argo_\w+\.nc|sst_\w+\.nc", text)}:
        Path(name).symlink_to(request.getfixturevalue("real_data") / name)

    for language, block, shown in EXAMPLE.findall(text):
        printed = ""
        if language == "python":
            exec(compile(block, page, "exec"), names)
            printed = capsys.readouterr().out
        elif language == "sh" and page in WITH_COMMANDS:
            printed = run_commands(block, command)
        elif block.startswith("# job.yaml\n"):
            Path("job.yaml").write_text(block)
        if shown:
            assert_shown(shown, printed)

    plt.close("all")
    assert all(Path(picture).exists() for picture in re.findall(r"\]\((\w+\.png)\)", text))


@pytest.mark.parametrize("file", SOURCES, ids=lambda file: file.stem)
def test_the_docstrings_examples(file):
    module = importlib.import_module(".".join(file.relative_to(REPOSITORY).with_suffix("").parts))
    assert not doctest.testmod(module).failed


def test_the_reference_lists_every_public_name():
    listed = set(re.findall(r":: bigmix\.(\w+)$", (DOCS / "api.md").read_text(), re.MULTILINE))
    assert listed == set(bm.__all__) - {"__version__"}


def test_the_job_file_is_valid(tmp_path, monkeypatch):
    monkeypatch.setenv("BUCKET", "data")
    (tmp_path / "job.yaml").write_text(
        re.search(r"```yaml\n(version: .*?)```", (REPOSITORY / "docs/jobs.md").read_text(), re.DOTALL)[1]
    )
    assert read_job(tmp_path / "job.yaml", datetime.date(2030, 1, 2)).report == str(
        tmp_path / "reports/2030/01-02.html"
    )
