"""Cutting data and scores down to what a picture can show, before anything is computed."""

import json
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from bigmix.blocks.source import Source
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array, Floats
from bigmix.plot.canvas import literal, with_units

SAMPLE_SIZE = 4000
_MOST_CHUNKS = 32
_POSTERIORS = ("responsibility", "log_responsibility", "filtered")


def _some_rows(columns: Sequence[Array], size: int, seed: int) -> Floats:
    """Complete rows, drawn evenly: a chunk that is mostly land gives few."""
    n = columns[0].size
    rows = np.unravel_index(np.random.default_rng(seed).choice(n, min(n, size), replace=False), columns[0].shape)
    values = np.column_stack([np.asarray(column[rows], np.float64) for column in columns])
    return values[np.isfinite(values).all(axis=1)]


def sample_of(source: Source, features: Sequence[int]) -> Floats:
    """At most SAMPLE_SIZE observations of some numeric features, from a bounded number of chunks."""
    if not source.n_rows:
        return np.empty((0, len(features)))
    places = [(array, i) for array in source.arrays for i in range(array.shape[-1])]
    columns = [array[..., i] if array.ndim > 1 else array[i : i + 1] for array, i in (places[f] for f in features)]
    lazy = next((column for column in columns if isinstance(column, da.Array)), None)
    if lazy is None:
        return _some_rows(columns, SAMPLE_SIZE, 0)
    chosen = np.random.default_rng(0).choice(lazy.npartitions, min(lazy.npartitions, _MOST_CHUNKS), replace=False)
    cells = list(zip(*np.unravel_index(chosen, lazy.numblocks), strict=True))
    sizes = [math.prod(lengths[i] for lengths, i in zip(lazy.chunks, cell, strict=True)) for cell in cells]
    # Unfused, so that features of one chunk share its read.
    grids = [da.asarray(column).rechunk(lazy.chunks).to_delayed(optimize_graph=False) for column in columns]
    tasks = [
        dask.delayed(_some_rows)([grid[cell] for grid in grids], SAMPLE_SIZE * size // max(sum(sizes), 1), seed)
        for seed, (cell, size) in enumerate(zip(cells, sizes, strict=True))
    ]
    return np.concatenate(dask.compute(*tasks))


def class_dim(scores: xr.Dataset) -> str:
    if "component" in scores.dims or "state" in scores.dims:
        return "component" if "component" in scores.dims else "state"
    is_chain = "Viterbi" in scores["label"].attrs.get("long_name", "")
    return "state" if is_chain else "component"


def has_classes(scores: xr.Dataset) -> bool:
    return any(name in scores.data_vars for name in ("label", *_POSTERIORS))


def classes_of(scores: xr.Dataset) -> xr.Dataset:
    """Lazy `label` and, if the scores allow, `posterior`. Without labels, the most probable class stands in."""
    if not isinstance(scores, xr.Dataset) or not has_classes(scores):
        raise BigmixError(f"scores must be a Dataset from bm.score, with one of {listing(['label', *_POSTERIORS])}.")
    name = next((name for name in _POSTERIORS if name in scores.data_vars), None)
    if name is None:
        return scores[["label"]]
    dim = class_dim(scores)
    stored = scores[name].transpose(..., dim)
    posterior: Any = np.exp(stored) if name.startswith("log") else stored
    if "label" in scores.data_vars:
        label = scores["label"]
    else:
        label = posterior.fillna(0).argmax(dim).where(posterior.notnull().any(dim), -1)
    return posterior.assign_attrs(source=name).to_dataset(name="posterior").assign(label=label.variable)


def layout_of(scores: xr.Dataset) -> dict[str, Any]:
    """The layout keywords with which the scores were made."""
    return json.loads(scores.attrs.get("bigmix_layout", "{}"))


def positions_of(array: xr.DataArray, at: Mapping[str, Any], free: Sequence[Hashable]) -> dict[Hashable, int]:
    """From coordinates (the nearest, for floats) to positions, along some of the `free` dimensions."""
    positions: dict[Hashable, int] = {}
    for dim, value in at.items():
        if dim not in free:
            raise BigmixError(f"at names {dim!r}, but the dimensions to choose along are {listing(free)}.")
        line = xr.DataArray(np.arange(array.sizes[dim]), {dim: array[dim].variable}, dim)
        try:
            found = line.sel({dim: value}, method="nearest" if line[dim].dtype.kind == "f" else None)
            positions[dim] = int(found.values.flat[0])
        except (KeyError, IndexError, TypeError, ValueError):
            raise BigmixError(f"There is no {dim}={value!r}. Give one value of that coordinate.") from None
    return positions


def stride(length: int, most: int) -> int:
    return max(1, -(-length // most))


def coordinate_text(value: Any) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def place_text(array: xr.DataArray, positions: Mapping[Hashable, int]) -> list[str]:
    return [literal(f"{dim} = {coordinate_text(array[dim][i].values[()])}") for dim, i in positions.items()]


def axis_of(coordinate: xr.DataArray | None, dim: Hashable, positions: Array) -> tuple[Array, str]:
    """Values to draw along a dimension, and their name. Positions stand in for text, or for values out of order."""
    if coordinate is None:
        return positions, f"{literal(dim)} (index)"
    values = coordinate.values
    if values.dtype.kind in "iufM" and ((values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all()):
        return values, with_units(coordinate.name, coordinate.attrs.get("units"))
    return positions, f"{literal(coordinate.name)} (index)"
