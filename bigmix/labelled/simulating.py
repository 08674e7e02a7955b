"""`sample`."""

from collections.abc import Mapping
from itertools import groupby

import dask.array as da
import numpy as np
import xarray as xr

from bigmix.chunked.plan import block_bytes, edges_of, split
from bigmix.chunked.simulation import simulate
from bigmix.emissions.contract import Vocabulary
from bigmix.errors import BigmixError
from bigmix.fitting.em import require_number
from bigmix.labelled.containers import DEFAULT_FEATURE_DIM
from bigmix.labelled.scoring import require_model
from bigmix.labelled.timeline import DEFAULT_TIME
from bigmix.models import Model


def _decoded(codes: da.Array, vocabulary: Vocabulary) -> da.Array:
    if vocabulary is None:
        return codes
    categories = np.array(vocabulary, object if any(isinstance(label, str) for label in vocabulary) else None)
    return codes.astype(np.intp).map_blocks(categories.take, meta=np.empty((0,) * codes.ndim, categories.dtype))


def _as_variables(model: Model, dims: list[str], values: da.Array) -> xr.Dataset:
    feature_dim = (model.schema and model.schema.layout.feature_dim) or DEFAULT_FEATURE_DIM
    data = xr.Dataset()
    for name, group in groupby(enumerate(model.features), key=lambda pair: pair[1].variable):
        columns, features = zip(*group, strict=True)
        first = features[0]
        attrs = {} if first.units is None else {"units": first.units}
        own = [_decoded(values[..., column], model.emission.vocabularies[column]) for column in columns]
        if first.index is None:
            data[name or "value"] = dims, own[0], attrs
        else:
            is_plain = all(model.emission.vocabularies[column] is None for column in columns)
            together = values[..., columns[0] : columns[-1] + 1] if is_plain else da.stack(own, axis=-1)
            data[name or "value"] = [*dims, feature_dim], together, attrs
            if first.label is not None:
                data.coords[feature_dim] = [feature.label for feature in features]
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
    grid = tuple(
        edges_of(c) for c in da.core.normalize_chunks(tuple(chunks.get(d, -1) for d in shape), tuple(shape.values()))
    )
    rows = max(1, block_bytes() // (16 * model.emission.n_features + 8))
    values, labels = simulate(model, split(grid, rows, [i for i, dim in enumerate(shape) if dim not in chunks]), seed)
    data = _as_variables(model, list(shape), values)
    data.coords["true_label"] = list(shape), labels, {"long_name": f"{model.class_dim} that was drawn"}
    return data.transpose(*dims, ...)
