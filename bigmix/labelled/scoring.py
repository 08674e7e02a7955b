"""`score` and `log_likelihood`."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from bigmix.chunked.mixture import MixturePasses, mixture_scores
from bigmix.errors import BigmixError
from bigmix.labelled.containers import Data
from bigmix.labelled.observations import Observations, observe
from bigmix.models import Mixture, Model
from bigmix.models.encoding import model_hash
from bigmix.models.outputs import OUTPUTS, chosen_outputs
from bigmix.schema import Layout


def require_model(model: Any) -> None:
    if not isinstance(model, Model):
        hint = " Pass its .model." if hasattr(model, "model") else ""
        raise BigmixError(f"model must be a Mixture or an HMM, not a {type(model).__name__}.{hint}")


def _labelled(model: Model, observations: Observations, arrays: Mapping[str, da.Array]) -> xr.Dataset:
    coords = observations.coords.copy()
    for variable in coords.variables.values():
        variable.encoding = {}  # A source's packing or codecs would ruin a result.
    taken = {*arrays, model.class_dim}
    renames: dict[Hashable, str] = {
        name: f"input_{name}" for name in (*coords.variables, *observations.dims) if name in taken
    }
    coords = coords.rename({old: new for old, new in renames.items() if old in coords.variables or old in coords.dims})
    dims = tuple(renames.get(dim, dim) for dim in observations.dims)
    variables = {}
    for name, values in arrays.items():
        output = OUTPUTS[name]
        own_dims = (*dims, model.class_dim) if output.per == "class" else dims
        attrs = {"long_name": output.descriptions[model.kind]}
        variables[name] = xr.Variable(own_dims, values, attrs)
    results = xr.Dataset(variables, coords.coords, {"bigmix_model_hash": model_hash(model)})
    if model.class_dim in results.dims:
        results = results.assign_coords({model.class_dim: np.arange(model.n_components)})
    return results


def score(
    model: Mixture,
    data: Data,
    *,
    outputs: str | Iterable[str] | None = None,
    variables: str | Sequence[str] | None = None,
    feature_dim: str | None = None,
) -> xr.Dataset:
    """Score every observation, lazily.

    Parameters
    ----------
    outputs : the result variables; by default `log_density`, `responsibility` and `label`
    variables, feature_dim : the layout; a fitted model remembers its own

    Returns
    -------
    A Dataset of Dask arrays on the input's dimensions and coordinates.
    """
    require_model(model)
    names = chosen_outputs(model, outputs)
    observations = observe(data, Layout(feature_dim), variables, model)
    return _labelled(model, observations, mixture_scores(model, observations.source, names))


def log_likelihood(
    model: Mixture, data: Data, *, variables: str | Sequence[str] | None = None, feature_dim: str | None = None
) -> float:
    """The total log-likelihood, in one read. Missing observations are skipped; -inf is kept."""
    require_model(model)
    source = observe(data, Layout(feature_dim), variables, model).source
    with source.places.naming_faults():
        (totals,) = MixturePasses(source, model.n_components)([model], False)
    return float(totals["log_likelihood"])
