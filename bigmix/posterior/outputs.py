"""The result variables, each declared once."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array


@dataclass(frozen=True)
class Output:
    per: Literal["observation", "class", "feature", "sequence"]
    descriptions: dict[str, str]
    """The long name, for each kind of model that has this output."""
    by_default: bool = False
    dtype: str = "float64"
    missing: float = np.nan

    def all_missing(self, n_rows: int, n_classes: int) -> Array:
        return np.full((n_rows, n_classes) if self.per == "class" else n_rows, self.missing, self.dtype)

    def bytes_per_row(self, n_classes: int, n_features: int = 0) -> int:
        counts = {"observation": 1, "class": n_classes, "feature": n_classes + n_features, "sequence": 0}
        return counts[self.per] * np.dtype(self.dtype).itemsize


FILTER_STATE = "filter_state"
"""Not for users: the forward message that leaves each sequence, from which an append goes on."""

IMPUTED = "imputed"
"""What `impute` computes: each feature, with its gaps filled."""

OUTPUTS = {
    IMPUTED: Output("feature", {}),
    FILTER_STATE: Output("sequence", {}),
    "log_density": Output(
        "observation",
        {"mixture": "log-density of the observation", "hmm": "log-density of the step, given its past"},
        by_default=True,
    ),
    "responsibility": Output(
        "class",
        {"mixture": "posterior probability of the component", "hmm": "smoothed probability of the state"},
        by_default=True,
    ),
    "label": Output(
        "observation",
        {"mixture": "most probable component, or -1", "hmm": "state on the Viterbi path, or -1"},
        by_default=True,
        dtype="int32",
        missing=-1,
    ),
    "sequence_log_likelihood": Output("sequence", {"hmm": "log-likelihood of the sequence"}, by_default=True),
    "filtered": Output("class", {"hmm": "probability of the state, given the past and present"}),
    "path_log_probability": Output("sequence", {"hmm": "joint log-probability of the Viterbi path and the data"}),
    "log_responsibility": Output("class", dict.fromkeys(("mixture", "hmm"), "log of the responsibility")),
    "label_probability": Output("observation", dict.fromkeys(("mixture", "hmm"), "responsibility of the label")),
    "p_value": Output("observation", dict.fromkeys(("mixture", "hmm"), "probability of a value no more probable")),
    "residual": Output(
        "feature",
        {"mixture": "normal quantile of the value", "hmm": "normal quantile of the value, given the past"},
    ),
    "entropy": Output("observation", dict.fromkeys(("mixture", "hmm"), "entropy of the responsibilities, in nats")),
}

DIAGNOSTICS = ("p_value", "residual")
CAUSAL = ("log_density", "filtered", *DIAGNOSTICS)
"""An HMM's outputs that later steps do not change."""


def bytes_per_row(outputs: Iterable[str], n_classes: int, n_features: int = 0) -> int:
    """For planning. Where little is kept of each row, a byte for each class stands for its share of the time."""
    return max(n_classes, sum(OUTPUTS[name].bytes_per_row(n_classes, n_features) for name in outputs))


def chosen_outputs(kind: str, outputs: str | Iterable[str] | None) -> tuple[str, ...]:
    offered = [name for name, output in OUTPUTS.items() if kind in output.descriptions]
    if outputs is None:
        return tuple(name for name in offered if OUTPUTS[name].by_default)
    names = tuple(dict.fromkeys([outputs] if isinstance(outputs, str) else outputs))
    unknown = [name for name in names if name not in offered]
    if unknown or not names:
        fault = f"has no output {unknown[0]!r}" if unknown else "needs at least one output"
        raise BigmixError(f"Scoring with this {kind} {fault}. Choose from {', '.join(offered)}.")
    return names


def causal_outputs(outputs: str | Iterable[str] | None) -> tuple[str, ...]:
    names = chosen_outputs("hmm", CAUSAL[:2] if outputs is None else outputs)
    if ahead := [name for name in names if name not in CAUSAL]:
        raise BigmixError(
            f"Cannot give {listing(ahead)} as steps arrive: they look ahead, so each new step would change the "
            f"values already given. Choose outputs from {listing(CAUSAL)}; the likeliest current state is where "
            "'filtered' is largest."
        )
    return names
