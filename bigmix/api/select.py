"""`select`."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice, product
from numbers import Real
from typing import Any, Unpack

import numpy as np
import xarray as xr

from bigmix import limits
from bigmix.api.fit import warn_of
from bigmix.blocks.executor import executor_for
from bigmix.data.containers import Data
from bigmix.data.observations import LayoutKeywords
from bigmix.data.observe import observe
from bigmix.data.weights import held_apart
from bigmix.em.fit import Fit
from bigmix.emissions.labelled import KNOWN_CLASS
from bigmix.errors import BigmixError, BigmixWarning
from bigmix.fitting.options import FitKeywords, Options
from bigmix.fitting.selection import Selection
from bigmix.fitting.trainer import Trainer
from bigmix.groups.selection import select_in_groups
from bigmix.groups.trainer import GroupTrainer, trainer_for
from bigmix.keywords import shows_keywords
from bigmix.models.spec import Family, ModelSpec

_COLUMNS = ("log_likelihood", "n_parameters", "aic", "bic", "n_passes")


def _table(fits: list[Any], sizes: list[int], types: list[str], held_out: dict[int, float]) -> xr.Dataset:
    def column(values: Iterable[Any], dtype: Any = None) -> Any:
        array = np.empty(len(fits), dtype)
        array[:] = list(values)
        return ("n_components", "covariance_type"), array.reshape(len(sizes), len(types))

    columns = {name: column(getattr(fit, name, np.nan) for fit in fits) for name in _COLUMNS}
    columns |= {name: column((getattr(fit, name, False) for fit in fits), bool) for name in ("converged", "collapsed")}
    columns["model"] = column((getattr(fit, "model", None) for fit in fits), object)
    if held_out:
        columns["held_out"] = column(held_out.get(i, np.nan) for i in range(len(fits)))
    return xr.Dataset(columns, {"n_components": sizes, "covariance_type": types})


@shows_keywords(Options)
def select(
    data: Data,
    n_components: int | Iterable[int],
    *,
    kind: str = "mixture",
    family: Family = "gaussian",
    covariance_type: str | Iterable[str] | None = None,
    criterion: str = "bic",
    held_out: Data | float | None = None,
    **keywords: Unpack[FitKeywords],
) -> Selection:
    """Fit every size with every covariance type, sharing each read of the data, and compare them.

    Parameters
    ----------
    n_components : the sizes, such as range(1, 7)
    kind : "mixture" or "hmm"
    covariance_type : the types; by default all four, if the family has covariances
    criterion : "bic", "aic", or "held_out" for the log-likelihood of data left out of the fits
    held_out : that data, or the share of observations (for an HMM, of sequences) to leave out; by default 0.2

    The other keywords are those of `fit_mixture` and `fit_hmm`.
    """
    if criterion not in ("bic", "aic", "held_out"):
        raise BigmixError(f"criterion must be bic, aic or held_out, not {criterion!r}.")
    spec = ModelSpec(kind, family)
    sizes = list(
        islice(n_components if isinstance(n_components, Iterable) else [n_components], limits.COMPONENTS.most + 1)
    )
    limits.COMPONENTS.require(len(sizes))
    sizes = list(dict.fromkeys(sizes))
    if covariance_type is None:
        covariance_type = [each for named in spec.named_families for each in named.traits.covariance_types] or "full"
    types = [covariance_type] if isinstance(covariance_type, str) else list(dict.fromkeys(covariance_type))
    if not sizes or not types:
        raise BigmixError("select needs at least one size and one covariance type.")
    if keywords.get("by") and (held_out is not None or criterion == "held_out"):
        raise BigmixError("held_out cannot be used with by. Choose by bic or aic.")
    trainer, test = trainer_for(spec, data, list(product(sizes, types)), keywords), None
    if isinstance(trainer, GroupTrainer):
        selection = select_in_groups(trainer, sizes, types, criterion)
        warn_of(selection.best)
        return selection
    held_out = 0.2 if held_out is None and criterion == "held_out" else held_out
    if isinstance(held_out, Real):
        train, test = held_apart(
            trainer.problem.observations.source, float(held_out), trainer.problem.options.seed, kind == "hmm"
        )
        trainer = Trainer(replace(trainer.problem, observations=replace(trainer.problem.observations, source=train)))
    fits = trainer.fits()
    done = {i: fit for i, fit in enumerate(fits) if isinstance(fit, Fit)}
    for form, error in (
        (form, fit) for form, fit in zip(trainer.problem.forms, fits, strict=True) if not isinstance(fit, Fit)
    ):
        warnings.warn(
            f"{form.n_components} components, {form.covariance_type}, was left out: {error}",
            BigmixWarning,
            stacklevel=2,
        )
    scores, models = {}, [fit.model for fit in done.values()]
    if held_out is not None:
        layout: Any = {key: keywords.get(key) for key in LayoutKeywords.__annotations__ if key != "sample_weight"}
        # The models are compared without the labels.
        test = test.with_extra(KNOWN_CLASS, None) if test else observe(held_out, layout, models[0]).source
        with test.places.naming_faults():
            totals = executor_for(test, spec, max(sizes), trainer.problem.options.method).totals(models, False)
        if not totals[0]["observed"]:
            raise BigmixError("No observation was held out. Raise held_out, or give it data of its own.")
        scores = {i: float(each["log_likelihood"]) for i, each in zip(done, totals, strict=True)}
    best = min(
        done,
        key=lambda i: (not done[i].healthy, -scores[i] if criterion == "held_out" else getattr(done[i], criterion)),
    )
    fit = done[best]
    if min(sizes) < fit.model.n_components == max(sizes):
        text = f"The best size, {max(sizes)}, is the largest that was tried, so a larger one may be better still."
        fit = replace(fit, notes=(*fit.notes, text))
    return Selection(_table(fits, sizes, types, scores).assign_attrs(criterion=criterion), warn_of(fit), criterion)
