"""`fit_mixture`, `fit_hmm` and `refine`."""

from typing import Any

from bigmix.fitting.fit import Fit
from bigmix.labelled.containers import Data
from bigmix.labelled.scoring import require_model
from bigmix.models import HMM, Mixture, Model
from bigmix.storage.checkpoint import Checkpoint
from bigmix.storage.location import Location
from bigmix.training.trainer import Trainer


def _fit(kind: Any, data: Data, size: int, callback: Any = None, checkpoint: Any = None, **keywords: Any) -> Fit:
    trainer = Trainer.of(kind, data, size, keywords)
    kept = Checkpoint() if checkpoint is None else Checkpoint(Location.of(checkpoint), trainer.fingerprint())
    fit = trainer.run(callback, kept)
    kept.discard()
    return fit


def fit_mixture(data: Data, n_components: int, **keywords: Any) -> Fit[Mixture]:
    return _fit("mixture", data, n_components, **keywords)


def fit_hmm(data: Data, n_states: int, **keywords: Any) -> Fit[HMM]:
    return _fit("hmm", data, n_states, **keywords)


def refine(model: Model, data: Data, **keywords: Any) -> Fit:
    require_model(model)
    return _fit(model, data, model.n_components, **keywords)
