"""The work of `mixtures`, `hmms`, `fits`, `groups` and `latency`, beside the checkout that `BIGMIX_BASELINE` names.

Each checkout has a process of its own, and they take turns. `BIGMIX_ROWS` is a regular expression that picks rows.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import xarray as xr

import bigmix as bm
from benchmarks import fits, groups, hmms, mixtures
from benchmarks.harness import left_to_right, overlapping_mixture, print_table, sticky_hmm, store_sample, threads

Call = Callable[[], object]
SetUp = Callable[[], Call]

REPOSITORY = Path(__file__).parent.parent
N_GROUPS = 2000
N_STORED_CELLS = 20_000
_LEAST_ROUNDS = 3
_LEAST_SECONDS = float(os.environ.get("BIGMIX_ROW_SECONDS", 2))
_BURST_SECONDS = 0.05
# The baseline has benchmarks of its own, so its folder leaves the path once its bigmix is imported.
_SERVER = """
import sys
sys.path.insert(0, sys.argv[1])
import bigmix
sys.path[0] = sys.argv[2]
from benchmarks.regressions import serve
serve()
"""


def _em(covariance_type: str, d: int, k: int, n_rows: int) -> Call:
    model = overlapping_mixture(k, d, covariance_type)
    x = bm.sample(model, n_rows)["value"].values
    return partial(bm.refine, model, x, max_iter=mixtures.STEPS, tol=0, reg_covar=1e-6)


def _zarr_to_zarr() -> Call:
    model = overlapping_mixture(8, 8)
    path = store_sample(model, {"row": 8_000_000}, {"row": 1_000_000}, Path("rows.zarr"))

    def score() -> None:
        shutil.rmtree("scores.zarr", ignore_errors=True)
        with threads(2):
            bm.write(bm.score(model, xr.open_zarr(path)), "scores.zarr")

    return score


def _python(*arguments: str) -> Call:
    folders = [str(Path(bm.__file__).parent.parent), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
    return partial(subprocess.run, [sys.executable, *arguments], env=environment, check=True, capture_output=True)


def _small_command() -> Call:
    model = overlapping_mixture(3, 2)
    bm.save(model, "model.nc")
    store_sample(model, {"row": 1000}, {}, Path("small.zarr"))
    command = _python("-m", "bigmix", "score", "model.nc", "small.zarr", "-o", "small-scores.zarr")

    def score() -> None:
        shutil.rmtree("small-scores.zarr", ignore_errors=True)
        command()

    return score


def _plain_hmm(work: str, d: int, k: int, n_sequences: int, length: int) -> Call:
    model = sticky_hmm(k, d)
    x = bm.sample(model, {"sequence": n_sequences, "time": length})["value"].values
    if work == "Baum-Welch":
        return partial(bm.refine, model, x, max_iter=hmms.STEPS, tol=0)
    if work == "likelihood":
        return partial(bm.log_likelihood, model, x)
    return lambda: bm.score(model, x, outputs="label").label.values


def _hard_hmm(case: str, d: int, k: int, n_sequences: int) -> Call:
    model = sticky_hmm(k, d)
    rng = np.random.default_rng(0)
    x = bm.sample(model, {"sequence": 4 * n_sequences, "time": hmms.LENGTH})["value"].values
    baum_welch = partial(bm.refine, max_iter=hmms.STEPS, tol=0)
    if case == "ragged":
        ids = np.sort(rng.zipf(1.2, x.size // d) % len(x))
        table = xr.Dataset({"x": (("row", "feature"), x.reshape(-1, d)), "id": ("row", ids)})
        return partial(baum_welch, model, table, sequence="id")
    if case == "a tenth missing":
        return partial(baum_welch, model, np.where(rng.random((*x.shape[:2], 1)) < 0.1, np.nan, x))
    if case == "left to right":
        return partial(baum_welch, left_to_right(model), x)
    grid = xr.Dataset({"x": (("time", "cell", "feature"), x.transpose(1, 0, 2))})
    grid.chunk(time=hmms.LENGTH // 10).to_zarr("cut.zarr", mode="w")

    def across_blocks() -> None:
        with dask.config.set({"bigmix.block-size": x.nbytes // 4}):
            baum_welch(model, xr.open_zarr("cut.zarr"))

    return across_blocks


def _whole_fit(problem: fits.Problem, n_init: int | None) -> Call:
    return partial(problem.ours, problem.data(), n_init)


def _group_fit(kind: str, d: int, k: int) -> Call:
    return partial(groups.FITS[kind], groups.simulated(kind, N_GROUPS, d, k), k, by="cell")


def _group_scores(kind: str) -> Call:
    cells = groups.simulated(kind, N_GROUPS, 1, 2)
    model = groups.FITS[kind](cells, 2, by="cell").model
    return lambda: bm.score(model, cells).compute()


def _cells_on_workers(work: str, kind: str) -> Call:
    """The commands that `groups` gives a million cells, on fewer."""
    cells = groups.simulated(kind, N_STORED_CELLS, 1, 2, n_rows=365).astype(np.float32).squeeze("feature")
    cells.T.chunk(time=1).to_dataset(name="x").to_zarr("cells.zarr", mode="w")
    lines = {
        "fit": f"fit {kind} cells.zarr -k 2 --by cell -o fit.nc",
        "score": "score cell-models.nc cells.zarr -o cell-scores.zarr",
    }
    if work == "score":
        bm.save(groups.FITS[kind](cells.rename("x"), 2, by="cell").model, "cell-models.nc")
    command = _python("-m", "bigmix", *lines[work].split(), "--workers", "2", "--memory-limit", "1GiB")

    def afresh() -> None:
        Path("fit.nc").unlink(missing_ok=True)
        shutil.rmtree("cell-scores.zarr", ignore_errors=True)
        command()

    return afresh


def _one_row() -> Call:
    model = overlapping_mixture(8, 4)
    return partial(model.predict_proba, bm.sample(model, 1)["value"].values)


def _hundred_steps() -> Call:
    model = sticky_hmm(4, 4)
    return partial(model.predict, bm.sample(model, 100)["value"].values)


def _filter_update() -> Call:
    live = bm.Filter(sticky_hmm(4, 4))
    night = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 4)), columns=list("abcd")).assign(id=range(1000))
    days = iter(pd.date_range("2030", periods=50_000))
    return lambda: live.update(night.assign(time=next(days)), sequence="id", time="time", step="1D")


def _set_ups() -> dict[str, SetUp]:
    rows: dict[str, SetUp] = {}
    for covariance_type, d, k, n_rows in mixtures.WORKLOADS:
        rows[f"mixtures: EM, {covariance_type}, D={d}, K={k}"] = partial(_em, covariance_type, d, k, n_rows)
    rows["mixtures: Zarr to Zarr"] = _zarr_to_zarr
    rows["mixtures: bigmix score of 1,000 rows"] = _small_command

    shapes = [*((*workload, hmms.LENGTH) for workload in hmms.WORKLOADS), (4, 4, 1, 3_000_000)]
    for d, k, n_sequences, length in shapes:
        for work in ("Baum-Welch", "likelihood", "Viterbi"):
            title = f"hmms: {work}, D={d}, K={k}, {n_sequences:,} x {length:,}"
            rows[title] = partial(_plain_hmm, work, d, k, n_sequences, length)
    for d, k, n_sequences in hmms.WORKLOADS:
        for case in ("ragged", "a tenth missing", "left to right", "chunked along time"):
            rows[f"hmms: {case}, D={d}, K={k}"] = partial(_hard_hmm, case, d, k, n_sequences)

    for problem in fits.PROBLEMS:
        title = f"fits: {problem.kind} {problem.n:,} x {problem.d}, K={problem.k}, {problem.distance:g} apart"
        rows[title] = partial(_whole_fit, problem, None)
        rows[f"{title}, one start"] = partial(_whole_fit, problem, 1)

    for kind, d, k in groups.CASES:
        rows[f"groups: fit {N_GROUPS:,}, {kind}, D={d}, K={k}"] = partial(_group_fit, kind, d, k)
    for kind in groups.FITS:
        rows[f"groups: score {N_GROUPS:,}, {kind}"] = partial(_group_scores, kind)
    rows[f"groups: bigmix fit of {N_STORED_CELLS:,} cells, mixture"] = partial(_cells_on_workers, "fit", "mixture")
    rows[f"groups: bigmix score of {N_STORED_CELLS:,} cells, hmm"] = partial(_cells_on_workers, "score", "hmm")

    rows["latency: one row's predict_proba"] = _one_row
    rows["latency: predict of 100 steps"] = _hundred_steps
    rows["latency: Filter.update of 1,000 ids"] = _filter_update
    rows["latency: import bigmix"] = partial(_python, "-c", "import bigmix")
    rows["latency: bigmix --help"] = partial(_python, "-m", "bigmix", "--help")
    return rows


def _best_of_a_burst(call: Call) -> float:
    times: list[float] = []
    while sum(times) < _BURST_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def serve() -> None:
    """Answer each row's title on standard input with a time."""
    set_ups = _set_ups()
    calls: dict[str, Call] = {}
    with threads(1):
        for line in sys.stdin:
            title = line.strip()
            if title not in calls:
                calls = {title: set_ups[title]()}
            print(_best_of_a_burst(calls[title]), flush=True)


