"""The floors and the prior of a fit, as the compiled M-step takes them."""

import numpy as np

from bigmix.em.em import EMSettings
from bigmix.emissions.covariance.floor import rounding_variances
from bigmix.emissions.covariance.priors import stack_in
from bigmix.emissions.gaussian import Gaussian
from bigmix.emissions.priors.outcomes import unit_of_strength
from bigmix.kernels.em import stack
from bigmix.kernels.em.stack import PointLayout, Reference, StepRules
from bigmix.kernels.priors import observation_weight
from bigmix.models import Model
from bigmix.models.prior_rules import ModelPrior, PooledPrior, PriorRule, WeakPrior

_KINDS: dict[type, int] = {
    type(None): stack.NO_PRIOR,
    WeakPrior: stack.WEAK_PRIOR,
    PooledPrior: stack.POOLED_PRIOR,
    ModelPrior: stack.MODEL_PRIOR,
}
_NO_REFERENCE = Reference(np.empty(0), np.empty(0), np.empty((0, 0)), np.empty((0, 0)))


def is_compiled_prior(prior: PriorRule | None) -> bool:
    """Whether the compiled loop has this prior. A subclass may imagine other observations."""
    return type(prior) in _KINDS


def _reference(model: Model, like: Model, layout: PointLayout) -> Reference:
    """Lay out a prior's model for fits of the form of `like`, whose covariances may be of another type."""
    probabilities = np.concatenate([getattr(model, name).ravel() for name in like.dimensions])
    covariances = _NO_REFERENCE.covariances
    if isinstance(like.emission, Gaussian) and isinstance(model.emission, Gaussian):
        whole = stack_in(like.emission.structure.layout, model.emission)
        covariances = np.ascontiguousarray(whole[:, *layout.entries[: whole.ndim - 1]])
    shares = model.latent.component_shares
    return Reference(probabilities, shares.copy(), model.emission.expected_values.copy(), covariances)


def step_rules(like: Model, layout: PointLayout, settings: EMSettings, mean_weight: float) -> StepRules:
    """Give the rules for models of this form, on rows of this mean weight. A prior that is not compiled is left out."""
    floors = np.zeros(layout.n_features)
    if isinstance(like.emission, Gaussian) and settings.rules.reg_covar is None:
        floors[:] = like.emission.structure.shared_floor(rounding_variances(settings.rules.rounding, len(floors)))

    prior = settings.prior if is_compiled_prior(settings.prior) else None
    unit = float(observation_weight(mean_weight))
    strength = 0.0 if prior is None else float(prior.strength)
    return StepRules(
        rounding_floors=floors,
        prior=_KINDS[type(prior)],
        unit=unit,
        strength=strength,
        one_imagined=unit if isinstance(prior, WeakPrior) else unit_of_strength(strength),
        reference=_reference(prior.model, like, layout) if isinstance(prior, ModelPrior) else _NO_REFERENCE,
    )
