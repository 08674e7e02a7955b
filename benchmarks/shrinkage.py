"""False alarms of small groups' models, with and without a prior that shrinks them towards the pooled model."""

import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import xarray as xr

import bigmix as bm
from benchmarks.harness import print_table

N_GROUPS, N_FITTED, N_LATER = 1000, 20, 500
FITS = {"mixture": bm.fit_mixture, "hmm": bm.fit_hmm}


def simulated(kind: str, n_features: int) -> xr.DataArray:
    """Each group has its own share of the second class, and its own means and widths about the common ones."""
    rng = np.random.default_rng(0)
    n_rows = N_FITTED + N_LATER
    labels = (rng.random((N_GROUPS, n_rows)) < rng.beta(6, 14, (N_GROUPS, 1))).astype(int)
    if kind == "hmm":
        last_draws = np.where(rng.random(labels.shape) < 0.3, np.arange(n_rows), 0)
        labels = np.take_along_axis(labels, np.maximum.accumulate(last_draws, axis=1), 1)
    means = rng.normal([[0.0], [6.0]], 0.5, (N_GROUPS, 2, n_features))
    widths = rng.lognormal(0, 0.2, (N_GROUPS, 2, n_features))
    own = np.arange(N_GROUPS)[:, None], labels
    return xr.DataArray(rng.normal(means[own], widths[own]), dims=("group", "time", "feature"))


def _rows() -> Iterator[list[str]]:
    for kind, n_features in product(FITS, (1, 3)):
        data = simulated(kind, n_features)
        first = data[:, :N_FITTED]
        pooled = FITS[kind](first, 2).model
        rates = []
        for prior in None, "weak", bm.Prior(50, pooled):
            models = FITS[kind](first, 2, by="group", prior=prior).model
            p_values = bm.score(models, data[:, N_FITTED:], outputs="p_value").p_value
            rates.append(f"{float((p_values < 1e-5).mean()):.3%}")
        yield [f"{kind}, D={n_features}", *rates]


def run(folder: Path) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bm.BigmixWarning)
        header = ["Model", "`prior=None`", "Default", "`Prior(50, pooled)`"]
        print_table(f"Later rows with p < 1e-5, in {N_GROUPS:,} groups fitted on {N_FITTED} rows", header, _rows())
