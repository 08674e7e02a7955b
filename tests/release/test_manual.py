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
PAGES = [name for name in NAMES if python_blocks(name) and name != "extending.md"]
# The other pages' commands are of files that the reader brings.
WITH_COMMANDS = ("tutorial.md", "examples/cells.md")
SOURCES = sorted(file for file in (REPOSITORY / "bigmix").rglob("*.py") if ">>>" in file.read_text())


@pytest.mark.parametrize("page", PAGES)
def test_the_pages_code_runs(page, command, request):
    plt.switch_backend("agg")
    text, names = (DOCS / page).read_text(), {}
    for name in {*re.findall(r"argo_\w+\.nc|sst_\w+\.nc", text)}:
        Path(name).symlink_to(request.getfixturevalue("real_data") / name)
    for language, block in re.findall(r"^```(python|sh)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(compile(block, page, "exec"), names)
        elif page in WITH_COMMANDS:
            for line in re.findall(r"^bigmix (.*)", block, re.MULTILINE):
                code, _, err = command(line.removesuffix(" --workers 2"))
                assert code == 0, err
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
        re.search(r"```yaml\n(.*?)```", (REPOSITORY / "docs/jobs.md").read_text(), re.DOTALL)[1]
    )
    assert read_job(tmp_path / "job.yaml", datetime.date(2030, 1, 2)).report == str(
        tmp_path / "reports/2030/01-02.html"
    )
