"""Scoring an input into a result: whole, or only what the input has gained."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import xarray as xr

from bigmix.api.scoring import Scoring, outputs_to_store
from bigmix.data.observe import observe
from bigmix.data.results.labelling import attributes_of
from bigmix.errors import RejectedError
from bigmix.jobs import spec
from bigmix.models import Model
from bigmix.storage.results.stored_result import difference
from bigmix.storage.results.summary import Summary
from bigmix.storage.results.target import Target
from bigmix.storage.results.writer import Writer
from bigmix.streaming.append import plan_append, stored_sizes


def require_quality(options: spec.ScoreOptions, summary: Summary) -> None:
    """Reject a batch that has too many missing rows, or too low a mean log-density, for the job's limits."""
    n_missing = summary.get("n_missing", 0)
    n_rows = summary.get("n_observations", 0) + n_missing
    share = n_missing / max(n_rows, 1)
    if options.max_missing_share is not None and share > options.max_missing_share:
        raise RejectedError(
            f"The batch was not published: a share of {share:.4g} is missing, "
            f"and max_missing_share is {options.max_missing_share:g}."
        )

    mean = summary["log_likelihood"] / summary["total_weight"] if summary.get("total_weight") else math.nan
    if options.min_mean_log_density is not None and (math.isnan(mean) or mean < options.min_mean_log_density):
        raise RejectedError(
            f"The batch was not published: its mean log-density is {mean:.6g}, "
            f"and min_mean_log_density is {options.min_mean_log_density:g}."
        )


class ScoreStep:
    """The checked plan for one result. Making it writes nothing.

    `whole` has the observations of the whole input, and `request` the outputs to store. `appending` is the plan of an
    append, or None if the job scores all of the input.
    """

    def __init__(self, model: Model, data: xr.Dataset, layout: Any, options: spec.ScoreSection) -> None:
        self._options = options
        self._target = Target.of(options.output, options.overwrite)
        scoring = Scoring.of(model, options.outputs, options.method, options.keep, options.dtype, options.unseen)

        self.appending = None
        if options.append_along:
            self.appending = plan_append(scoring, data, layout, self._target, options.append_along)

        if self.appending:
            self.whole = self.appending.whole
            self.attributes = attributes_of(model, self.whole)
            self.request = self.appending.request
        else:
            self.whole = observe(data, layout, model, scoring.keep, unseen=options.unseen)
            self.attributes = attributes_of(model, self.whole)
            self.request = outputs_to_store(model.kind, options.outputs, self._target.format, False)
            content = scoring.content(self.whole, self.request, scoring.scores(self.whole, self.request))
            self._plan = self._target.format.plan(content)
            self._sizes = dict(content.results.sizes)
            self._target.require_replaceable(self._plan.fingerprint, self._refusal)

    def _refusal(self, stored: Mapping[str, Any]) -> str:
        """Say why an earlier result, which has these attributes, is in the way."""
        opening = f"{self._target.location} already holds a result, made with"
        cause = difference(stored, self.attributes) if stored else None
        if cause:
            return f"{opening} {cause}. Use overwrite to replace it."
        return (
            f"{opening} other input or outputs. If the input has only grown, extend it with append_along. "
            "Otherwise use overwrite to replace it."
        )

    def run(self, writer: Writer) -> dict[str, Any]:
        """Write what the result lacks, and give its summary."""
        writer = replace(writer, approve=lambda summary: require_quality(self._options, summary))
        publication = self.appending.run(writer) if self.appending else writer.publish(self._plan)
        return {
            "log_likelihood": 0.0,
            **publication.summary,
            "appended": publication.batch,
            "variables": self.request.names,
            "sizes": stored_sizes(self._target) if self.appending else self._sizes,
            "model_hash": self.attributes["bigmix_model_hash"],
            "output": str(self._target.location),
            "status": "written" if publication.was_written else "already done",
        }
