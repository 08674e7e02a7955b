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
    observed = summary.get("n_observations", 0)
    missing = summary.get("n_missing", 0)
    share = missing / max(observed + missing, 1)
    mean = summary["log_likelihood"] / summary["total_weight"] if summary.get("total_weight") else math.nan
    if options.max_missing_share is not None and share > options.max_missing_share:
        fault = f"a share of {share:.4g} is missing, and max_missing_share is {options.max_missing_share:g}"
    elif options.min_mean_log_density is not None and not mean >= options.min_mean_log_density:
        fault = f"its mean log-density is {mean:.6g}, and min_mean_log_density is {options.min_mean_log_density:g}"
    else:
        return
    raise RejectedError(f"The batch was not published: {fault}.")


class ScoreStep:
    """The checked plan for one result. Making it writes nothing."""

    def __init__(self, model: Model, data: xr.Dataset, layout: Any, options: spec.ScoreSection) -> None:
        self._options = options
        self._target = Target.of(options.output, options.overwrite)
        scoring = Scoring.of(model, options.outputs, options.method, options.keep, options.dtype, options.unseen)
        self.appending = None
        if options.append_along:
            self.appending = plan_append(scoring, data, layout, self._target, options.append_along)
        self.whole = (
            self.appending.whole
            if self.appending
            else observe(data, layout, model, scoring.keep, unseen=options.unseen)
        )
        self.attributes = attributes_of(model, self.whole)
        if self.appending:
            self.request = self.appending.request
        else:
            self.request = outputs_to_store(model.kind, options.outputs, self._target.format, False)
            content = scoring.content(self.whole, self.request, scoring.scores(self.whole, self.request))
            self._plan = self._target.format.plan(content)
            self._sizes = dict(content.results.sizes)
            self._target.require_replaceable(self._plan.fingerprint, self._refusal)

    def _refusal(self, stored: Mapping[str, Any]) -> str:
        cause = stored and difference(stored, self.attributes)
        advice = "Use" if cause else "If the input has only grown, extend it with append_along. Otherwise use"
        return (
            f"{self._target.location} already holds a result, made with {cause or 'other input or outputs'}. "
            f"{advice} overwrite to replace it."
        )

    def run(self, writer: Writer) -> dict[str, Any]:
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
