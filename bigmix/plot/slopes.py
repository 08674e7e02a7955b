"""What a covariate does, in its own units."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from bigmix.data.time.cycles import period_of
from bigmix.em.fit import Fit
from bigmix.emissions.base import Emission
from bigmix.emissions.base.optional import family_of
from bigmix.emissions.regression import Regression, regressions_in
from bigmix.emissions.support.covariates import OF_CLASSES, OF_EMISSION, Role, keys_of, period_in
from bigmix.emissions.support.effects import Effects, columns_of
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Floats
from bigmix.models import Model
from bigmix.models.autoregression import Autoregression
from bigmix.models.logit import Logits
from bigmix.models.scorable import require_model
from bigmix.plot.canvas import Axes, axes_or_new, class_legend, colours, literal, named_ticks, with_units
from bigmix.posterior.imputation import imputed
from bigmix.posterior.rows import Rows

_N_POINTS = 101


class Sweep(NamedTuple):
    """The values of one covariate along the horizontal axis."""

    positions: Floats
    columns: Mapping[str, Floats]
    """The values of its side columns at those positions, by name."""
    label: str


class Effect(NamedTuple):
    """One covariate, and one thing that it moves."""

    covariate: str
    role: Role
    target: str
    """A feature's name, "weights" or "transition"."""
    effects: Effects
    label: str
    """The label of the vertical axis."""
    curves: Callable[[Sweep], Floats]
    """Computes the target along a sweep, (classes, positions)."""


def effects_in(model: Model) -> list[Effect]:
    """List all that can be plotted: the effects on each feature, then those on the classes."""
    offered = []
    features = model.features if regressions_in(model.emission) else ()
    for i, feature in enumerate(features):
        part, _ = family_of(model.emission, i)
        if isinstance(part, Regression):
            label = with_units(f"mean {feature}", feature.units)
            means = partial(_means, model.emission, i)
            offered += [
                Effect(term, OF_EMISSION, str(feature), part.effects, label, means) for term in part.effects.covariates
            ]

    latent = model.latent
    if isinstance(latent, Logits):
        probabilities = partial(_probabilities, latent)
        offered += [
            Effect(term, OF_CLASSES, latent.probabilities_name, latent.effects, latent.plotted_as, probabilities)
            for term in latent.effects.covariates
        ]
    return offered


def _sweep_of_cycle(term: str) -> Sweep:
    period = period_of(term)
    size = period.size
    unit: str = period.unit
    if unit == "second":
        size /= 3600
        unit = "hour"
    if unit == "hour" and size > 48:
        size /= 24
        unit = "day"

    noun = "time" if unit == "number" else f"{unit}s"
    fractions = np.linspace(0, 1, _N_POINTS)
    sine, cosine = keys_of(term)
    waves = {sine: np.sin(2 * np.pi * fractions), cosine: np.cos(2 * np.pi * fractions)}
    return Sweep(fractions * size, waves, f"{noun} into the {term}")


def _sweep_of(term: str, effects: Effects) -> Sweep:
    """Cover a whole cycle, every category, or two standard deviations on each side of the centre."""
    if period_in(term) is not None:
        return _sweep_of_cycle(term)
    if term in effects.categories:
        values = np.arange(len(effects.categories[term]), dtype=float)
    else:
        slope = effects.columns.index(columns_of([term], effects.categories)[0])
        values = effects.centre[slope] + effects.deviations[slope] * np.linspace(-2, 2, _N_POINTS)
    return Sweep(values, {term: values}, term)


def _probabilities(latent: Logits, sweep: Sweep) -> Floats:
    """Compute the class probabilities along a sweep. Other covariates are NaN, and so at their centres."""
    missing = np.full(len(sweep.positions), np.nan)
    extras = {side: sweep.columns.get(side.name, missing)[None] for side in latent.effects.side_columns(OF_CLASSES)}
    at_centres = latent.replace(effects=latent.effects.replace(fallback=None))
    return at_centres.plotted_probabilities(extras, len(sweep.positions))


def _means(emission: Emission, feature: int, sweep: Sweep) -> Floats:
    """Impute a feature in each class, with the other covariates at their centres and text at its first category."""
    n = len(sweep.positions)
    values: dict[str, Floats] = {}
    for regression, _ in regressions_in(emission):
        # The centres of lags come last and have no columns. Text has only indicators, and 0 is its first category.
        centres = dict(zip(regression.effects.columns, regression.effects.centre, strict=False))
        for term in regression.effects.covariates:
            values |= {key: np.full(n, centres.get(key, 0.0)) for key in keys_of(term)}
    values.update(sweep.columns)

    extras = {side: values[side.name][:, None] for side in emission.side_columns if side.name in values}
    extras |= {side: centre.T for side, centre in Autoregression.of(emission).at_centre(n).items()}

    unknown = Rows([np.full((n, emission.n_features), np.nan)], extras)
    curves = []
    for one_class in np.eye(emission.n_components):
        responsibilities = np.tile(one_class, (n, 1))
        curves.append(imputed(emission, unknown, responsibilities)[:, feature])
    return np.array(curves)


def _chosen(model: Model, covariate: str | None, target: str | None) -> Effect:
    offered = effects_in(model)
    for effect in offered:
        if covariate in (None, effect.covariate) and target in (None, effect.target):
            return effect
    names = listing([f"{effect.covariate} on {effect.target}" for effect in offered]) or "none"
    raise BigmixError(f"The model has no such effect. Those of covariates that it has are: {names}.")


def effects(model: Model | Fit, covariate: str | None = None, of: str | None = None, ax: Axes | None = None) -> Axes:
    """Each class's mean, weight or probability of staying, along one covariate. The others are at their centres.

    `of` is a feature's name, "weights" or "transition". By default both are the first that the model has.
    """
    model = model.model if isinstance(model, Fit) else model
    require_model(model)
    effect = _chosen(model, covariate, of)
    sweep = _sweep_of(effect.covariate, effect.effects)
    curves = effect.curves(sweep)
    categories = effect.effects.categories.get(effect.covariate)

    ax = axes_or_new(ax)
    for curve, colour in zip(curves, colours(len(curves)), strict=True):
        ax.plot(sweep.positions, curve, "-" if categories is None else "o:", color=colour)
    if categories is not None:
        named_ticks(ax.xaxis, categories)
    ax.set(xlabel=literal(sweep.label), ylabel=effect.label)
    class_legend(ax, model.class_dim, len(curves))
    return ax
