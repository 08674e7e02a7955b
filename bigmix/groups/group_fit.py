"""`GroupFit`: what a fit with `by` returns."""

import html
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from bigmix.emissions.noise import n_clusters_of
from bigmix.groups.array import ModelArray
from bigmix.groups.outcome import REASONS, Outcome
from bigmix.kernels.memory import Array


class GroupFit:
    """A fitted model for each group, and how each fit went.

    Attributes
    ----------
    model : the `ModelArray`
    log_likelihood, converged, stop_reason, n_observations, n_parameters, n_components, aic, bic : DataArrays over the
        groups. A group whose `stop_reason` is "converged", "max_iter", "decreased" or "collapsed" was fitted. One that
        is "empty", "too_few", "constant", "infinite", "invalid" or "failed" has no model, unless `refine` kept its
        earlier one.
    n_outliers : a DataArray of the wild rows that each group's fit set aside
    warnings : at most one each about the groups that did not converge, the rows set aside, and twin classes
    """

    def __init__(self, model: ModelArray, outcome: Outcome) -> None:
        self.model = model
        self._outcome = outcome
        self._figures = outcome.figures

    def _labelled(self, name: str, values: Array) -> xr.DataArray:
        return self.model.index.labelled(values).rename(name)

    @cached_property
    def log_likelihood(self) -> xr.DataArray:
        return self._labelled("log_likelihood", self._figures.log_likelihood)

    @cached_property
    def n_observations(self) -> xr.DataArray:
        return self._labelled("n_observations", self._figures.n_observations)

    @cached_property
    def n_outliers(self) -> xr.DataArray:
        return self._labelled("n_outliers", self._figures.n_outliers)

    @cached_property
    def n_parameters(self) -> xr.DataArray:
        return self._labelled("n_parameters", self._figures.n_parameters)

    @cached_property
    def aic(self) -> xr.DataArray:
        return self._labelled("aic", self._figures.aic)

    @cached_property
    def bic(self) -> xr.DataArray:
        return self._labelled("bic", self._figures.bic)

    @cached_property
    def converged(self) -> xr.DataArray:
        return self._labelled("converged", self._figures.stopped_for("converged"))

    @cached_property
    def stop_reason(self) -> xr.DataArray:
        return self._labelled("stop_reason", np.array(list(REASONS))[self._figures.codes])

    @cached_property
    def n_components(self) -> xr.DataArray:
        """The size of each group's model, without any noise; or 0 if it has none."""
        sizes = np.zeros(self.model.index.size, np.int64)
        for batch in self.model.batches:
            sizes[batch.numbers] = n_clusters_of(batch.representative.emission)
        return self._labelled("n_components", sizes)

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        index = self.model.index
        outcome = self._outcome
        texts = [outcome.troubles(index), outcome.outliers_in_words(index), outcome.twins_in_words(index)]
        return tuple(filter(None, texts))

    def summary(self) -> dict[str, Any]:
        """The figures of all groups together, as plain values."""
        figures = self._figures
        counts = np.bincount(figures.codes, minlength=len(REASONS)).tolist()
        return {
            "log_likelihood": float(np.nansum(figures.log_likelihood)),
            "n_observations": int(figures.n_observations[figures.is_fitted].sum()),
            "n_outliers": int(figures.n_outliers.sum()),
            "n_groups": len(figures.codes),
            "stop_reasons": {reason: count for reason, count in zip(REASONS, counts, strict=True) if count},
            "warnings": list(self.warnings),
        }

    def stored_figures(self) -> dict[str, xr.Variable]:
        """Give the arrays that a model file keeps beside the parameters. The stop reasons are CF flags."""
        figures = (self.log_likelihood, self.n_observations, self.n_outliers, self.aic, self.bic)
        stored = {str(figure.name): figure.variable.astype(float) for figure in figures}
        flags = {"flag_values": np.arange(len(REASONS), dtype=np.int32), "flag_meanings": " ".join(REASONS)}
        codes = self._labelled("stop_reason", self._figures.codes.astype(np.int32))
        stored["stop_reason"] = codes.assign_attrs(flags).variable
        return stored

    def __repr__(self) -> str:
        summary = self.summary()
        counts = ", ".join(f"{count:,} {reason}" for reason, count in summary["stop_reasons"].items())
        heading = f"Fit: log-likelihood {summary['log_likelihood']:,.2f} on {summary['n_observations']:,} observations"
        return f"{heading}; {counts}\n{self.model!r}"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"
