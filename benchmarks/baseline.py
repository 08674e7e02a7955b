"""Against another version of bigmix, whose checkout `BIGMIX_BASELINE` names. Each run is a process of its own."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import print_table

_SET_UP = """
import time; launch = time.perf_counter()
import dask, numpy as np, bigmix as bm
from threadpoolctl import threadpool_limits
fit, refine, rng = bm.fit_mixture, bm.refine, np.random.default_rng(0)
threadpool_limits(1), dask.config.set(scheduler="threads", num_workers=1)
"""
_FIRST_FIT = """
x = rng.normal(size=(2000, 4)) + np.arange(2000)[:, None] % 3 * 4
start = time.perf_counter()
fit(x, 3)
print(time.perf_counter() - start, time.perf_counter() - launch)
"""
_EM = """
import timeit
model = bm.Mixture(np.full(8, 1 / 8), bm.Gaussian(rng.normal(size=(8, 4)), np.tile(np.eye(4), (8, 1, 1))))
x = bm.sample(model, 400_000)["value"].values
print(min(timeit.repeat(lambda: refine(model, x, max_iter=5, tol=0, reg_covar=1e-6), number=1, repeat=10)))
"""


def _seconds(program: str, checkout: Path, is_cold: bool) -> list[float]:
    with tempfile.TemporaryDirectory() as cache:
        settings = {"PYTHONPATH": str(checkout)} | ({"NUMBA_CACHE_DIR": cache} if is_cold else {})
        command = [sys.executable, "-c", _SET_UP + program]
        output = subprocess.check_output(command, cwd=cache, env=os.environ | settings, text=True)
    return [float(word) for word in output.split()]


def _rows(checkouts: list[Path]) -> Iterator[list[str]]:
    for program, is_cold, titles in (
        (_FIRST_FIT, True, ["a first fit of 2,000 x 4, K=3, with an empty kernel cache", "the same, with the imports"]),
        (_EM, False, ["five EM steps, D=4, K=8, 400,000 rows"]),
    ):
        rounds = [[_seconds(program, checkout, is_cold) for checkout in checkouts] for _ in range(4)]
        for i, title in enumerate(titles):
            own, other = (min(each[side][i] for each in rounds) for side in range(2))
            yield [title, f"{own:.3g} s", f"{other:.3g} s", f"{own / other:.2f}"]


def run(folder: Path) -> None:
    if baseline := os.environ.get("BIGMIX_BASELINE"):
        checkouts = [Path(__file__).parent.parent, Path(baseline).absolute()]
        print_table("Against the baseline, on one core", ["Work", "Now", "Baseline", "Ratio"], _rows(checkouts))
