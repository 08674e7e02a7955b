"""What a covariate does, in its own units."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bigmix.data.time.cycles import Clock, period_of
from bigmix.em.fit import Fit
from bigmix.emissions.covariates import OF_CLASSES, keys_of, period_in
from bigmix.emissions.effects import Effects, columns_of
from bigmix.emissions.lags import LAGS
from bigmix.emissions.regression import regressions_in
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Floats
from bigmix.models import Model
from bigmix.models.base import require_model
from bigmix.models.terms import Autoregression
from bigmix.plot.canvas import Axes, axes_or_new, class_legend, colours, literal, named_ticks, with_units
from bigmix.posterior.imputation import imputed
from bigmix.posterior.rows import Rows

_N_POINTS = 101


def effects_in(model: Model) -> Iterator[tuple[str, str, int | None, Effects]]:
    """Each covariate with what it moves: the name of that, and its position if it is a feature."""
    for i, feature in enumerate(model.features if regressions_in(model.emission) else ()):
        own = getattr(model.emission.family_of(i)[0], "effects", None)
        yield from ((term, str(feature), i, own) for term in (own.covariates if own else ()))  # type: ignore[misc]
    for term in model.effects.covariates if model.effects else ():
        yield term, "transition" if model.kind == "hmm" else "weights", None, model.effects  # type: ignore[misc]


def _range_of(term: str, own: Effects) -> tuple[Floats, dict[str, Floats], str]:
    """The horizontal axis, the side columns along it, and its label."""
    if period_in(term) is not None:
        period, shares = period_of(term), np.linspace(0, 1, _N_POINTS)
        clock = Clock(None) if period.unit == "number" else Clock()
        size, unit = (period.size / 3600, "hour") if period.unit == "second" else (period.size, period.unit)
        size, unit = (size / 24, "day") if unit == "hour" and size > 48 else (size, unit)
        label = f"{'time' if unit == 'number' else unit + 's'} into the {term}"
        return shares * size, clock.waves(term, shares * clock.length(period)), label
    p = own.columns.index(columns_of([term], own.categories)[0])
    values = own.centre[p] + own.deviations[p] * np.linspace(-2, 2, _N_POINTS)
    values = np.arange(len(own.categories[term]), dtype=float) if term in own.categories else values
    return values, {term: values}, term


def _expected(model: Model, column: int, varied: dict[str, Floats]) -> Floats:
    """(classes, points), with the other covariates at their centres."""
    n, emission, extras = len(next(iter(varied.values()))), model.emission, dict[str, Floats]()
    for part, _ in regressions_in(emission):
        centres = dict(zip(part.effects.columns, part.effects.centre, strict=False))
        keys = (key for term in part.effects.covariates for key in keys_of(term))
        extras |= {key: np.full(n, centres.get(key, 0.0)) for key in keys}  # Text is at its first category.
    values = extras | varied
    named = {side: values[side.name][:, None] for side in emission.side_columns if side.name in values}
    if len(centre := Autoregression.of(emission).centre):
        named[LAGS] = np.tile(centre, (n, 1))
    unknown = Rows([np.full((n, emission.n_features), np.nan)], named)
    return np.array([imputed(emission, unknown, np.tile(one, (n, 1)))[:, column] for one in np.eye(model.n_components)])


def effects(model: Model | Fit, covariate: str | None = None, of: str | None = None, ax: Axes | None = None) -> Axes:
    """Each class's mean, weight or probability of staying, along one covariate. The others are at their centres.

    `of` is a feature's name, "weights" or "transition". By default both are the first that the model has.
    """
    model = model.model if isinstance(model, Fit) else model
    require_model(model)
    offered = list(effects_in(model))
    if not (chosen := [each for each in offered if covariate in (None, each[0]) and of in (None, each[1])]):
        has = listing([f"{term} on {name}" for term, name, _, _ in offered]) or "none"
        raise BigmixError(f"The model has no such effect. Those of covariates that it has are: {has}.")
    term, name, column, own = chosen[0]
    x, varied, label = _range_of(term, own)
    if column is None:
        missing = np.full(len(x), np.nan)
        latent: Any = model.latent
        shares = latent.given(
            {side: varied.get(side.name, missing)[None] for side in own.side_columns(OF_CLASSES)}, len(x)
        )
        lines, what = (shares.diagonal().T, "probability of staying") if shares.ndim > 2 else (shares, "weight")
    else:
        lines, what = _expected(model, column, varied), with_units(f"mean {name}", model.features[column].units)
    ax = axes_or_new(ax)
    for line, colour in zip(lines, colours(len(lines)), strict=True):
        ax.plot(x, line, "o:" if term in own.categories else "-", color=colour)
    if term in own.categories:
        named_ticks(ax.xaxis, own.categories[term])
    ax.set(xlabel=literal(label), ylabel=what)
    class_legend(ax, model.class_dim, len(lines))
    return ax
