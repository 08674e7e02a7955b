import datetime
import re

import pytest

from bigmix.jobs.job_file import read_job
from tests.builders import REPOSITORY, python_blocks

# The conformance suite runs the family of families.md, which may be defined only once.
PAGES = sorted(
    page.name for page in (REPOSITORY / "docs").glob("*.md") if python_blocks(page.name) and page.stem != "families"
)


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, command, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {}
    for block in python_blocks(page):
        exec(compile(block, page, "exec"), names)
    if page == "tutorial.md":
        for line in re.findall(r"^bigmix (.*)", (REPOSITORY / "docs" / page).read_text(), re.MULTILINE):
            code, _, err = command(line.removesuffix(" --workers 2"))
            assert code == 0, err


def test_the_job_file_is_valid(tmp_path, monkeypatch):
    monkeypatch.setenv("BUCKET", "data")
    (tmp_path / "job.yaml").write_text(
        re.search(r"```yaml\n(.*?)```", (REPOSITORY / "docs/jobs.md").read_text(), re.DOTALL)[1]
    )
    assert read_job(tmp_path / "job.yaml", datetime.date(2030, 1, 2)).report == str(
        tmp_path / "reports/2030/01-02.html"
    )
