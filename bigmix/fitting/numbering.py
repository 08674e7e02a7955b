"""Which class of a fresh fit gets which number.

Known labels decide first, then the model in `align_to`, then fixed values. With none of those, the classes are sorted.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bigmix.data.features.matching import match_features
from bigmix.em.alignment import EarlierView, align
from bigmix.em.ordering import fresh_order
from bigmix.em.subsample import Sample
from bigmix.emissions.base import Emission
from bigmix.emissions.noise import has_noise, n_clusters_of, without_noise
from bigmix.emissions.projected import with_preprocessing
from bigmix.emissions.support.labelled import AGREEMENT, best_order, counting, numbers_classes
from bigmix.emissions.support.preprocessing import Preprocessing
from bigmix.fitting.options import Options
from bigmix.fitting.prepare import PreparedFit
from bigmix.kernels.memory import Integers
from bigmix.models import Mixture, Model
from bigmix.models.serialise import model_hash
from bigmix.posterior.categories import recoded
from bigmix.schema import Feature


class NumberedStart(NamedTuple):
    model: Model
    mismatch: str = ""
    """Why its classes are not those of `align_to`, if they are not."""


def numbered_start(
    model: Model, sample: Sample, features: Sequence[Feature], preprocessing: Preprocessing, options: Options
) -> NumberedStart:
    """Number the classes of a start, if the fit has `align_to` or fixed values and so will not sort them at the end."""
    fixed = options.fixed_values
    if numbers_classes(model.emission):
        return NumberedStart(model)
    if options.align_to is not None:
        clusters, rows = _clusters_alone(model, sample)
        earlier = _view_of(options.align_to, clusters.emission, rows, features, preprocessing)
        order, lost = align(clusters, rows, earlier)
    elif fixed:
        order = fresh_order(with_preprocessing(without_noise(model.emission), preprocessing), features)
        lost = []
    else:
        return NumberedStart(model)

    ordered = model.take(_with_noise_last(order, model))
    # Fixed values that tell the classes apart have numbered them already.
    if fixed and model_hash(ordered.with_values(fixed)) != model_hash(ordered):
        return NumberedStart(model)
    return NumberedStart(ordered, _mismatch(lost, model.class_dim) if lost else "")


def _with_noise_last(order: Integers, model: Model) -> Integers:
    """Make an order of the clusters one of all the model's components."""
    return np.append(order, np.arange(len(order), model.n_components))


def _clusters_alone(model: Model, sample: Sample) -> tuple[Model, Sample]:
    """Leave any noise out of a model, and out of a sample the rows that it claims."""
    if not has_noise(model.emission):
        return model, sample
    shares = model.latent.component_shares[:-1]
    rows = np.flatnonzero(sample.responsibilities(model)[-1] < 0.5)
    return Mixture(shares / shares.sum(), without_noise(model.emission)), sample.take(rows, sample.weights[rows])


def _view_of(
    earlier: Model, emission: Emission, sample: Sample, features: Sequence[Feature], preprocessing: Preprocessing
) -> EarlierView:
    """Put the sample into an earlier model's units, order of features and categories."""
    columns = match_features(earlier.features, features)
    values = preprocessing.invert(sample.values)[:, columns]
    vocabularies = with_preprocessing(emission, preprocessing).vocabularies
    for_earlier = recoded(values, [vocabularies[i] for i in columns], earlier.emission.vocabularies)
    is_unseen = np.asarray((np.isnan(for_earlier) & ~np.isnan(values)).any(axis=1))
    return EarlierView(without_noise(earlier.emission), for_earlier, is_unseen)


def _mismatch(lost: Sequence[int], noun: str) -> str:
    return (
        f"No {noun} of this fit matches {noun} {' or '.join(map(str, lost))} of align_to, so another would take its "
        "number. It has vanished, merged with another, or moved too far. Fit more classes if the data has a new one, "
        "refine the earlier model to keep all of its own, or leave out align_to."
    )


def matched_to_all_labels(models: Sequence[Model], prepared: PreparedFit) -> tuple[list[Model], int]:
    """Number the classes by all the labels, since a sample may hold too few. Also return the passes that this took."""
    if not numbers_classes(models[0].emission) or prepared.problem.options.fixed_values:
        return list(models), 0

    def match() -> list[Model]:
        counters = [model.replace(emission=counting(model.emission)) for model in models]
        totals = prepared.executor.totals([prepared.on_the_data(model) for model in counters], True)
        k = n_clusters_of(models[0].emission)
        orders = [best_order(sums["emission"][AGREEMENT][:k, :k]) for sums in totals]
        return [model.take(_with_noise_last(order, model)) for model, order in zip(models, orders, strict=True)]

    return prepared.checkpoint.recall("matched", match), 1


def final_order(model: Model, prepared: PreparedFit) -> list[int]:
    """Sort the classes of a fresh fit, unless labels, another model or fixed values have numbered them."""
    options = prepared.problem.options
    if numbers_classes(model.emission) or options.align_to is not None or options.fixed_values:
        return list(range(model.n_components))
    clusters = without_noise(prepared.on_the_data(model).emission)
    return _with_noise_last(fresh_order(clusters, prepared.problem.observations.features), model).tolist()
