"""Classes whose probabilities move with covariates, by multinomial logits.

A mixture has one logit, and an HMM one for each state that a move leaves. A logit has no sufficient statistics, but its
gradient and its information are sums, so the M-step is one Newton step.
"""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from bigmix import limits
from bigmix.constraints import Contrasts, kept_positive, require
from bigmix.emissions.base import Finding, Rules, Statistics
from bigmix.emissions.covariates import OF_CLASSES
from bigmix.emissions.effects import Effects, design_of
from bigmix.emissions.side_columns import Extras, SideColumn
from bigmix.emissions.support.newton import inverse_roots, newton_step, tempered, unpacked
from bigmix.errors import BigmixError
from bigmix.kernels.effects import add_logit_sums, logit_probabilities, n_products, strips
from bigmix.kernels.memory import Floats, Integers, padded
from bigmix.kernels.simd import TILE_STEP
from bigmix.models.latent import LatentProcess
from bigmix.parameters import log_of, ratio

# A logit separates where some direction keeps less than this share of the information that it has with no slopes.
_SEPARATED = 1e-3


class Logits(LatentProcess):
    """To be mixed into the process that has no covariates."""

    _at_centre: ClassVar[str]
    """The name of the probabilities."""
    _slopes_name: ClassVar[str]
    effects: Effects

    def _set_effects(self, effects: Effects) -> None:
        if not isinstance(effects, Effects):
            raise BigmixError(f"effects must be an Effects, not a {type(effects).__name__}.")
        probabilities, slopes = getattr(self, self._at_centre), effects.slopes
        effects._require_shape(f"the {self._at_centre}", probabilities.shape)
        limits.LOGIT_ENTRIES.require(probabilities.size * len(probabilities) * (1 + slopes.shape[-1]) ** 2)
        fault = "must be zero, since the others are measured against it"
        require((slopes == 0) | ~Contrasts().is_given(slopes), "slopes", slopes, ["rows"], fault)
        self.effects, self._probabilities = effects, np.atleast_2d(probabilities)
        self._slopes = slopes.reshape(*self._probabilities.shape, -1)

    def replace(self, **changes: Any) -> Self:
        if self._slopes_name in changes:
            changes["effects"] = self.effects.replace(slopes=changes.pop(self._slopes_name))
        return super().replace(**changes)

    def _reweighted(self, shifts: Floats) -> Floats:
        """The probabilities, once their logits have moved."""
        logs = self._intercepts + shifts.reshape(self._intercepts.shape)
        shares = np.exp(logs - logs.max(axis=1, keepdims=True))
        shares = kept_positive(shares / shares.sum(axis=1, keepdims=True), self._probabilities > 0)
        return shares.reshape(self.effects.slopes.shape[:-1])

    def _about(self, centre: Floats) -> Self:
        effects, shifts = self.effects._about(centre)
        return self.replace(effects=effects, **{self._at_centre: self._reweighted(shifts)})

    def softened(self) -> Self:
        """No step makes a probability zero, and to raise a tiny one would shift a steep logit."""
        return self

    def _vector_scales(self) -> Mapping[str, Floats]:
        return {self._slopes_name: 1 / self.effects.deviations + np.abs(self.effects.slopes) / 2}

    @cached_property
    def _intercepts(self) -> Floats:
        return log_of(self._probabilities)

    @property
    def side_columns(self) -> tuple[SideColumn, ...]:
        return self.effects.side_columns(OF_CLASSES)

    def design(self, extras: Extras, rows: Integers) -> Floats:
        return design_of(self.effects, OF_CLASSES, extras, rows)

    def fill(self, design: Floats, probabilities: Floats, logs: Floats) -> None:
        """A row for each outcome of each logit."""
        logit_probabilities(design, self._intercepts, self._slopes.reshape(len(logs), -1), probabilities, logs)

    def given(self, extras: Extras, count: int) -> Floats:
        """The probabilities, with one more axis for the first `count` columns of the covariates."""
        design = self.design(extras, np.arange(count))[:, :count]
        design = np.ascontiguousarray(np.pad(design, [(0, 0), (0, -count % TILE_STEP)]))
        self.fill(design, *(tables := np.empty((2, self._probabilities.size, design.shape[1]))))
        return tables[0, :, :count].reshape(*self.effects.slopes.shape[:-1], count)

    def empty_statistics(self) -> Statistics:
        n, k, p = self._slopes.shape
        return super().empty_statistics() | {
            "outcomes": np.zeros((n, k)),
            "gradient": np.zeros((n * padded(k, 4), padded(p + 1, 4))),
            "pairs": np.zeros((n * padded(1 + k * (k - 1) // 2, 4), n_products(p))),
        }

    def add_outcomes(self, design: Floats, probabilities: Floats, outcomes: Floats, totals: Statistics) -> None:
        (n, _, p), sums = self._slopes.shape, [totals[name] for name in ("outcomes", "gradient", "pairs")]
        add_logit_sums(design, probabilities, outcomes, *sums, *strips(p, (len(sums[1]) + len(sums[2])) // n))

    def _gradient(self, totals: Statistics) -> Floats:
        """(logits, outcomes, 1 + covariates)"""
        n, k, p = self._slopes.shape
        return totals["gradient"].reshape(n, padded(k, 4), -1)[:, :k, : p + 1].copy()

    def _derivatives(self, totals: Statistics, pseudo_count: float) -> tuple[Floats, Floats, Floats]:
        """The gradient, the information and the design's moments, as `newton_step` takes them."""
        (n, k, p), shares, gradient = self._slopes.shape, self._probabilities, self._gradient(totals)
        sums, (first, second) = unpacked(totals["pairs"].reshape(n, -1, n_products(p)), p), np.triu_indices(k, 1)
        pairs, added = np.zeros((n, k, k, p + 1, p + 1)), pseudo_count * (shares > 0)
        pairs[:, first, second] = sums[:, 1 : 1 + len(first)]
        # Pseudo-counts are outcomes at the centre.
        pairs[:, first, second, 0, 0] += added.sum(axis=1, keepdims=True) * shares[:, first] * shares[:, second]
        gradient[..., 0] += added - added.sum(axis=1, keepdims=True) * shares
        sums[:, 0, 0, 0] += added.sum(axis=1)
        information = -(pairs + pairs.swapaxes(1, 2))
        information[:, np.arange(k), np.arange(k)] = -information.sum(axis=2)
        return gradient, information.swapaxes(2, 3), sums[:, 0]

    def _separations(self, counts: Floats, information: Floats, moments: Floats) -> list[Finding]:
        totals, roots = counts.sum(axis=1, keepdims=True), inverse_roots(ratio(moments, moments[:, :1, :1]))[:, None]
        without_slopes = counts * ratio(totals - counts, totals)
        unused = np.eye(moments.shape[1]) * ~roots.any(axis=-2, keepdims=True) * totals[..., None, None]
        least = np.linalg.eigvalsh(roots.mT @ np.einsum("ijajb->ijab", information) @ roots + unused)[..., 0]
        is_separated = (least < np.minimum(_SEPARATED * without_slopes, 1 + 1e-5 * totals)) & (without_slopes > 0.1)
        text = "so its slopes have no finite best value. They are large, and only their direction means something"
        return [self._separation_of(i, int(each.argmax()), text) for i, each in enumerate(is_separated) if each.any()]

    @abstractmethod
    def _separation_of(self, logit: int, outcome: int, consequence: str) -> Finding: ...

    def _stepped(self, totals: Statistics, rules: Rules) -> tuple[dict[str, Floats], list[Finding]]:
        """The new probabilities and slopes."""
        gradient, information, moments = self._derivatives(totals, rules.pseudo_count)
        is_free = ~Contrasts().is_given(gradient) & (self._probabilities > 0)[..., None]
        is_free[..., 0] &= self._at_centre not in rules.fixed
        is_free[..., 1:] &= self._slopes_name not in rules.fixed
        step = rules.boldness * tempered(
            newton_step(gradient, information, moments, self._slopes, is_free), self.effects
        )
        slopes = (self._slopes + step[..., 1:]).reshape(self.effects.slopes.shape)
        findings = self._separations(totals["outcomes"], information, moments) if is_free[..., 1:].any() else []
        return {self._at_centre: self._reweighted(step[..., 0]), self._slopes_name: slopes}, findings
