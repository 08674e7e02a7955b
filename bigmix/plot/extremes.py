"""Thinning a long series so that its peaks stay, chunk by chunk."""

import dask
import numpy as np
import xarray as xr

from bigmix.kernels.memory import Array, Integers

_N_OUTSTANDING = 100
"""So many of the highest values are kept wherever they lie, and as many of the lowest."""


def telling_rows(values: Array, positions: Integers, step: int) -> Integers:
    """Choose the first, the lowest and the highest in each run of `step` positions, and the most extreme of all.

    `positions` rise, and may have holes. So the choices from several chunks can be joined and chosen from again.
    """
    chosen = [np.flatnonzero(positions % step == 0)]
    rows = np.flatnonzero(np.isfinite(values)) if values.dtype.kind in "biuf" else np.empty(0, np.intp)
    if len(rows):
        heights = values[rows].astype(np.float64)
        starts = np.flatnonzero(np.diff(positions[rows] // step, prepend=-1))
        lengths = np.diff(starts, append=len(rows))
        for signed in (heights, -heights):
            peaks = np.flatnonzero(signed == np.repeat(np.maximum.reduceat(signed, starts), lengths))
            first_peaks = peaks[np.searchsorted(peaks, starts)]
            chosen += [rows[first_peaks], rows[_highest(signed)]]
    return np.unique(np.concatenate(chosen))


def _highest(values: Array) -> Integers:
    """Find the few values that exceed all the others. Ties with the others are left out."""
    if len(values) <= _N_OUTSTANDING:
        return np.arange(len(values))
    bound = np.partition(values, -_N_OUTSTANDING - 1)[-_N_OUTSTANDING - 1]
    return np.flatnonzero(values > bound)


def _thinned_chunk(arrays: dict[str, Array], start: int, step: int) -> dict[str, Array]:
    positions = start + np.arange(len(arrays["line"]))
    rows = telling_rows(arrays["line"], positions, step)
    return {"position": positions[rows]} | {name: values[rows] for name, values in arrays.items()}


def _thinned_chunks(steps: xr.Dataset, step: int) -> list[dict[str, Array]]:
    if not any(array.chunks for array in steps.values()):
        return [_thinned_chunk({str(name): array.values for name, array in steps.items()}, 0, step)]

    lengths = steps.unify_chunks().chunksizes["step"]
    chunked = steps.chunk(dict.fromkeys(steps.dims, -1) | {"step": lengths})
    # The graphs stay unfused, so that the outputs of one chunk share its scoring.
    blocks = {str(name): array.data.to_delayed(optimize_graph=False).ravel() for name, array in chunked.items()}
    tasks = []
    for i, start in enumerate(np.cumsum([0, *lengths[:-1]]).tolist()):
        arrays = {name: of_variable[i] for name, of_variable in blocks.items()}
        tasks.append(dask.delayed(_thinned_chunk)(arrays, start, step))
    return list(dask.compute(*tasks))


def thinned_steps(steps: xr.Dataset, step: int) -> xr.Dataset:
    """Compute the telling rows of the variable `line`, with the other variables and their `position`.

    The first dimension of every variable is `step`.
    """
    chunks = _thinned_chunks(steps, step)
    joined = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    rows = telling_rows(joined["line"], joined["position"], step)
    variables = {name: (array.dims, joined[str(name)][rows], array.attrs) for name, array in steps.items()}
    return xr.Dataset(variables).assign(position=("step", joined["position"][rows]))