def _start(checkout: Path, folder: Path) -> subprocess.Popen[str]:
    command = [sys.executable, "-c", _SERVER, str(checkout), str(REPOSITORY)]
    own_folder = tempfile.mkdtemp(dir=folder)
    return subprocess.Popen(command, cwd=own_folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _time_in(server: subprocess.Popen[str], title: str) -> float:
    print(title, file=server.stdin, flush=True)
    return float(server.stdout.readline())


def _rows(current: subprocess.Popen[str], baseline: subprocess.Popen[str]) -> Iterator[list[str]]:
    for title in filter(re.compile(os.environ.get("BIGMIX_ROWS", "")).search, _set_ups()):
        rounds = [[_time_in(current, title), _time_in(baseline, title)]]
        end = time.perf_counter() + _LEAST_SECONDS  # The first round sets up, and may compile.
        while len(rounds) < _LEAST_ROUNDS or time.perf_counter() < end:
            rounds.append([_time_in(current, title), _time_in(baseline, title)])
        now, before = np.min(rounds, axis=0)
        yield [title, f"{now * 1000:.4g} ms", f"{before * 1000:.4g} ms", f"{now / before:.2f}"]


def run(folder: Path) -> None:
    checkout = os.environ.get("BIGMIX_BASELINE")
    if not checkout:
        return
    with _start(REPOSITORY, folder) as current, _start(Path(checkout).absolute(), folder) as baseline:
        print_table("Beside the baseline", ["Work", "Now", "Baseline", "Ratio"], _rows(current, baseline))
