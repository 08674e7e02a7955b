"""`predict` and its two siblings, for a model and for an array of them."""

import importlib
from collections.abc import Mapping
from functools import cache
from types import ModuleType
from typing import Any

from bigmix.kernels.memory import Array, Floats


@cache
def prediction() -> ModuleType:
    """Import the calls behind three methods that users expect on a model. It is the one import from a layer above."""
    return importlib.import_module("bigmix.api.predict")


class Predictor:
    """Gives a model the methods of scikit-learn. Their `x` is any data that `bigmix.score` takes."""

    def output_of(self, x: Any, output: str, layout: Mapping[str, Any]) -> Array:
        """Compute one output of `bigmix.score`."""
        return prediction().answer(self, x, output, layout)

    def predict(self, x: Any, **layout: Any) -> Array:
        """The `label` of data in memory: the most probable component, or the Viterbi path; -1 where there is none.

        This and the next two take what `bigmix.score` takes, and give one of its outputs as a NumPy array.
        """
        return self.output_of(x, "label", layout)

    def predict_proba(self, x: Any, **layout: Any) -> Floats:
        """The `responsibility` of each component or state, in a last axis."""
        return self.output_of(x, "responsibility", layout)

    def score_samples(self, x: Any, **layout: Any) -> Floats:
        """The `log_density` of each observation; for an HMM, given its past."""
        return self.output_of(x, "log_density", layout)
