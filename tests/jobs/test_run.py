import json
from pathlib import Path

import pytest
import xarray as xr

import bigmix as bm
from bigmix.redaction import without_secrets
from bigmix.storage.location import Location
from bigmix.storage.lock import locked
from tests.builders import blocks_of, draw, normals, random_mixture, sticky_hmm
from tests.rigs import free_port

JOB = """
input: ${SOURCE}/{date:%Y}/in.zarr
model: ${SOURCE}/model.nc
fit: {n-components: 2, tol: 1e-5}
score:
  output: ${SOURCE}/scores-{date}.zarr
"""
RUN = "run jobs/job.yaml --date 2031-02-03"


@pytest.fixture
def job(rng, tmp_path, monkeypatch):
    def prepare(text=JOB, source="."):
        monkeypatch.setenv("SOURCE", source)
        (tmp_path / "jobs").mkdir(exist_ok=True)
        (tmp_path / "jobs" / "job.yaml").write_text(text)
        base = f"{tmp_path}/jobs" if source == "." else source
        draw(random_mixture(rng, 2, 2), 500).to_dataset().to_zarr(f"{base}/2031/in.zarr")
        return base

    return prepare


def test_a_job_runs_once_and_leaves_a_record(job, summary, folder):
    job(source=folder)
    plan = summary(RUN, "--dry-run")
    assert (plan["input"]["n_observations"], plan["score"]["n_blocks"]) == (500, 1)
    assert not Location.of(f"{folder}/model.nc").exists()
    first, second = summary(RUN), summary(RUN)
    assert [run[part]["status"] for run in (first, second) for part in ("fit", "score")] == ["written"] * 2 + [
        "already done"
    ] * 2
    scores = xr.open_zarr(f"{folder}/scores-2031-02-03.zarr")
    record = json.loads(Location.of(first["record"]).read())
    assert record["log_likelihood"] == second["log_likelihood"] == pytest.approx(float(scores.log_density.sum()))
    assert record["model_hash"] == scores.attrs["bigmix_model_hash"]
    assert record["versions"]["bigmix"] == bm.__version__
    assert "dummy-secret" not in json.dumps(record)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB + "  overwite: true", "unknown key 'score.overwite' (is it 'overwrite'?)"),
        (JOB + "model: other.nc", "'model' is given twice"),
        (JOB + "  outputs: [labl]", "no output 'labl'"),
        (JOB + "  append_along: day", "'day' is not among"),
        (JOB + "variables: [no]", "no variable 'no'"),
        (JOB + "version: 2", "version 2"),
        (JOB + "cluster: {workers: 2, scheduler: x}", "only one of"),
        (JOB + "time: " + "[" * 5000, "nesting of a job or model file is 16"),
        (JOB + "#" * 2**20, "size of a job file"),
        (JOB + "time: &a [1]\nsequence: *a", "alias"),
        (JOB.replace("SOURCE", "NOT_THERE"), "NOT_THERE is not set"),
        (JOB.replace("n-components: 2", "n-components: two"), "fit.n_components"),
        (JOB.replace("n-components", "n_states"), "needs n_components"),
        ("- a list", "keys and values"),
        ("input: [", "line 1"),
    ],
    ids=lambda value: value[-20:],
)
@pytest.mark.parametrize("flags", ["", " --dry-run"])
def test_a_bad_job_is_refused_before_any_work(job, command, text, message, flags):
    base = job(text)
    code, _, err = command(RUN + flags)
    assert (code, message in err) == (2, True), err
    assert not Path(base, "model.nc").exists()


@pytest.mark.slow
def test_exit_codes(job, command):
    base = job(JOB + "  min_mean_log_density: 0")
    with locked(Location.of(f"{base}/scores-2031-02-03.zarr")):
        assert command(RUN)[0] == 4
    assert command(RUN)[0] == 3
    assert not Path(base, "scores-2031-02-03.zarr").exists()
    assert sorted(json.loads(file.read_text())["exit_code"] for file in Path(base, "runs").iterdir()) == [3, 4]
    score = f"score {base}/model.nc {base}/2031/in.zarr -o out.zarr"
    code, _, err = command(f"{score} --scheduler tcp://127.0.0.1:{free_port()} --wait 0.3")
    assert (code, "Cannot reach the scheduler" in err) == (75, True)


def test_damaged_files_are_named(job, command, summary):
    base = job()
    summary(RUN)
    score, old = f"score {base}/model.nc {base}/2031/in.zarr --overwrite -o", f"{base}/scores-2031-02-03.zarr"
    before = xr.open_zarr(old).load()
    for file, message in (("2031/in.zarr/value/c/0/0", "corrupt, within observation=0:500"), ("model.nc", "truncated")):
        Path(base, file).write_bytes(Path(base, file).read_bytes()[:100])
        code, _, err = command(score, old)
        assert (code, message in err) == (2, True), err
        xr.testing.assert_identical(xr.open_zarr(old), before)


def test_urls_lose_their_secrets():
    text = "s3://key:se:cret@bucket/a and https://host/b?token=abc."
    assert without_secrets({"a": [text]}) == {"a": ["s3://bucket/a and https://host/b"]}


@pytest.mark.parametrize(("steps", "fit", "score"), [(400, "boundaries", "scan"), (4, "sequential", "sequential")])
def test_a_dry_run_shows_how_blocks_are_joined(summary, steps, fit, score):
    draw(sticky_hmm(normals(0, 3)), {"time": 1200, "cell": 20}).chunk(time=steps).to_dataset().to_zarr("in.zarr")
    sections = "fit: {kind: hmm, n_states: 2}\nscore: {output: out.zarr, outputs: [label]}"
    Path("job.yaml").write_text(f"input: in.zarr\nmodel: model.nc\n{sections}")
    with blocks_of(steps * 500):
        plan = summary("run job.yaml --dry-run")
    assert (plan["fit"]["strategy"], plan["score"]["strategy"], plan["score"]["n_reads"]) == (fit, score, 1)
