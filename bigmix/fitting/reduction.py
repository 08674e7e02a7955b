"""Standardising and PCA: from the options and the data's moments to a `Projection`."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, groupby, pairwise
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from bigmix import limits
from bigmix.blocks.blocks import Blocks
from bigmix.blocks.moments import WIDE, Moments, moments
from bigmix.blocks.wide import scatter_times
from bigmix.em.eigenvectors import leading_eigenvectors
from bigmix.em.ppca import fit_factors
from bigmix.em.subsample import Reservoir
from bigmix.emissions.covariance.floor import require_squares
from bigmix.emissions.projected import Projection
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Floats
from bigmix.schema import Feature

# Below this share of the largest variance, an axis is rounding.
_NOISE = 1e-13
_ROWS_FOR_FACTORS = 3000


class _Variable(NamedTuple):
    name: str
    features: Sequence[Feature]
    standardize: bool
    pca: Any
    """A number of axes, a share of the variance, or None."""

    @property
    def size(self) -> int:
        return len(self.features)

    @property
    def is_wide(self) -> bool:
        return self.size > WIDE

    def require_valid(self) -> None:
        most = self.size if isinstance(self.pca, Integral) else 1
        if isinstance(self.pca, bool) or not (isinstance(self.pca, Real) and 0 < float(self.pca) <= most):
            raise BigmixError(
                f"pca of {self.name!r} must be from 1 to {self.size} components, "
                f"or a share of variance up to 1.0; not {self.pca!r}."
            )
        if self.is_wide and isinstance(self.pca, Integral):
            limits.AXIS_ENTRIES.require(self.size * int(self.pca))

    def scales(self, each: Moments) -> Floats:
        if empty := [self.features[i] for i in np.flatnonzero(each.weight == 0).tolist()]:
            raise BigmixError(f"There are no values of {listing(empty)}. Leave those features out.")
        require_squares(each.largest)
        widths = np.sqrt(each.scatter / each.weight)
        sizes = np.abs(each.mean)
        scales = np.where(widths > 1e-15 * sizes, widths, np.where(sizes == 0, 1.0, sizes))
        return scales if self.standardize else np.ones(self.size)

    def n_axes(self, spectrum: Floats) -> int:
        if isinstance(self.pca, Integral):
            return int(self.pca)
        enough = int(np.searchsorted(np.cumsum(spectrum), self.pca * spectrum.sum())) + 1
        return min(enough if self.pca < 1 else self.size, max(_rank(spectrum), 1))

    def principal(self, covariance: Floats) -> tuple[Floats, Floats]:
        spectrum, vectors = np.linalg.eigh(covariance)
        spectrum = np.maximum(spectrum[::-1], 0.0)
        return self._kept(spectrum, vectors[:, ::-1].T, self.n_axes(spectrum))

    def principal_by_products(self, blocks: Blocks, span: range, each: Moments) -> tuple[tuple[Floats, Floats], int]:
        """With the number of passes. There is no matrix, and a gap counts as its feature's mean."""
        scales = self.scales(each)
        weight = each.weight.max()
        total = (each.scatter / scales**2).sum() / weight

        def n_wanted(leading: Floats) -> int:
            if isinstance(self.pca, Integral):
                return int(self.pca)
            enough = int(np.searchsorted(np.cumsum(leading), min(self.pca, 1 - 1e-10) * total)) + 1
            return enough if enough <= len(leading) else 2 * len(leading) + 6

        def times(vectors: Floats) -> Floats:
            return scatter_times(blocks, span, each.mean, vectors / scales) / (scales * weight)

        leading, axes, n_passes = leading_eigenvectors(times, self.size, n_wanted)
        n = min(n_wanted(leading), len(leading))
        rest = np.full(self.size - n, max(total - leading[:n].sum(), 0.0) / max(self.size - n, 1))
        return self._kept(np.append(leading[:n], rest), axes, n), n_passes

    def _kept(self, spectrum: Floats, axes: Floats, n: int) -> tuple[Floats, Floats]:
        if n > _rank(spectrum):
            raise BigmixError(f"{self.name!r} varies in only {_rank(spectrum)} directions, so pca cannot keep {n}.")
        # The largest entry of each axis is positive, so that the same data gives the same signs.
        signs = np.sign(axes[np.arange(n), np.abs(axes[:n]).argmax(axis=1)])
        return axes[:n] * signs[:, None], np.append(spectrum[:n], spectrum[n:].mean() if n < self.size else 0.0)


