"""The models, and inference on one block of rows in memory."""

from bigmix.models.mixture import Mixture
from bigmix.models.model import Model

MODEL_KINDS: dict[str, type[Model]] = {Mixture.kind: Mixture}

__all__ = ["MODEL_KINDS", "Mixture", "Model"]
