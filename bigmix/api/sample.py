"""`sample`."""

import math
from collections.abc import Mapping

import dask.array as da
import xarray as xr

from bigmix import limits
from bigmix.chunked.plan import block_bytes, edges_of, split
from bigmix.chunked.simulation import simulate
from bigmix.errors import BigmixError
from bigmix.fitting.em import require_number
from bigmix.labelled.containers import DEFAULT_FEATURE_DIM
from bigmix.labelled.features import as_variables
from bigmix.labelled.time.timeline import DEFAULT_TIME
from bigmix.models import Model
from bigmix.models.base import require_model
from bigmix.models.maps import grid_of, on_grid
from bigmix.schema import Schema


def _as_dataset(model: Model, dims: list[str], values: da.Array) -> xr.Dataset:
    schema, features, data = model.schema or Schema(()), model.features, xr.Dataset()
    feature_dim = next(iter(schema.layout.feature_dims), DEFAULT_FEATURE_DIM)
    for name, variable in as_variables(
        values, dims, feature_dim, features, model.emission.vocabularies, range(len(features)), model.unit_factors()
    ).items():
        own = [feature for feature in features if feature.variable == name]
        coords = {} if own[0].label is None else {feature_dim: [feature.label for feature in own]}
        if schema.grid and own[0].index is not None:
            sizes, coords, places = grid_of(schema, own)
            variable = on_grid(variable, feature_dim, places, sizes)
        data[name or "value"] = variable.dims, variable.data, {} if own[0].units is None else {"units": own[0].units}
        data.coords.update(coords)
    return data


def sample(
    model: Model, size: int | Mapping[str, int], *, seed: int = 0, chunks: Mapping[str, int] | None = None
) -> xr.Dataset:
    """Simulate data from a model, lazily.

    Parameters
    ----------
    size : the number of observations, or the size of each dimension that indexes them; an HMM
        runs along `time`
    seed : with the same seed and chunks, the data is the same
    chunks : the chunk length along some dimensions; the others are chosen to suit

    Returns
    -------
    The model's variables, or one named `value`, with the coordinate `true_label`.
    """
    require_model(model)
    require_number("seed", seed, 0, whole=True)
    time = ((model.schema and model.schema.layout.time) or DEFAULT_TIME) if model.kind == "hmm" else None
    shape, chunks = dict(size) if isinstance(size, Mapping) else {time or "observation": size}, chunks or {}
    dims = list(shape)
    if time is not None:
        if time not in shape and DEFAULT_TIME not in shape:
            raise BigmixError(f"An HMM's size needs the dimension {time!r}, but it has {dims}.")
        time = time if time in shape else DEFAULT_TIME
        shape[time] = shape.pop(time)
    for dim, length in (*shape.items(), *chunks.items()):
        if dim not in shape:
            raise BigmixError(f"chunks names {dim!r}, which is not among the dimensions {list(shape)}.")
        require_number(f"The length of {dim!r}", length, 1, whole=True)
    rows = max(1, block_bytes() // (16 * model.emission.n_features + 8))
    free = math.prod(length for dim, length in shape.items() if dim not in chunks)
    limits.SAMPLE_CHUNKS.require(-(-free // rows) * math.prod(-(-shape[dim] // n) for dim, n in chunks.items()))
    grid = tuple(
        edges_of(c) for c in da.core.normalize_chunks(tuple(chunks.get(d, -1) for d in shape), tuple(shape.values()))
    )
    values, labels = simulate(model, split(grid, rows, [i for i, dim in enumerate(shape) if dim not in chunks]), seed)
    data = _as_dataset(model, list(shape), values)
    data.coords["true_label"] = list(shape), labels, {"long_name": f"{model.class_dim} that was drawn"}
    return data.transpose(*dims, ...)
