"""Which class of a fresh fit gets which number.

Known labels decide first, then the model in `align_to`, then fixed values. With none of those, the classes are sorted.
"""

from collections.abc import Sequence

from bigmix.data.features.matching import match_features
from bigmix.em.ordering import aligned_order, fresh_order
from bigmix.em.subsample import Sample
from bigmix.emissions.base import Emission
from bigmix.emissions.projected import with_preprocessing
from bigmix.emissions.support.labelled import AGREEMENT, best_order, counting, numbers_classes
from bigmix.emissions.support.preprocessing import Preprocessing
from bigmix.fitting.options import Options
from bigmix.fitting.prepare import PreparedFit
from bigmix.kernels.memory import Integers
from bigmix.models import Model
from bigmix.models.serialise import model_hash
from bigmix.posterior.categories import recoded
from bigmix.schema import Feature


def numbered_start(
    model: Model, sample: Sample, features: Sequence[Feature], preprocessing: Preprocessing, options: Options
) -> Model:
    """Number the classes of a start, if the fit has `align_to` or fixed values and so will not sort them at the end."""
    fixed = options.fixed_values
    if numbers_classes(model.emission):
        return model
    if options.align_to is not None:
        order = _order_like(options.align_to, model.emission, sample, features, preprocessing)
    elif fixed:
        order = fresh_order(with_preprocessing(model.emission, preprocessing), features)
    else:
        return model

    ordered = model.take(order)
    # Fixed values that tell the classes apart have numbered them already.
    if fixed and model_hash(ordered.with_values(fixed)) != model_hash(ordered):
        return model
    return ordered


def _order_like(
    earlier: Model, emission: Emission, sample: Sample, features: Sequence[Feature], preprocessing: Preprocessing
) -> Integers:
    """Order the components to match those of an earlier model.

    That model must see the sample in its own units, order of features and categories.
    """
    columns = match_features(earlier.features, features)
    values = preprocessing.invert(sample.values)[:, columns]
    vocabularies = with_preprocessing(emission, preprocessing).vocabularies
    for_earlier = recoded(values, [vocabularies[i] for i in columns], earlier.emission.vocabularies)
    return aligned_order(emission, sample, earlier.emission, for_earlier)


def matched_to_all_labels(models: Sequence[Model], prepared: PreparedFit) -> tuple[list[Model], int]:
    """Number the classes by all the labels, since a sample may hold too few. Also return the passes that this took."""
    if not numbers_classes(models[0].emission) or prepared.problem.options.fixed_values:
        return list(models), 0

    def match() -> list[Model]:
        counters = [model.replace(emission=counting(model.emission)) for model in models]
        totals = prepared.executor.totals([prepared.on_the_data(model) for model in counters], True)
        orders = [best_order(sums["emission"][AGREEMENT]) for sums in totals]
        return [model.take(order) for model, order in zip(models, orders, strict=True)]

    return prepared.checkpoint.recall("matched", match), 1


def final_order(model: Model, prepared: PreparedFit) -> list[int]:
    """Sort the classes of a fresh fit, unless labels, another model or fixed values have numbered them."""
    options = prepared.problem.options
    if numbers_classes(model.emission) or options.align_to is not None or options.fixed_values:
        return list(range(model.n_components))
    return fresh_order(prepared.on_the_data(model).emission, prepared.problem.observations.features).tolist()
