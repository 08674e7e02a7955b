"""The way in and out: bytes fetched, growth with a table's columns, a wide sort, and the time beside another checkout.

`BIGMIX_BASELINE` names the folder of that checkout. Without it, the last table is left out.
"""

import io
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

import bigmix as bm
from benchmarks.harness import best_times, overlapping_mixture, print_table, sticky_hmm, store_sample, threads
from bigmix.cli.main import app
from bigmix.data.tabular import partitions
from bigmix.storage.location import Location
from tests.rigs import bytes_sent, s3_server

FEATURES = ["a", "b", "c", "d"]
LAYOUT = "--variables a,b,c,d --sequence id --time time"
WIDTHS = (100, 1000, 10_000)
GROUP = 500_000
REPOSITORY = Path(__file__).parents[1]


def _command(line: str) -> None:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        app(line.split(), standalone_mode=False)


def _long_table(file: Path, n_rows: int, unused: int = 0) -> None:
    """Sequences of 1,000 rows, in order. No two rows have one time, so that the times take room too."""
    rng = np.random.default_rng(0)
    names = [*FEATURES, *(f"unused{i}" for i in range(unused))]
    schema = pa.schema({"id": pa.int64(), "time": pa.timestamp("us"), **dict.fromkeys(names, pa.float64())})
    with pq.ParquetWriter(file, schema, use_dictionary=["id"]) as writer:
        for start in range(0, n_rows, GROUP):
            rows = np.arange(start, min(start + GROUP, n_rows))
            columns = [rows // 1000, rows * 10**6, *rng.normal(size=(len(names), len(rows)))]
            writer.write_table(pa.table(columns, schema=schema))


def _bytes_in_use(file: Path) -> int:
    metadata = pq.read_metadata(file)
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    return sum(group.column(i).total_compressed_size for group in groups for i in range(2 + len(FEATURES)))


def _fetch_rows(folder: Path) -> Iterator[list[str]]:
    file = folder / "in.parquet"
    with s3_server() as bucket:
        for n_rows in (500_000, 4_000_000):
            _long_table(file, n_rows, unused=4)
            Location.of(f"{bucket}/in.parquet").write(file.read_bytes())
            for model in (overlapping_mixture(4, 4), sticky_hmm(4, 4)):
                bm.save(model, folder / "model.nc")
                bytes_sent(f"{bucket}/in.parquet")
                _command(f"score {folder}/model.nc {bucket}/in.parquet -o {folder}/out.parquet --overwrite {LAYOUT}")
                fetched = bytes_sent(f"{bucket}/in.parquet")
                in_use = _bytes_in_use(file)
                yield [f"{n_rows:,}", model.kind, f"{in_use / 1e6:.0f} MB", f"{fetched / in_use:.2f}"]
    shutil.rmtree(folder / "out.parquet")


def _scoring_of(width: int, n_rows: int, in_parquet: bool, folder: Path) -> Callable[[], object]:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n_rows, width))).add_prefix("c")
    model = bm.fit_mixture(table[:20], 1, covariance_type="diag").model
    if not in_parquet:
        unnamed = bm.Mixture(model.weights, model.emission)
        return lambda: [bm.score(each, table).compute() for each in (model, unnamed)]
    table.to_parquet(folder / f"{width}.parquet", use_dictionary=False)
    bm.save(model, folder / f"{width}.nc")

    def score() -> None:
        _command(f"score {folder}/{width}.nc {folder}/{width}.parquet -o {folder}/wide.zarr")
        shutil.rmtree(folder / "wide.zarr")

    return score


def _width_rows(folder: Path) -> Iterator[list[str]]:
    for name, in_parquet, most_cells in (
        ("DataFrame, by a fitted and a hand-built model", False, 0),
        ("Parquet", True, 10**9),
        ("Parquet, lazily", True, 0),
    ):
        # A table's size chooses how it is read, which must be the same at each width.
        with threads(1), mock.patch.object(partitions, "CELLS_IN_MEMORY", most_cells):
            seconds = best_times(*(_scoring_of(width, 500, in_parquet, folder) for width in WIDTHS))
        growth = seconds[2] / seconds[1]
        yield [name, *(f"{each:.2f} s" for each in seconds), f"{growth:.1f}"]


