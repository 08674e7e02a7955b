"""The keyword `prior`, and how a fitted model remembers it."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

from bigmix.errors import BigmixError
from bigmix.models.base import Model
from bigmix.models.scorable import require_model
from bigmix.models.serialise import decode


@dataclass(frozen=True, repr=False)
class Prior:
    """Imagined observations, which shrink small classes and small groups.

    Parameters
    ----------
    strength : the number of observations
    model : the fit is as if this model had given `strength` more observations. A fresh fit starts from it, and keeps
        its classes. With None, each class has `strength` more, at the pooled covariance within classes and at the
        pooled rates and probabilities.

    Examples
    --------
    >>> import bigmix as bm
    >>> usual = bm.Mixture([1.0], bm.Gaussian([[10.0]], [[[4.0]]]))
    >>> bm.fit_mixture([[1.0], [3.0]], 1, prior=bm.Prior(6, usual)).model.emission.means.tolist()
    [[8.0]]
    """

    strength: float
    model: Model | None = None

    def __post_init__(self) -> None:
        is_number = isinstance(self.strength, Real) and not isinstance(self.strength, bool)
        if not (is_number and 0 <= self.strength < math.inf):
            raise BigmixError(f"The strength of a prior must be a number of at least 0, not {self.strength!r}.")
        if self.model is not None:
            require_model(self.model)

    def __repr__(self) -> str:
        if self.model is None:
            return f"Prior({self.strength:g})"
        return f"Prior({self.strength:g}, <{self.model.title}>)"


PriorKeyword = Prior | Literal["weak"] | None


def require_prior(prior: object) -> None:
    """Refuse what the keyword `prior` does not take."""
    if not (isinstance(prior, Prior | None) or (isinstance(prior, str) and prior == "weak")):
        raise BigmixError(f"prior must be 'weak', None or a Prior(strength, model), not {prior!r:.80}.")


def reference_of(prior: PriorKeyword) -> Model | None:
    """Give the model that a prior draws towards, if it has one."""
    return prior.model if isinstance(prior, Prior) else None


def prior_record(prior: PriorKeyword) -> dict[str, Any]:
    """Describe a prior in JSON values, as `Schema.prior` holds it. The record of no prior is empty."""
    if prior is None:
        return {}
    if not isinstance(prior, Prior):
        return {"name": prior}
    if prior.model is None:
        return {"strength": float(prior.strength)}

    arrays, description = prior.model.encode()
    if description["schema"]:  # Otherwise each refit would add a model to the file.
        schema = {key: value for key, value in description["schema"].items() if key != "prior"}
        description = description | {"schema": schema}
    return {
        "strength": float(prior.strength),
        "model": description,
        "arrays": {str(name): array.values.tolist() for name, array in arrays.items()},
        "classes": list(range(prior.model.n_components)),
    }


def prior_of(model: Model) -> PriorKeyword:
    """Give the prior that a model was fitted with. A hand-built model has none."""
    record = model.schema.prior if model.schema else {}
    if not record:
        return None
    if record.get("name") == "weak":
        return "weak"
    if "model" not in record:
        return Prior(record["strength"])

    reference = decode({name: np.array(values) for name, values in record["arrays"].items()}, record["model"])
    if record["classes"] != list(range(reference.n_components)):
        reference = reference.take(np.array(record["classes"]))
    return Prior(record["strength"], reference)
