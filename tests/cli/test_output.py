import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

COMMANDS = ("simulate", "fit mixture", "fit hmm", "select", "score", "info", "report", "ingest", "run")


def succeed(command, line):
    code, out, err = command("", *shlex.split(line))
    assert code == 0, err
    return out


@pytest.mark.slow
def test_each_example_of_the_help_runs(command):
    pd.DataFrame({"shop": ["a", "b", "a"], "day": [2, 1, 1], "n": [3, 4, 5]}).to_csv("visits.csv", index=False)
    Path("job.yaml").write_text("{input: ocean.zarr, model: model.nc, score: {output: other.zarr}}")
    for name in COMMANDS:
        example = " ".join(succeed(command, f"{name} --help").partition("Example: bigmix")[2].split())
        assert example.startswith(name)
        succeed(command, example)


@pytest.mark.slow
def test_each_suggestion_runs_and_text_stays_text(command, rng):
    pd.DataFrame({"x": rng.normal(size=60), "y": rng.normal(size=60)}).to_csv("a b; c.csv", sep="|", index=False)
    line, done = "fit mixture 'a b; c.csv' -k 1 --separator '|' -o 'my $model.nc'", []
    while line:
        done.append(line.split()[0])
        line = succeed(command, line).partition("Next: bigmix ")[2]
    assert done == ["fit", "score", "report"]


def test_a_fit_prints_each_fact_once_and_briefly(command, summary):
    succeed(command, "simulate -k 2 --size 500 -o in.zarr")
    out, whole = succeed(command, "fit mixture in.zarr -k 2 -o model.nc"), summary("info model.nc")
    assert out.count("converged") == 1
    assert re.search(rf"^log-likelihood +{whole['log_likelihood']:,.2f}$", out, re.MULTILINE)
    assert re.search(rf"^model +{whole['model_hash'][:8]}$", out, re.MULTILINE)
    assert (len(whole["model_hash"]), whole["converged"]) == (64, True)
