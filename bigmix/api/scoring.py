"""Scores as the content of a stored result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from bigmix.api.score import names_in, score_observations
from bigmix.data.observations import Observations
from bigmix.data.results.labelling import real_type, with_dtype
from bigmix.errors import BigmixError, listing
from bigmix.models import Model
from bigmix.posterior.hmm.forward import require_method
from bigmix.posterior.outputs import LogDensity, Request, causal_outputs, output_names, requested_outputs
from bigmix.storage.results.format import Format
from bigmix.storage.results.plan import SUMMARISED, WEIGHTS, Content


def outputs_to_store(kind: str, outputs: str | Iterable[str] | None, stored_as: Format, along_time: bool) -> Request:
    """The checked meaning of `outputs` for a stored result, which may grow `along_time` of an HMM."""
    request = causal_outputs(outputs) if along_time else requested_outputs(kind, outputs)
    of_sequences = [output.name for output in request if output.per == "sequence"]
    if not stored_as.is_table or not of_sequences:
        return request
    if outputs is not None:
        raise BigmixError(
            f"{stored_as.name} has a row for each observation, and so no place for {listing(of_sequences)}. Write to "
            '.zarr or .nc, or use bm.to_table(results, per="sequence").'
        )
    return Request(output for output in request if output.per != "sequence")


def _weights_like(log_density: xr.Variable, observations: Observations) -> xr.Variable:
    """The observations' weights, in the order and the chunks of their scores."""
    values = da.asarray(observations.source.weights)[..., 0]
    timeline = observations.timeline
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
    def of(
        cls,
        model: Model,
        outputs: str | Iterable[str] | None,
        method: str,
        keep: str | Iterable[str] | None,
        dtype: DTypeLike,
        unseen: str,
    ) -> Self:
        require_method(method)
        names = None if outputs is None else output_names(outputs)
        return cls(model, names, method, names_in(keep), real_type(dtype), unseen)

    def scores(self, observations: Observations, request: Request, filters: da.Array | None = None) -> xr.Dataset:
        """The outputs, and the log-density that every result's summary needs. Sequences go on from the `filters`."""
        return score_observations(self.model, observations, request.including(LogDensity()), self.method, filters)

    def content(self, observations: Observations, request: Request, scores: xr.Dataset) -> Content:
        """Split `scores` into the outputs in `request`, which are stored, and what only the summary reads."""
        summarised = {}
        if SUMMARISED not in request.names:
            summarised[SUMMARISED] = scores.variables[SUMMARISED]
        if observations.source.weights is not None:
            summarised[WEIGHTS] = _weights_like(scores.variables[SUMMARISED], observations)

        results = scores.drop_vars([name for name in scores.data_vars if name not in request.names])
        wanted = [name for name in (*request.names, *self.keep) if name in scores.variables]
        used_dims = {dim for name in wanted for dim in scores.variables[name].dims}
        results = results.drop_dims([dim for dim in results.dims if dim not in used_dims])
        return Content(with_dtype(results, self.dtype), xr.Dataset(summarised))