def _rank(spectrum: Floats) -> int:
    return int((spectrum > _NOISE * spectrum[0]).sum())


class Reduction:
    """For each variable, what is to be done with it. Counts and categories are left as they are."""

    def __init__(self, features: Sequence[Feature], is_real: Sequence[bool], standardize: bool, pca: Any) -> None:
        runs = [list(run) for _, run in groupby(zip(features, is_real, strict=True), key=lambda pair: pair[0].variable)]
        suited = [run[0][0].variable for run in runs if run[0][1] and len(run) > 1]
        wanted = dict(pca) if isinstance(pca, Mapping) else dict.fromkeys(suited if pca is not None else (), pca)
        if (pca is not None and not wanted) or not wanted.keys() <= set(suited):
            raise BigmixError(
                f"pca applies to each real variable with a feature dimension, and here those are {listing(suited)}."
            )
        self._variables = [
            _Variable(
                first.variable or "The data",
                [first, *(feature for feature, _ in rest)],
                standardize and real,
                wanted.get(first.variable),
            )
            for (first, real), *rest in runs
        ]
        self._rotated = {i: each for i, each in enumerate(self._variables) if each.pca is not None}
        self._changed = {i: each for i, each in enumerate(self._variables) if each.standardize} | self._rotated
        for each in self._rotated.values():
            each.require_valid()
        limits.FEATURES.require(sum(each.size for each in self._variables if each.pca is None))

    @property
    def is_wide(self) -> bool:
        return any(each.is_wide for each in self._rotated.values())

    def __bool__(self) -> bool:
        return bool(self._changed)

    def projection(self, blocks: Blocks, draw: Callable[[int], Reservoir]) -> tuple[Projection, int]:
        """With the number of passes that it took. Gaps in a variable with `pca` take a sample and one more."""
        spans = [range(*ends) for ends in pairwise([0, *accumulate(variable.size for variable in self._variables)])]
        narrow = [i for i, variable in self._rotated.items() if not variable.is_wide]
        each, joint = moments(blocks, spans, dict.fromkeys(self._changed, "each"), dict.fromkeys(narrow, "complete"))
        scales = {i: variable.scales(each[i]) for i, variable in self._changed.items()}
        n_passes = 1
        if gappy := [i for i in joint if (each[i].weight > joint[i].weight * (1 + 1e-12)).any()]:
            reservoir = draw(_ROWS_FOR_FACTORS)
            sample = reservoir.sample(_ROWS_FOR_FACTORS)
            parts = np.hsplit(sample.values, [*accumulate(variable.size for variable in self._variables)])
            factors = {
                i: fit_factors(parts[i], sample.weights, each[i].mean, scales[i], self._rotated[i].n_axes)
                for i in gappy
            }
            joint = joint | moments(blocks, spans, factors)[0]
            n_passes = 2 + reservoir.n_passes
        principal = {
            i: self._rotated[i].principal(found.scatter / found.weight / np.outer(scales[i], scales[i]))
            for i, found in joint.items()
        }
        for i in self._rotated.keys() - narrow:
            principal[i], more = self._rotated[i].principal_by_products(blocks, spans[i], each[i])
            principal = dict(sorted(principal.items()))
            n_passes = n_passes + more
        means = {i: found.mean for i, found in (each | joint).items()}
        sizes = [v.size for v in self._variables]
        return Projection(
            np.concatenate([means.get(i, np.zeros(size)) for i, size in enumerate(sizes)]),
            np.concatenate([scales.get(i, np.ones(size)) for i, size in enumerate(sizes)]),
            np.concatenate([axes.ravel() for axes, _ in principal.values()] or [np.zeros(1)]),
            np.concatenate([variances for _, variances in principal.values()] or [np.zeros(1)]),
            [(size, len(principal[i][0]) if i in principal else 0) for i, size in enumerate(sizes)],
        ), n_passes
