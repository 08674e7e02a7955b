"""Which component gets which number."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from bigmix.em.subsample import Sample
from bigmix.emissions.base import Emission
from bigmix.emissions.base.optional import sort_keys_of
from bigmix.kernels.memory import Floats, Integers
from bigmix.models import Mixture
from bigmix.schema import Feature


def feature_ranks(features: Sequence[Feature]) -> list[int]:
    """Variables count in alphabetical order."""
    return sorted(range(len(features)), key=lambda i: features[i].variable or "")


def fresh_order(emission: Emission, features: Sequence[Feature]) -> Integers:
    """By the mean of the first feature, then of the next."""
    means = sort_keys_of(emission)[:, feature_ranks(features)]
    # Differences of rounding, as in a constant feature, must not decide.
    middle = np.sort(means, axis=0)[(len(means) - 1) // 2]
    typical = np.sort(np.abs(means - middle), axis=0)[len(means) // 2]  # An outlier's component has no say in it.
    spans = np.where(typical > 0, np.minimum(np.ptp(means, axis=0), 100 * typical), np.ptp(means, axis=0))
    spans = np.maximum(spans, 1e-6 * np.abs(middle)) + 1e-300
    return np.lexsort(np.round((means - middle) / spans, 5).T[::-1])


def _shares(emission: Emission, sample: Sample) -> Floats:
    return sample.responsibilities(
        Mixture(np.full(emission.n_components, 1 / emission.n_components), emission.softened())
    )


def aligned_order(emission: Emission, sample: Sample, earlier: Emission, earlier_values: Floats) -> Integers:
    """Match components to those of an earlier emission that claim the same rows. Unmatched ones go last."""
    new, old = _shares(emission, sample), _shares(earlier, replace(sample, values=earlier_values))
    agreement = np.einsum("n,in,jn->ij", sample.weights, old, new)
    agreement /= np.sqrt(np.outer(agreement.sum(axis=1), agreement.sum(axis=0))) + 1e-300
    matched = scipy.optimize.linear_sum_assignment(agreement, maximize=True)[1]
    return np.concatenate([matched, np.setdiff1d(np.arange(emission.n_components), matched)])
