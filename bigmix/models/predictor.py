"""`predict` and its two siblings, for a model and for an array of them."""

import importlib
from functools import cache
from typing import Any

from bigmix.kernels.memory import Array, Floats


@cache
def _prediction() -> Any:
    """The one call upwards: three methods that users expect on a model, and that need the layers above it."""
    return importlib.import_module("bigmix.api.predict")


class Predictor:
    def predict(self, x: Any, **layout: Any) -> Array:
        """The `label` of data in memory: the most probable component, or the Viterbi path; -1 where there is none.

        This and the next two take what `bigmix.score` takes, and give one of its outputs as a NumPy array.
        """
        return _prediction().answer(self, x, "label", layout)

    def predict_proba(self, x: Any, **layout: Any) -> Floats:
        """The `responsibility` of each component or state, in a last axis."""
        return _prediction().answer(self, x, "responsibility", layout)

    def score_samples(self, x: Any, **layout: Any) -> Floats:
        """The `log_density` of each observation; for an HMM, given its past."""
        return _prediction().answer(self, x, "log_density", layout)
