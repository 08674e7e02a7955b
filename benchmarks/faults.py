"""SIGKILL at seeded moments, to the client, a worker or the scheduler, on disk and on S3.

After each kill a plain reader must see nothing, the old result or the new one, and the same command
must then end with the bits of an undisturbed run. Clients are forked from a server that has done
the imports, so that every kill falls in the work. The suite begins with the power cuts of `power_cuts.py`.
"""

import multiprocessing
import os
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import bigmix as bm
from benchmarks import power_cuts
from benchmarks.harness import print_table, sticky_hmm
from bigmix.cli.main import main
from bigmix.models.serialise import model_hash
from bigmix.storage.location import Location
from tests.rigs import DaskProcesses, s3_server, stop

N_KILLS = int(os.environ.get("BIGMIX_KILLS", 140))
SCORE = "score {0}/model.nc {0}/{1} -o {0}/out --outputs log_density,filtered"
LAYOUT = "--variables a,b --sequence id --time time --step 1"
NIGHT = "score {0}/model.nc {0}/night{1}.parquet -o {0}/{2} --append-along row " + LAYOUT
TASKS = {  # The command that makes the old output, and the one that is killed.
    "fit": ("fit hmm {0}/part.zarr -k 1 -o {0}/out", "fit hmm {0}/all.zarr -k 2 -o {0}/out --max-iter 4 --tol 0"),
    "score": (None, "score {0}/model.nc {0}/all.zarr -o {0}/out"),
    "overwrite": (SCORE.format("{0}", "part.zarr"), "score {0}/model.nc {0}/all.zarr -o {0}/out --overwrite"),
    "append": tuple(SCORE.format("{0}", name) + " --append-along time" for name in ("part.zarr", "all.zarr")),
    "table to Zarr": (NIGHT.format("{0}", 0, "out"), NIGHT.format("{0}", 1, "out")),
    "table to Parquet": (NIGHT.format("{0}", 0, "out.parquet"), NIGHT.format("{0}", 1, "out.parquet")),
    "score to Parquet": (None, "score {0}/model.nc {0}/all.zarr -o {0}/out.parquet"),
}


def _client(arguments: list[str]) -> None:
    with open(os.devnull, "w") as sys.stdout, open(os.devnull, "w") as sys.stderr:
        main(arguments)


def _launch(line: str, folder: str, cluster: DaskProcesses | None) -> multiprocessing.process.BaseProcess:
    joining = [] if cluster is None else ["--scheduler-file", str(cluster.file)]
    process = multiprocessing.get_context("forkserver").Process(
        target=_client, args=[line.format(folder).split() + joining]
    )
    process.start()
    return process


def _complete(line: str, folder: str, cluster: DaskProcesses | None) -> float:
    start, process = time.monotonic(), _launch(line, folder, cluster)
    process.join()
    assert process.exitcode == 0, f"{line} exited with {process.exitcode}"
    return time.monotonic() - start


def _view(task: str, folder: str) -> object:
    """All that a reader gets, in a form that compares bit by bit."""
    if task == "fit":
        return model_hash(bm.load(f"{folder}/out"))
    try:
        if task.endswith("Parquet"):
            table = pd.read_parquet(f"{folder}/out.parquet")
            return {name: column.to_numpy().tobytes() for name, column in table.items()} or None
        stored = xr.open_zarr(f"{folder}/out")
    except FileNotFoundError:
        return None
    return stored.attrs, {name: variable.values.tobytes() for name, variable in stored.variables.items()}


def _reset(task: str, folder: str) -> object:
    for name in ("out", "out.parquet"):
        Location.of(f"{folder}/{name}").remove()
    if before := TASKS[task][0]:
        _complete(before, folder, None)
    return _view(task, folder)


def _trials(folders: dict[str, str], cluster: DaskProcesses) -> Counter:
    rng, seen, known = np.random.default_rng(0), Counter(), {}
    for trial in range(N_KILLS):
        task, place = list(TASKS)[trial % len(TASKS)], list(folders)[trial // len(TASKS) % 2]
        victim = str(rng.choice(["client", "worker", "scheduler"], p=[0.6, 0.2, 0.2]))
        folder, line = folders[place], TASKS[task][1]
        if (task, place) not in known:
            _reset(task, folder)
            _complete(line, folder, cluster)  # The workers import and warm up.
            _reset(task, folder)
            known[task, place] = _complete(line, folder, cluster), _view(task, folder)
        (seconds, new), old = known[task, place], _reset(task, folder)
        client = _launch(line, folder, cluster)
        client.join(rng.uniform(0.1, 1.0) * seconds)
        client.kill() if victim == "client" else stop(
            cluster.scheduler if victim == "scheduler" else cluster.workers[0]
        )
        client.join()
        assert victim != "worker" or client.exitcode == 0, f"trial {trial}: a lost worker failed the run"
        view = _view(task, folder)
        assert view in (None, old, new), f"trial {trial}: a reader saw a wrong result"
        seen[task, victim, "new" if view == new else "nothing" if view is None else "old"] += 1
        cluster.revive()
        _complete(line, folder, cluster)
        assert _view(task, folder) == new, f"trial {trial}: the rerun differs"
    return seen


def run(folder: Path) -> None:
    power_cuts.run(folder / "power cuts")
    warnings.simplefilter("ignore")
    os.environ["DASK_BIGMIX__BLOCK_SIZE"] = "150kB"
    multiprocessing.set_forkserver_preload(["bigmix.jobs.runner", "bigmix.jobs.outcome", "s3fs", "benchmarks.faults"])
    model, cluster = sticky_hmm(2, 2), DaskProcesses(folder)
    data = (
        bm.sample(model, {"time": 5000, "cell": 3}).drop_vars("true_label").assign_coords(time=np.arange(5000)).load()
    )
    values = data["value"].values.reshape(-1, 2)
    table = pd.DataFrame(values, columns=["a", "b"]).assign(id=np.arange(15_000) % 300, time=np.arange(15_000) // 300)
    table = table.sample(frac=0.8, random_state=0)
    with s3_server() as bucket:
        folders = {"disk": str(folder), "s3": bucket}
        for each in folders.values():
            bm.save(model, f"{each}/model.nc")
            data.chunk(time=500).to_zarr(f"{each}/all.zarr")
            for night, rows in table.groupby(table.time >= 15):
                rows.to_parquet(f"{each}/night{night:d}.parquet", index=False)
            data.isel(time=slice(1700)).chunk(time=500).to_zarr(f"{each}/part.zarr")
        try:
            cluster.revive()
            seen = _trials(folders, cluster)
        finally:
            cluster.close()
    views = ["nothing", "old", "new"]
    victims = ["client", "worker", "scheduler"]
    rows = (
        [
            task,
            *(str(sum(seen[task, v, w] for w in views)) for v in victims),
            *(str(sum(seen[task, v, w] for v in victims)) for w in views),
        ]
        for task in TASKS
    )
    print_table(
        f"{N_KILLS} kills: of what, and what a reader saw. Every rerun was bit-identical",
        ["Task", *victims, *views],
        rows,
    )
