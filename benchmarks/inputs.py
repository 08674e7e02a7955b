"""The cost of gaps and of many features, and sorting a table that is larger than the memory it may use."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

import bigmix as bm
from benchmarks.harness import best_times, overlapping_mixture, peak_mebibytes, print_table, threads

N_ROWS, N_SEQUENCES, BATCH = 100_000_000, 10_000, 1_000_000
GAP_CASES = [*(("full", d, k) for d in (4, 8, 10) for k in (2, 8, 32)), ("diag", 8, 8)]


def _gap_rows() -> Iterator[list[str]]:
    for covariance_type, d, k in GAP_CASES:
        model = overlapping_mixture(k, d, covariance_type)
        x = bm.sample(model, 400_000)["value"].values
        gappy = np.where(np.random.default_rng(0).random(x.shape) < 0.1, np.nan, x)
        with threads(1):
            whole, holed = best_times(
                *(lambda each=each, model=model: bm.refine(model, each, max_iter=5, tol=0) for each in (x, gappy))
            )
        yield [f"{covariance_type}, D={d}, K={k}", f"{whole:.3f} s", f"{holed:.3f} s", f"{holed / whole:.1f}"]


def _ingest_row(folder: Path) -> list[str]:
    schema = pa.schema([("id", pa.int64()), ("time", pa.int64()), ("x", pa.float64())])
    with pq.ParquetWriter(folder / "in.parquet", schema, compression="lz4", use_dictionary=False) as out:
        for start in range(0, N_ROWS, BATCH):
            rows = np.arange(start, start + BATCH) * 61_803_399 % N_ROWS  # Every row once, far from its neighbours.
            out.write_batch(pa.record_batch([*divmod(rows, N_ROWS // N_SEQUENCES), rows / 7], schema))
    arguments = ["ingest", f"{folder}/in.parquet", "-o", f"{folder}/out.zarr", "--sequence", "id", "--time", "time"]
    start = time.perf_counter()
    peak = peak_mebibytes(f"from bigmix.cli.main import app; app({arguments}, standalone_mode=False)")
    seconds, x = time.perf_counter() - start, xr.open_zarr(folder / "out.zarr").x.data
    assert len(x) == N_ROWS
    assert (x[1:] > x[:-1]).all().compute()
    return [f"{N_ROWS:,}", f"{seconds:.0f} s", f"{peak:.0f} MiB"]


def _growth_rows() -> Iterator[list[str]]:
    rng = np.random.default_rng(0)

    def scoring(n_columns: int) -> Callable[[], object]:
        table = pd.DataFrame(rng.normal(size=(20, n_columns))).add_prefix("c")
        model = bm.fit_mixture(table, 1, covariance_type="diag").model
        return lambda: bm.score(model, table).compute()

    def fitting(n_categories: int) -> Callable[[], object]:
        x = rng.integers(0, n_categories, 200_000)
        return lambda: bm.fit_mixture(x, 3, family="categorical")

    works = {"score 20 rows of 800 columns": (scoring, 800), "fit 200,000 rows of 6,000 categories": (fitting, 6000)}
    for name, (work, size) in works.items():
        with threads(1):
            small, large = best_times(work(size), work(10 * size))
        yield [name, f"{small:.2f} s", f"{large:.2f} s", f"{large / small:.1f}"]


def run(folder: Path) -> None:
    print_table("EM with a tenth of the values missing", ["Model", "Complete", "With gaps", "Ratio"], _gap_rows())
    print_table("Growth with the features", ["Work", "Time", "With ten times as many", "Ratio"], _growth_rows())
    print_table("`bigmix ingest` of a shuffled Parquet table", ["Rows", "Time", "Peak memory"], [_ingest_row(folder)])
