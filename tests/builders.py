"""Models, data and settings that many tests share."""

import re
from collections import Counter
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import xarray as xr
from zarr.storage import LocalStore, WrapperStore

import bigmix as bm

COVARIANCE_TYPES = ("full", "tied", "diag", "spherical")


def normals(*means, variance=1.0):
    """One feature, with these means."""
    return bm.Gaussian(np.array(means, float)[:, None], np.full(len(means), variance), "spherical")


def uniform_mixture(emission):
    return bm.Mixture(np.full(emission.n_components, 1 / emission.n_components), emission)


def random_gaussian(rng, k, d, covariance_type="full", spread=2.0):
    roots = np.eye(d) + rng.normal(size=(k, d, d)) / (2 * d)
    full = roots @ roots.swapaxes(1, 2)
    covariances = {
        "full": full,
        "tied": full[0],
        "diag": rng.uniform(0.5, 2, (k, d)),
        "spherical": rng.uniform(0.5, 2, k),
    }
    return bm.Gaussian(rng.normal(size=(k, d)) * spread, covariances[covariance_type], covariance_type)


def random_mixture(rng, k, d, covariance_type="full", spread=2.0):
    return bm.Mixture(rng.dirichlet(np.full(k, 5.0)), random_gaussian(rng, k, d, covariance_type, spread))


def draw(model, size, seed=0):
    return bm.sample(model, size, seed=seed)["value"].compute().drop_vars("true_label")


def random_chunks(rng, size):
    cuts = np.sort(rng.integers(0, size + 1, rng.integers(0, 4)))
    return tuple(int(n) for n in np.diff([0, *cuts, size]))


def blocks_of(size):
    """Small blocks, so that small data takes the paths of big data."""
    return dask.config.set({"bigmix.block-size": int(size)})


def parameters(model):
    return np.concatenate([array.values.ravel() for array in model.encode()[0].values()])


class CountingStore(WrapperStore):
    reads = Counter()  # noqa: RUF012

    async def get(self, key, *args, **kwargs):
        if "/c/" in key:
            self.reads[key] += 1
        return await super().get(key, *args, **kwargs)


def counted(dataset, path):
    """The dataset in a real store, and a counter of the reads of each chunk."""
    dataset.to_zarr(path)
    reopened = xr.open_zarr(CountingStore(LocalStore(path, read_only=True)))
    CountingStore.reads.clear()
    return reopened, CountingStore.reads


def with_zeros(rng, shape, share):
    """Random probabilities along the last axis, of which about `share` are zero."""
    values = rng.random(shape) * (rng.random(shape) >= share)
    np.put_along_axis(values, rng.integers(shape[-1], size=(*shape[:-1], 1)), 0.5, axis=-1)
    return values / values.sum(axis=-1, keepdims=True)


def random_hmm(rng, emission, zeros=0.0):
    k = emission.n_components
    return bm.HMM(with_zeros(rng, (k,), zeros), with_zeros(rng, (k, k), zeros), emission)


def sticky_hmm(emission, stay=0.9):
    k = emission.n_components
    return bm.HMM(np.full(k, 1 / k), np.where(np.eye(k), stay, (1 - stay) / (k - 1)), emission)


def series(values, chunk=None):
    data = xr.DataArray(np.asarray(values), dims="time")
    return data if chunk is None else data.chunk(time=chunk)


REPOSITORY = Path(__file__).parents[1]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)


THE_FIT = "fit mixture -k 1 --covariance-type diag -o m.nc"


def own_total(values):
    """The log-likelihood of each column's observed values under their own mean and variance."""
    values = np.asarray(values, float).reshape(len(values), -1)
    return -((~np.isnan(values)).sum(axis=0) * (np.log(2 * np.pi * np.nanvar(values, axis=0)) + 1)).sum() / 2


def two_states():
    return bm.HMM([0.6, 0.4], [[0.9, 0.1], [0.2, 0.8]], normals(0, 3))


def two_components():
    return bm.Mixture([0.6, 0.4], normals(0, 3))


def nightly_table(rng, n_nights, n_ids=12):
    """Ids that begin, pause and end, with up to three rows a night, in no order. `night` is not a feature."""
    night, who, hour = (each.ravel() for each in np.indices((n_nights, n_ids, 3)))
    begins, ends = np.sort(rng.integers(-n_nights // 2, 3 * n_nights // 2, (2, n_ids)), axis=0)
    is_there = ((begins[who] <= night) & (night <= ends[who]) & (rng.random(len(who)) < 0.6)) | (
        (who == 0) & (hour == 0)
    )
    x = np.where(rng.random(len(who)) < 0.05, np.nan, rng.normal(size=len(who)) + 3 * (rng.random(len(who)) < 0.4))
    when = np.datetime64("2024-01-01", "us") + (24 * night + 8 * hour).astype("m8[h]")
    table = pd.DataFrame({"id": [f"c{i}" for i in who], "time": when, "x": x, "night": night})
    return table[is_there].sample(frac=1, random_state=0).reset_index(drop=True)
