"""The models, and inference on one block of rows in memory."""

from bigmix.models.hmm import HMM
from bigmix.models.mixture import Mixture
from bigmix.models.model import Model

MODEL_KINDS: dict[str, type[Model]] = {Mixture.kind: Mixture, HMM.kind: HMM}

__all__ = ["HMM", "MODEL_KINDS", "Mixture", "Model"]
