"""Matching stored scores with their model, and with the input that they were made from."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import xarray as xr

from bigmix.data.observations import Observations
from bigmix.data.results.labelling import name_in
from bigmix.data.tabular.table import ROW
from bigmix.errors import BigmixError
from bigmix.models import Model
from bigmix.models.serialise import model_hash
from bigmix.plot.maps import axis_named
from bigmix.plot.scores import layout_of

_SEQUENCE_OUTPUTS = {"sequence_log_likelihood", "path_log_probability"}


def require_made_by(model: Model, scores: xr.Dataset) -> None:
    """Refuse scores of another model, or data that is no result."""
    if "bigmix_model_hash" not in scores.attrs:
        raise BigmixError("The scores are not a result of bigmix score. Give the data as the input instead.")
    if scores.attrs["bigmix_model_hash"] != model_hash(model):
        raise BigmixError("The scores were made by another model. Give that model, or score again with this one.")


def with_scored_layout(layout: dict[str, Any], scores: xr.Dataset) -> dict[str, Any]:
    """Fill in the layout keywords that are not given from those with which the scores were made."""
    scored_layout = layout_of(scores)
    missing = [key for key in ("feature_dim", "time", "sequence") if layout.get(key) is None]
    return layout | {key: scored_layout.get(key) for key in missing}


def _along_the_input(scores: xr.Dataset, data: xr.Dataset, observations: Observations) -> xr.Dataset:
    """Rename a stored table's rows to the input's one dimension, with its labels if the table has that column."""
    if len(observations.dims) > 1 or ROW not in scores.dims or ROW in observations.dims:
        return scores
    (dim,) = observations.dims
    column = name_in(scores.variables, dim)
    if column not in scores.variables:
        return scores.rename_dims({ROW: column})
    scores = scores.assign_coords({column: (ROW, scores[column].values)}).swap_dims({ROW: column})

    # A table has the dates of another calendar as text.
    labels = data.indexes.get(dim)
    if labels is not None and labels.dtype == object and list(map(str, labels)) == list(scores[column].values):
        return scores.assign_coords({column: data[dim].values})
    return scores


def _differing_dim(scores: xr.Dataset, data: xr.Dataset, observations: Observations) -> Hashable | None:
    """Find a dimension along which the scores are not those of the input."""
    if set(scores.data_vars) <= _SEQUENCE_OUTPUTS:
        return None
    for dim in observations.dims:
        scored_dim = name_in(scores.dims, dim)
        if scores.sizes.get(scored_dim) != data.sizes[dim]:
            return dim
        both_have_labels = scored_dim in scores.indexes and dim in data.indexes
        if both_have_labels and not scores.indexes[scored_dim].equals(data.indexes[dim]):
            return dim
    return None


def _with_map_coordinates(scores: xr.Dataset, data: xr.Dataset, observations: Observations) -> xr.Dataset:
    """Add the input's longitudes and latitudes, which scoring keeps only if they are coordinates."""
    shared_dims = {dim for dim in observations.dims if dim in scores.dims}
    candidates = {
        name: array
        for name, array in data.items()
        if array.ndim == 1 and array.dims[0] in shared_dims and name not in scores.variables
    }
    names = [axis_named(candidates, "X"), axis_named(candidates, "Y")]
    return scores.assign_coords({name: candidates[name].variable for name in names if name is not None})


class MatchedScores(NamedTuple):
    scores: xr.Dataset
    observations: Observations | None = None
    """The input, if it lines up with the scores, observation by observation."""


def matched(scores: xr.Dataset, data: xr.Dataset, observations: Observations, is_growing: bool) -> MatchedScores:
    """Line the scores up with the input where that is possible, and refuse an input that was not the one scored."""
    is_table = len(observations.dims) == 1
    if is_growing and is_table:  # Appended rows need not be in the input's order.
        return MatchedScores(scores)
    if not is_growing:
        scores = _along_the_input(scores, data, observations)

    dim = _differing_dim(scores, data, observations)
    if dim is None:
        return MatchedScores(_with_map_coordinates(scores, data, observations), observations)

    is_array_stored_as_table = ROW in scores.dims and not is_table
    if is_growing or is_array_stored_as_table:
        return MatchedScores(scores)
    raise BigmixError(f"The input and the scores differ along {dim!r}. Give the input that was scored.")
