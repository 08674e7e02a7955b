"""The public call `standard_errors`."""

import warnings
from collections.abc import Collection, Sequence
from functools import partial
from typing import Unpack

import xarray as xr
from numpy.typing import ArrayLike

from bigmix.blocks.executor import executor_for
from bigmix.blocks.source import Source
from bigmix.blocks.wild_rows import without_outliers
from bigmix.data.containers import Data
from bigmix.data.observations import LayoutKeywords
from bigmix.data.observe import observe
from bigmix.data.side_columns.known_labels import label_columns
from bigmix.em import information
from bigmix.em.fit import Fit
from bigmix.emissions.base import Statistics
from bigmix.emissions.support.labelled import masked
from bigmix.errors import BigmixWarning
from bigmix.fitting.options import Options
from bigmix.fitting.outliers import screen_of_fitted
from bigmix.fitting.problem import require_parameters
from bigmix.keywords import shows_keywords
from bigmix.models import Model
from bigmix.models.scorable import require_model


@shows_keywords()
def standard_errors(
    model: Model | Fit,
    data: Data,
    *,
    fixed: str | Collection[str] | None = None,
    labels: ArrayLike | None = None,
    method: str = "scaled",
    **layout: Unpack[LayoutKeywords],
) -> xr.Dataset:
    """The standard errors of a model that was fitted to `data`, from the observed information, in one pass.

    They allow for the prior that the model was fitted with.

    Parameters
    ----------
    model : or a `Fit`, which knows its own `fixed`, `labels` and `sample_weight`
    fixed, labels : as the fit had them

    Returns
    -------
    A Dataset with the names and shapes of `model.to_dataset()`. A fixed parameter has 0. One on a boundary, or one
    that the data does not identify, has NaN, with a warning; the others are then given that it stays where it is.
    """
    if isinstance(model, Fit):
        if labels is None:
            labels = model.labels
        if fixed is None:
            fixed = model.fixed
        if layout.get("sample_weight") is None:
            layout["sample_weight"] = model.sample_weight
        return standard_errors(model.model, data, fixed=fixed, labels=labels, method=method, **layout)

    # A fit of groups is refused in the same words as its array of models.
    require_model(getattr(model, "model", model))
    options = Options(fixed=fixed, method=method)
    require_parameters(model, options)

    observations = observe(data, layout, model, side_columns=label_columns(labels))
    observations.require_classes(model.n_components)

    def totals_of(models: Sequence[Model], learn: bool, source: Source) -> list[Statistics]:
        return executor_for(source, model, model.n_components, method).totals(models, learn)

    def evaluate(models: Sequence[Model], learn: bool) -> list[Statistics]:
        heeding = [model.of(model.latent, masked(model.emission, observations.side_columns)) for model in models]
        return without_outliers(observations.source, screen_of_fitted(model), partial(totals_of, heeding, learn))

    with observations.source.places.naming_faults():
        errors, texts = information.standard_errors(model, options.fixed_names, evaluate)
    for text in texts:
        warnings.warn(text, BigmixWarning, stacklevel=2)
    return errors
