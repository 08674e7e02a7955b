"""The models: a latent process and an emission. They hold parameters, and `posterior` runs them on data."""

from bigmix.models.base import Model
from bigmix.models.hmm import HMM
from bigmix.models.mixture import Mixture

MODEL_KINDS: dict[str, type[Model]] = {Mixture.kind: Mixture, HMM.kind: HMM}

__all__ = ["HMM", "MODEL_KINDS", "Mixture", "Model"]