def _sort_row(folder: Path) -> list[str]:
    """Each row's features are its time, so a score beside another row would show."""
    n_rows, n_features, rows_per_group = 250_000, 1536, 5000
    order = np.random.default_rng(0).permutation(n_rows)
    names = [f"c{i}" for i in range(n_features)]
    schema = pa.schema({"id": pa.int64(), "time": pa.int64(), **dict.fromkeys(names, pa.float64())})
    with pq.ParquetWriter(folder / "wide.parquet", schema, use_dictionary=False, compression="none") as writer:
        for rows in np.split(order, n_rows // rows_per_group):
            writer.write_table(pa.table([rows // 1000, rows % 1000, *[rows % 1000 / 1000] * n_features], schema=schema))

    emission = bm.Gaussian(np.zeros((2, n_features)), [1.0, 1.0], "spherical")
    bm.save(bm.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], emission), folder / "model.nc")
    line = f"score {folder}/model.nc {folder}/wide.parquet -o {folder}/sorted.parquet --sequence id --time time"
    options = {"memory_limit": "1GiB", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        workers = set(client.nthreads())
        start = time.perf_counter()
        _command(f"{line} --scheduler {cluster.scheduler_address}")
        seconds = time.perf_counter() - start
        assert set(client.nthreads()) == workers, "a worker restarted"

    found = pd.read_parquet(folder / "sorted.parquet")
    assert (found.id * 1000 + found.time == order).all()
    assert np.allclose(found.log_density, -n_features / 2 * (np.log(2 * np.pi) + (found.time / 1000) ** 2))
    (folder / "wide.parquet").unlink()
    return [f"{n_rows:,} x {n_features:,}", f"{8 * n_rows * n_features / 1e9:.1f} GB", f"{seconds:.0f} s"]


def _run_in(checkout: Path, line: str, output: Path) -> None:
    """The whole command, from the start of Python. Neither side pays for the other's unwritten pages."""
    arguments = [sys.executable, "-m", "bigmix", *line.split(), "-o", str(output)]
    subprocess.run(
        arguments, cwd=checkout, env={**os.environ, "PYTHONPATH": str(checkout)}, check=True, capture_output=True
    )


def _timed(run: Callable[[], None], output: Path) -> float:
    os.sync()
    start = time.perf_counter()
    run()
    seconds = time.perf_counter() - start
    shutil.rmtree(output)
    return seconds


def _baseline_rows(folder: Path, baseline: Path) -> Iterator[list[str]]:
    store_sample(sticky_hmm(4, 4), {"time": 2000, "cell": 20_000}, {"time": 1000, "cell": 1000}, folder / "in.zarr")
    _long_table(folder / "in.parquet", 30_000_000)
    for suffix, layout in (("zarr", ""), ("parquet", LAYOUT)):
        for model in (overlapping_mixture(4, 4), sticky_hmm(4, 4)):
            bm.save(model, folder / "model.nc")
            line = f"score {folder}/model.nc {folder}/in.{suffix} {layout}"
            output = folder / f"out.{suffix}"
            runs = [partial(_run_in, checkout, line, output) for checkout in (REPOSITORY, baseline)]
            own, other = np.min([[_timed(run, output) for run in runs] for _ in range(5)], axis=0)
            yield [suffix, model.kind, f"{own:.1f} s", f"{other:.1f} s", f"{own / other:.2f}"]


def run(folder: Path) -> None:
    parts = os.environ.get("BIGMIX_READING_PARTS", "fetch,width,sort,baseline").split(",")
    if "fetch" in parts:
        header = ["Rows", "Model", "Bytes in use", "Fetched, over those"]
        print_table("Scoring six of ten columns of Parquet on S3", header, _fetch_rows(folder))
    if "width" in parts:
        header = ["Input", *(f"{width:,} columns" for width in WIDTHS), "Last over second"]
        print_table("Scoring a wide table of 500 rows", header, _width_rows(folder))
    if "sort" in parts:
        header = ["Rows x features", "Size", "Time"]
        print_table("Scoring an unsorted table on two workers of 1 GiB", header, [_sort_row(folder)])
    if "baseline" in parts and os.environ.get("BIGMIX_BASELINE"):
        header = ["From and to", "Model", "This checkout", "The baseline", "Ratio"]
        rows = _baseline_rows(folder, Path(os.environ["BIGMIX_BASELINE"]))
        print_table("`bigmix score` on two threads, beside another checkout", header, rows)
