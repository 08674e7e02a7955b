"""Tables in and out, nightly appends, a live filter, and wide maps."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr
from distributed import Client, LocalCluster

import bigmix as bm
from benchmarks.harness import best_times, overlapping_mixture, peak_mebibytes, print_table, sticky_hmm, threads
from bigmix.cli.main import app

N_IDS, N_ROWS, GROUP = 1_000_000, 100_000_000, 1_000_000
FEATURES = ["a", "b", "c", "d"]
LAYOUT = {"variables": FEATURES, "sequence": "id", "time": "time"}


def _night(number: int, ids: np.ndarray) -> pd.DataFrame:
    rng = np.random.default_rng(number)
    table = pd.DataFrame(rng.normal(size=(len(ids), 4)), columns=FEATURES)
    return table.assign(id=rng.permutation(ids), time=np.datetime64("2024-01-01", "us") + np.timedelta64(number, "D"))


def _night_rows(folder: Path) -> Iterator[list[str]]:
    """Each night, nine in ten of the ids have a row."""
    model, numbers = sticky_hmm(4, 4), np.arange(N_IDS)
    for suffix, kind in (("zarr", "numbers"), ("parquet", "numbers"), ("parquet", "text")):
        ids = numbers if kind == "numbers" else np.char.add("c", numbers.astype(str))
        path = folder / f"out.{suffix}"
        seconds = {}
        for night in range(1, 31):
            table = _night(night, ids[np.random.default_rng(night).random(N_IDS) < 0.9])
            for trial in [folder / f"trial.{suffix}"] * 3 * (night in (2, 30)):
                shutil.copytree(path, trial)
                with threads(2):
                    (once,) = best_times(lambda t=table, p=trial: bm.append(model, t, p, step="1D", **LAYOUT), rounds=1)
                seconds[night] = min(seconds.get(night, np.inf), once)
                shutil.rmtree(trial)
            bm.append(model, table, path, step="1D", **LAYOUT)
        shutil.rmtree(path)
        yield [f"{suffix}, {kind}", f"{seconds[2]:.2f} s", f"{seconds[30]:.2f} s", f"{seconds[30] / seconds[2]:.2f}"]


def _large_table(file: Path) -> None:
    """Sequences of 1,000 rows, in order."""
    rng, rows = np.random.default_rng(0), np.arange(GROUP)
    tables = (
        pa.table(
            {"id": (start + rows) // 1000, "time": rows % 1000, **{name: rng.normal(size=GROUP) for name in FEATURES}}
        )
        for start in range(0, N_ROWS, GROUP)
    )
    with pq.ParquetWriter(file, (first := next(tables)).schema, use_dictionary=["id", "time"]) as out:
        out.write_table(first)
        for table in tables:
            out.write_table(table)


def _copy(source: Path, target: Path) -> None:
    """Reads the input's columns, and writes as many of each type as the scores have."""
    table = dd.read_parquet(source, split_row_groups=True)
    table.assign(log_density=table.a, label=table.time.astype("int32") % 4).to_parquet(target, write_index=False)


def _parquet_rows(folder: Path) -> Iterator[list[str]]:
    source, output = folder / "in.parquet", folder / "out.parquet"
    _large_table(source)
    options = {"memory_limit": "1GiB", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        line = f"score {folder}/model.nc {source} -o {output} --variables a,b,c,d --sequence id --time time --json"
        arguments, workers = [*line.split(), "--scheduler", cluster.scheduler_address], set(client.nthreads())
        for model in (overlapping_mixture(4, 4), sticky_hmm(4, 4)):
            bm.save(model, folder / "model.nc")
            best = [np.inf, np.inf]
            for side in (0, 1, 0, 1):
                start = time.perf_counter()
                _copy(source, output) if side else app(arguments, standalone_mode=False)
                best[side] = min(best[side], time.perf_counter() - start)
                shutil.rmtree(output)
            assert set(client.nthreads()) == workers, "a worker restarted"
            yield [model.kind, f"{best[0]:.1f} s", f"{best[1]:.1f} s", f"{best[0] / best[1]:.2f}"]
    source.unlink()


def _filter_rows() -> Iterator[list[str]]:
    model, numbers = sticky_hmm(4, 4), np.arange(1000)
    for kind, ids in (("numbers", numbers), ("text", np.char.add("c", numbers.astype(str)))):
        live, peer, nights = bm.Filter(model), bm.to_hmmlearn(model), iter([_night(i, ids) for i in range(20)])
        x = _night(0, ids)[FEATURES].to_numpy()
        with threads(1):
            own, other = best_times(
                lambda live=live, nights=nights: live.update(next(nights), step="1D", **LAYOUT),
                lambda peer=peer, x=x: peer.score(x, [1] * len(x)),
                rounds=20,
            )
        yield [kind, f"{own * 1000:.1f} ms", f"{other * 1000:.1f} ms", f"{own / other:.2f}"]


def _map_rows(folder: Path) -> Iterator[list[str]]:
    """Three regimes over noise, with three cells in ten on land."""
    rng, shape, which = np.random.default_rng(0), (400, 500), np.arange(5000) // 7 % 3
    patterns = np.where(rng.random(shape) < 0.3, np.nan, rng.normal(size=(6, *shape))).astype(np.float32)
    shares = np.hstack([np.eye(3)[which], rng.normal(size=(5000, 3)) * [0.3, 0.2, 0.1]]).astype(np.float32)
    noise = da.random.default_rng(0).standard_normal((5000, *shape), dtype=np.float32, chunks=(40, *shape))
    signal = da.map_blocks(
        np.tensordot, da.from_array(shares, (40, 6)), b=patterns, axes=1, new_axis=2, chunks=noise.chunks, meta=noise
    )
    with threads(2):
        xr.Dataset({"sst": (("time", "lat", "lon"), signal + noise)}).to_zarr(folder / "maps.zarr")
    code = f"""
fit = bm.fit_mixture(data := xr.open_zarr('{folder}/maps.zarr'), 3, feature_dim=['lat', 'lon'], pca=4)
bm.write(bm.score(fit.model, data), '{folder}/labels.zarr'), bm.save(fit, '{folder}/maps.nc')"""
    start, peak = time.perf_counter(), peak_mebibytes(code)
    seconds, label = time.perf_counter() - start, xr.open_zarr(folder / "labels.zarr").label.values
    assert (bm.load(folder / "maps.nc").parameters.means.isnull() == np.isnan(patterns[0])).all()
    yield [
        "5,000 x 200,000",
        f"{seconds:.0f} s",
        f"{peak:,.0f} MiB",
        f"{(label == label[[0, 7, 14]][which]).mean():.0%}",
    ]


def run(folder: Path) -> None:
    print_table(
        "`Filter.update` of one step for 1,000 ids", ["Ids", "bigmix", "hmmlearn's score", "Ratio"], _filter_rows()
    )
    print_table(
        f"Appending only new rows, of {N_IDS:,} ids",
        ["Output, ids", "Night 2", "Night 30", "Ratio"],
        _night_rows(folder),
    )
    header = ["Model", "bigmix score", "Dask's read and write", "Ratio"]
    print_table(f"{N_ROWS:,} rows from Parquet to Parquet, on two workers of 1 GiB", header, _parquet_rows(folder))
    print_table(
        "Fitting maps with pca=4, and scoring them",
        ["Days x cells", "Time", "Peak memory", "Regimes found"],
        _map_rows(folder),
    )
