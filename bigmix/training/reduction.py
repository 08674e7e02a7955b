"""Standardising and PCA: from the options and the data's moments to a `Projection`."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from numbers import Integral, Real
from typing import Any

import numpy as np

from bigmix import limits
from bigmix.emissions.projected import Projection
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Floats
from bigmix.schema import Feature

# Below this share of the largest variance, an axis is rounding.
_NOISE = 1e-13


class Reduction:
    """For each variable, what is to be done with it. Counts and categories are left as they are."""

    def __init__(self, features: Sequence[Feature], is_real: Sequence[bool], standardize: bool, pca: Any) -> None:
        runs = [list(run) for _, run in groupby(zip(features, is_real, strict=True), key=lambda pair: pair[0].variable)]
        self._names, self._sizes = [run[0][0].variable for run in runs], [len(run) for run in runs]
        self._standardize = [standardize and run[0][1] for run in runs]
        suited = [name for name, run in zip(self._names, runs, strict=True) if run[0][1] and len(run) > 1]
        wanted = dict(pca) if isinstance(pca, Mapping) else dict.fromkeys(suited if pca is not None else (), pca)
        if (pca is not None and not wanted) or not wanted.keys() <= set(suited):
            raise BigmixError(
                f"pca applies to each real variable with a feature dimension, and here those are {listing(suited)}."
            )
        self._wanted = [wanted.get(name) for name in self._names]
        for name, size, count in zip(self._names, self._sizes, self._wanted, strict=True):
            is_count = isinstance(count, Integral) and not isinstance(count, bool) and 1 <= int(count) <= size
            if count is not None and not is_count and not (isinstance(count, Real) and 0 < float(count) < 1):
                raise BigmixError(
                    f"pca of {name or 'the data'!r} must be from 1 to {size} components, "
                    f"or a share of variance below 1; not {count!r}."
                )
            limits.COVARIANCE_ENTRIES.require(size**2 * (count is not None))

    @property
    def joint(self) -> list[bool | None]:
        """The argument of `moments`."""
        return [
            True if count else False if scale else None
            for count, scale in zip(self._wanted, self._standardize, strict=True)
        ]

    def projection(self, moments: Sequence[Any]) -> Projection:
        offsets, scales, blocks = [], [], []
        axes: list[Floats] = []
        variances: list[Floats] = []
        for name, size, count, scale, found in zip(
            self._names, self._sizes, self._wanted, self._standardize, moments, strict=True
        ):
            offsets.append(np.zeros(size) if found is None else found[1])
            scales.append(np.ones(size))
            n_axes = 0
            if found is not None:
                weight, mean, scatter = found
                if not weight.all():
                    need = (
                        "no observation with all of its features, which pca needs"
                        if count
                        else "a feature with no values"
                    )
                    raise BigmixError(
                        f"{name or 'The data'!r} has {need}. Leave out the features that are mostly missing."
                    )
                widths = np.sqrt((scatter.diagonal() if count else scatter) / weight)
                if scale:
                    scales[-1] = np.where(widths > 1e-15 * np.abs(mean), widths, np.where(mean == 0, 1.0, np.abs(mean)))
                if count:
                    own_axes, own_variances = _principal(
                        scatter / weight / np.outer(scales[-1], scales[-1]), count, name
                    )
                    axes, variances, n_axes = [*axes, own_axes.ravel()], [*variances, own_variances], len(own_axes)
            blocks.append((size, n_axes))
        return Projection(*(np.concatenate(each or [[0.0]]) for each in (offsets, scales, axes, variances)), blocks)  # type: ignore[call-arg, arg-type]


def _principal(covariance: Floats, count: float, name: str | None) -> tuple[Floats, Floats]:
    spectrum, vectors = np.linalg.eigh(covariance)
    spectrum, axes = np.maximum(spectrum[::-1], 0.0), vectors[:, ::-1].T
    rank = int((spectrum > _NOISE * spectrum[0]).sum())
    n = (
        int(count)
        if count >= 1
        else min(int(np.searchsorted(np.cumsum(spectrum), count * spectrum.sum())) + 1, max(rank, 1))
    )
    if n > rank:
        raise BigmixError(f"{name or 'The data'!r} varies in only {rank} directions, so pca cannot keep {n}.")
    # The largest entry of each axis is positive, so that the same data gives the same signs.
    signs = np.sign(axes[np.arange(n), np.abs(axes[:n]).argmax(axis=1)])
    return axes[:n] * signs[:, None], np.append(spectrum[:n], spectrum[n:].mean() if n < len(spectrum) else 0.0)
