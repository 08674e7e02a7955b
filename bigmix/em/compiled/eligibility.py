"""The one test of which EM loop applies."""

from enum import Enum

from bigmix.em.compiled.layout import is_compiled_family
from bigmix.em.compiled.rules import is_compiled_prior
from bigmix.em.em import EMSettings, weight_scale
from bigmix.em.subsample import Sample
from bigmix.models import Model
from bigmix.models.prior_rules import Ridge

# Beyond these, the general recursions are as fast.
_MOST_STATES = 16
_MOST_CHAIN_ENTRIES = 400_000
# Beyond these, the kernels for tiles are faster than the E-step of groups.
_MOST_GROUP_FEATURES = 32
_MOST_GROUP_CLASSES = 16


class Reach(Enum):
    """How much of a fit the compiled loop can do."""

    NONE = "none"
    START = "start"
    """It can fit the model without its ties and some of its priors, which gives the general loop a start."""
    WHOLE = "whole"


def _suits_sample(like: Model, sample: Sample) -> bool:
    if sample.edges is not None:
        n_entries = len(sample.values) * (like.emission.n_features + like.n_components)
        if like.n_components > _MOST_STATES or n_entries > _MOST_CHAIN_ENTRIES:
            return False
    # Extreme weights must be rescaled, and outliers need floors and new centres.
    return weight_scale(sample.mean_weight) == 1 and not sample.has_outlier.any()


def _suits_groups(like: Model) -> bool:
    return like.emission.n_features <= _MOST_GROUP_FEATURES and like.n_components <= _MOST_GROUP_CLASSES


def reach_of(like: Model, settings: EMSettings, sample: Sample | None = None) -> Reach:
    """Say how much the compiled loop can do for models of this form: on a sample, or with none, on small groups."""
    if not is_compiled_family(like.emission) or like.side_columns or settings.rules.fixed:
        return Reach.NONE
    is_suited = _suits_groups(like) if sample is None else _suits_sample(like, sample)
    if not is_suited:
        return Reach.NONE

    priors = tuple(prior for prior in settings.priors if not is_compiled_prior(prior))
    if sample is not None:  # Groups are standardised, so a ridge would not be in their units.
        priors = tuple(prior for prior in priors if not isinstance(prior, Ridge))
    if priors or like.latent.settings:
        return Reach.START
    return Reach.WHOLE
