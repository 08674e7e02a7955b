"""Each pipeline's command, taken from its file and run as a process.

A pipeline gets only the variables that it sets itself, with test values in place of its own.
"""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import yaml

import bigmix as bm
from tests.builders import draw, normals, sticky_hmm, uniform_mixture
from tests.rigs import DaskProcesses

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
CONFIGS, PIPELINES = ROOT / "configs", ROOT / "pipelines"
DATE = "2026-01-31"
SENSORS = sticky_hmm(normals(0, 5, 10))


def run(command, declared=(), **values):
    """A shell line or a list of arguments."""
    assert set(values) <= set(declared)
    inherited = {key: value for key, value in os.environ.items() if key not in ("DATA", "JOBS", "BUCKET", "SCHEDULER")}
    path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
    env = {**inherited, **dict(declared), **{key: str(value) for key, value in values.items()}, "PATH": path}
    return subprocess.run(command, shell=isinstance(command, str), env=env, capture_output=True, text=True, timeout=300)


def succeeds(process):
    assert process.returncode == 0, process.stderr
    return process


def write_sensors(folder, length, shift=0):
    data = draw(SENSORS, {"time": 300, "cell": 4}).assign_coords(time=np.arange(300))
    data[200:] += shift
    data.isel(time=slice(length)).chunk(time=100).to_dataset().to_zarr(f"{folder}/sensors.zarr", mode="w")


def write_cube(url):
    draw(uniform_mixture(normals(0, 8, 16, 24)), {"time": 10, "cell": 50}).to_dataset().to_zarr(url)


@pytest.fixture(scope="module")
def scheduler(s3, tmp_path_factory):
    """Started after S3, so that the workers inherit its address."""
    processes = DaskProcesses(tmp_path_factory.mktemp("dask"))
    try:
        processes.revive()
        yield processes.address
    finally:
        processes.close()


def test_cron_scores_in_silence_and_reports_a_bad_batch(tmp_path):
    text = (PIPELINES / "crontab").read_text()
    declared = dict(re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE))
    (line,) = re.findall(r"^(?:[\d*/,-]+ ){5}(.*)$", text, re.MULTILINE)
    assert "%" not in line  # cron would end the command there.
    bm.save(SENSORS, tmp_path / "models/sensors.nc")
    write_sensors(tmp_path, 200)
    done = succeeds(run(line, declared, JOBS=CONFIGS, DATA=tmp_path))
    assert done.stdout + done.stderr == ""  # cron mails any output.
    write_sensors(tmp_path, 300, shift=100)
    rejected = run(line, declared, JOBS=CONFIGS, DATA=tmp_path)
    assert rejected.returncode == 3
    assert "min_mean_log_density" in rejected.stderr
    assert xr.open_zarr(tmp_path / "states.zarr").sizes["time"] == 200


def test_slurm_fits_a_dated_model(tmp_path):
    write_sensors(tmp_path, 300)
    given = {"JOBS": str(CONFIGS), "DATA": str(tmp_path), "SLURM_CPUS_PER_TASK": "1"}
    succeeds(run(["bash", PIPELINES / "slurm.sbatch", DATE], given))
    assert isinstance(bm.load(tmp_path / f"models/sensors-{DATE}.nc"), bm.HMM)


def test_kubernetes_appends_on_s3(s3):
    job = yaml.safe_load((PIPELINES / "cronjob.yaml").read_text())["spec"]["jobTemplate"]["spec"]
    (container,) = job["template"]["spec"]["containers"]
    (mount,) = container["volumeMounts"]
    command = [word.replace(mount["mountPath"], str(CONFIGS)) for word in container["command"]]
    data = f"{s3}/sensors"
    write_sensors(data, 100)
    bm.save(SENSORS, f"{data}/models/sensors.nc")
    succeeds(run(command, {each["name"]: each["value"] for each in container["env"]}, DATA=data))
    assert xr.open_zarr(f"{data}/states.zarr")["filtered"].notnull().all()


def test_airflow_fits_and_scores_on_s3_with_a_cluster(s3, scheduler):
    tree = ast.parse((PIPELINES / "airflow_dag.py").read_text())
    keywords = {node.arg: node.value for node in ast.walk(tree) if isinstance(node, ast.keyword)}
    line, declared = (ast.literal_eval(keywords[name]) for name in ("bash_command", "env"))
    write_cube(f"{s3}/input/{DATE}.zarr")
    bucket = s3.removeprefix("s3://")
    succeeds(run(line.replace("{{ ds }}", DATE), declared, JOBS=CONFIGS, BUCKET=bucket, SCHEDULER=scheduler))
    assert set(np.unique(xr.open_zarr(f"{s3}/scores/{DATE}.zarr")["label"])) == {0, 1, 2, 3}


def test_the_compose_job_runs_on_a_cluster(tmp_path, scheduler):
    job = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]["job"]
    write_cube(tmp_path / "cube.zarr")
    command = [word.replace("configs/", f"{CONFIGS}/") for word in job["command"].split()]
    succeeds(run(command, job["environment"], DATA=tmp_path, SCHEDULER=scheduler))
    assert set(np.unique(xr.open_zarr(tmp_path / "scores.zarr")["label"])) == {0, 1, 2, 3}
