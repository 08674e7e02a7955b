"""Scores as the content of a stored result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import dask.array as da
import numpy as np
import xarray as xr

from bigmix.api.score import names_in, score_observations
from bigmix.data.observations import Observations
from bigmix.data.results import real_type, with_dtype
from bigmix.data.tables import is_per_sequence
from bigmix.errors import BigmixError, listing
from bigmix.models import Model
from bigmix.posterior.hmm.forward import require_method
from bigmix.posterior.outputs import FILTER_STATE, causal_outputs, chosen_outputs
from bigmix.storage.results.format import Format
from bigmix.storage.results.plan import SUMMARISED, WEIGHTS, Content


def output_names(kind: str, outputs: str | Iterable[str] | None, stored_as: Format, along_time: bool) -> list[str]:
    names = list(causal_outputs(outputs) if along_time else chosen_outputs(kind, outputs))
    if stored_as.is_table and (whole := [name for name in names if is_per_sequence(name)]):
        if outputs is not None:
            raise BigmixError(
                f"{stored_as.name} has a row for each observation, and so no place for {listing(whole)}. Write to "
                '.zarr or .nc, or use bm.to_table(results, per="sequence").'
            )
        return [name for name in names if name not in whole]
    return names


def _weights_like(log_density: xr.Variable, observations: Observations) -> xr.Variable:
    values, timeline = da.asarray(observations.source.weights)[..., 0], observations.timeline
    if timeline is not None:
        values = timeline.restored(values).transpose([timeline.dims.index(dim) for dim in observations.dims])
    return xr.Variable(log_density.dims, values.rechunk(log_density.chunks))


@dataclass(frozen=True)
class Scoring:
    """A model, with the checked options of `score`."""

    model: Model
    outputs: Sequence[str] | None
    method: str
    keep: Sequence[str]
    dtype: np.dtype
    unseen: str

    @classmethod
    def of(cls, model: Model, outputs: Any, method: str, keep: Any, dtype: Any, unseen: str) -> Self:
        require_method(method)
        return cls(
            model, None if outputs is None else names_in(outputs), method, names_in(keep), real_type(dtype), unseen
        )

    def content(
        self, observations: Observations, names: Sequence[str], has_state: bool = False, first: da.Array | None = None
    ) -> tuple[Content, Any]:
        """With the forward messages that leave the sequences, if it `has_state`; `first` are those that enter."""
        outputs = list(dict.fromkeys([*names, SUMMARISED, *[FILTER_STATE] * has_state]))
        scores = score_observations(self.model, observations, outputs, self.method, first)
        summarised = {} if SUMMARISED in names else {SUMMARISED: scores.variables[SUMMARISED]}
        if observations.source.weights is not None:
            summarised[WEIGHTS] = _weights_like(scores.variables[SUMMARISED], observations)
        results = scores.drop_vars([name for name in outputs if name not in names])
        used = {dim for name in names for dim in scores.variables[name].dims} | {
            dim for name in self.keep if name in scores.variables for dim in scores.variables[name].dims
        }
        results = results.drop_dims([dim for dim in results.dims if dim not in used])
        return Content(with_dtype(results, self.dtype), xr.Dataset(summarised)), scores.variables.get(FILTER_STATE)
