"""The quantities that a model's recursions give for a block. Every output is computed from some of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bigmix.emissions.base import Emission
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array
from bigmix.models import Model
from bigmix.posterior.rows import Rows

Per = Literal["observation", "class", "feature", "sequence"]
"""What an array has one value for. "class" and "feature" mean each of those, of each observation."""

FILTER_STATE = "filter_state"
"""The forward message that leaves each sequence, from which later steps go on."""
FILTER_ENTRY = "filter_entry"
"""The dimension of its numbers."""


@dataclass(frozen=True)
class Quantity:
    """What is known of a quantity before it is computed. The last four fields describe an HMM's work for it."""

    per: Per
    dtype: str = "float64"
    missing: float = np.nan
    is_causal: bool = False
    """Whether later steps leave it as it is."""
    needs_backward: bool = False
    """Whether a block needs a message from the blocks after it."""
    needs_cache: bool = False
    """Whether the forward recursion must keep each step's state probabilities."""
    is_of_viterbi: bool = False
    """Whether it comes from the best path, and not from the sum over all paths."""

    def all_missing(self, n_rows: int, n_classes: int) -> Array:
        shape = (n_rows, n_classes) if self.per == "class" else (n_rows,)
        return np.full(shape, self.missing, self.dtype)


QUANTITIES = {
    "log_density": Quantity("observation", is_causal=True),
    "predicted": Quantity("class", is_causal=True, needs_cache=True),
    "filtered": Quantity("class", is_causal=True, needs_cache=True),
    "responsibility": Quantity("class", needs_backward=True, needs_cache=True),
    "log_responsibility": Quantity("class", needs_backward=True, needs_cache=True),
    "label": Quantity("observation", dtype="int32", missing=-1, needs_backward=True, is_of_viterbi=True),
    "sequence_log_likelihood": Quantity("sequence"),
    "path_log_probability": Quantity("sequence", is_of_viterbi=True),
    FILTER_STATE: Quantity("sequence"),
}


def values_per_row(per: Per, n_classes: int, n_features: int) -> int:
    """How many values an array holds for each observation."""
    return {"observation": 1, "class": n_classes, "feature": n_features, "sequence": 0}[per]


@dataclass(frozen=True)
class Posterior:
    """One block of observations, as an output sees it. `posterior[name]` is a quantity that the output needs."""

    model: Model
    rows: Rows
    quantities: Mapping[str, Array]

    @property
    def emission(self) -> Emission:
        return self.model.emission

    def __getitem__(self, name: str) -> Array:
        if name not in self.quantities:
            raise BigmixError(f"An output reads {name!r}, but its needs are {listing(list(self.quantities))}. Add it.")
        # Several outputs share the array, so none may change it.
        view = self.quantities[name].view()
        view.flags.writeable = False
        return view
