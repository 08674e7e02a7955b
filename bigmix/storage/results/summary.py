"""The totals of a result: its log-likelihood, and its counts of rows."""

import json
import math
from collections.abc import Iterable

import numpy as np

from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array
from bigmix.storage.location import Document

Summary = dict[str, float]
"""Figures that add from block to block, by their names."""


def summary_of_block(log_density: Array, weights: Array | None) -> Summary:
    """Sum up the log-densities of a block, in which NaN marks a missing row."""
    log_density = log_density.astype(np.float64, copy=False)
    n_missing = int(np.isnan(log_density).sum())
    n_observations = log_density.size - n_missing
    log_likelihood = float(np.nansum(log_density) if n_missing else log_density.sum())
    n_impossible = 0 if math.isfinite(log_likelihood) else int(np.isneginf(log_density).sum())

    total_weight = float(n_observations)
    if weights is not None:
        is_counted = ~np.isnan(log_density) & (weights != 0)
        counted_weights = weights[is_counted]
        if not (np.isfinite(counted_weights) & (counted_weights > 0)).all():
            raise BigmixError("sample_weight must be finite and not negative wherever there is an observation.")
        log_likelihood = float((log_density[is_counted] * counted_weights).sum())
        total_weight = float(counted_weights.sum())

    return {
        "log_likelihood": log_likelihood,
        "total_weight": total_weight,
        "n_observations": n_observations,
        "n_missing": n_missing,
        "n_impossible": n_impossible,
    }


def added(summaries: Iterable[Summary]) -> Summary:
    total: Summary = {}
    for summary in summaries:
        for name, figure in summary.items():
            total[name] = total.get(name, 0) + figure
    return total


def summary_of(attributes: Document) -> Summary:
    """Read the summary from a stored result's attributes. JSON lacks infinity, so that is stored as text."""
    stored = json.loads(attributes.get("bigmix_summary", "{}"))
    return {name: float(figure) if isinstance(figure, str) else figure for name, figure in stored.items()}
