"""What a call takes as its model: a single one, or for scoring anything that stands for one."""

from typing import Protocol

from bigmix.errors import BigmixError
from bigmix.models.base import Model
from bigmix.models.predictor import Predictor


class Scorable(Protocol):
    """What the calls that only read a model take in its place, such as an array of models."""

    @property
    def scorer(self) -> Model:
        """One model that scores every row. It is never fitted or drawn from."""


def scorer_of(model: Scorable) -> Model:
    """Check a caller's argument, and give the model that scores for it."""
    if not isinstance(model, Predictor):
        require_model(model)
    return model.scorer


def require_model(model: object) -> None:
    """Refuse an argument that is no single model, with a hint at what it may be."""
    if isinstance(model, Model):
        return
    if isinstance(model, Predictor):
        raise BigmixError("This call cannot be used with by, which made a model for each group. Choose one with .sel.")
    hint = ""
    if hasattr(model, "get_params"):
        hint = " Convert it with from_sklearn or from_hmmlearn."
    elif hasattr(model, "model"):
        hint = " Pass its .model."
    raise BigmixError(f"model must be a Mixture or an HMM, not a {type(model).__name__}.{hint}")
