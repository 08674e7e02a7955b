"""Peak memory on two threads, as the data grows tenfold."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import bigmix as bm
from benchmarks.harness import overlapping_mixture, peak_mebibytes, print_table, sticky_hmm, store_sample

FIT = "bm.refine(model, data, max_iter=1, tol=0)"
WRITE = "bm.write(bm.score(model, data), output)"


def _rows(
    folder: Path,
    title: str,
    model: bm.Mixture | bm.HMM,
    sizes: list[dict[str, int]],
    chunks: dict[str, int],
    calls: dict[str, str],
) -> Iterator[list[str]]:
    bm.save(model, folder / "model.nc")
    peaks: dict[str, list[str]] = {name: [] for name in calls}
    for size in sizes:
        path, output = store_sample(model, size, chunks, folder / "in.zarr"), folder / "out.zarr"
        setting = f"model, data = bm.load({str(folder / 'model.nc')!r}), xr.open_zarr({str(path)!r})"
        for name, call in calls.items():
            peaks[name].append(f"{peak_mebibytes(f'{setting}; output = {str(output)!r}; {call}'):.0f} MiB")
            shutil.rmtree(output, ignore_errors=True)
    return ([f"{title}: {name}", *peak] for name, peak in peaks.items())


def _all_rows(folder: Path) -> Iterator[list[str]]:
    yield from _rows(
        folder,
        "mixture, D=8, K=8, 8M and 80M rows",
        overlapping_mixture(8, 8),
        [{"row": 8_000_000}, {"row": 80_000_000}],
        {"row": 1_000_000},
        {"fit": "bm.fit_mixture(data, 8, max_iter=1)", "score and write": WRITE},
    )
    yield from _rows(
        folder,
        "mixture, D=1, K=200, one chunk of 0.8M and 8M rows",
        overlapping_mixture(200, 1),
        [{"row": 800_000}, {"row": 8_000_000}],
        {"row": 8_000_000},
        {"score and write": WRITE},
    )
    for title, cells, times in (("one sequence", 1, 4_000_000), ("a grid", 10_000, 400), ("daily maps", 100_000, 1)):
        yield from _rows(
            folder,
            f"HMM, D=2, K=4, 10M and 100M steps, {title} in time chunks of {times:,}",
            sticky_hmm(4, 2),
            [{"time": steps // cells, "cell": cells} for steps in (10_000_000, 100_000_000)],
            {"time": times, "cell": cells},
            {"fit": "bm.fit_hmm(data, 4, max_iter=1)", "score and write": WRITE},
        )


def run(folder: Path) -> None:
    print_table("Peak memory (two threads, chunks of 32 MB)", ["Work", "Small", "Tenfold"], _all_rows(folder))
