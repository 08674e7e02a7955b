"""Side columns: the values that go with each observation without being features, such as covariates."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Literal, NamedTuple, Protocol

import numpy as np
import xarray as xr

from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.kernels.simd import TILE_STEP
from bigmix.kernels.tiles import all_finite
from bigmix.schema import Label

Consumer = Literal["emission", "classes", "both", "neither"]


class Variables(Protocol):
    """The variables of some data, from which side columns are built. The answers are lazy if the data is."""

    def numbers(self, name: str) -> xr.Variable:
        """Read a variable as numbers, with NaN where it is missing. Dates count in seconds."""

    def codes(self, name: str, categories: Sequence[Label] | None) -> xr.Variable:
        """Read text as positions among `categories`. If those are None, the data decides, and numbers stay numbers."""

    def phase(self, cycle: str) -> xr.Variable:
        """Find the angle of each observation's time in a cycle, such as `"cycle(1 year)"`."""

    def times(self) -> xr.Variable | None:
        """Read the time of each observation as a number, if there is one."""


@dataclass(frozen=True, eq=False)
class SideColumn:
    """A number that goes with each observation without being a feature, such as the exposure of a count.

    A family lists the columns that it needs in its `side_columns`, and finds each in `tile.extras[column]`, with the
    shape (1, columns). By default a column is the data's variable of the same name, which is then no feature.

    Parameters
    ----------
    name : the name of the variable
    consumer : who reads it: the `"emission"`, the latent process of the `"classes"`, `"both"` or `"neither"`
    when_missing : `"skip"` makes a row without it a missing observation; `"keep"` hands the NaN to the consumer
    default : its value in `sample` and `forecast` if their `covariates` lack it; with None they refuse
    is_variable : false for a column that is not the variable of its name, and so may share the name with one
    is_evidence : whether a row that has it is an observation even if every feature is missing
    picks_model : whether it numbers the model, among many, that scores the row. Tiles are then sorted by it, a
        filter's state remembers it, and the values of a row without it are not checked.
    """

    name: str
    consumer: Consumer = "emission"
    when_missing: Literal["skip", "keep"] = "skip"
    _: KW_ONLY
    default: float | None = None
    is_variable: bool = True
    is_evidence: bool = False
    picks_model: bool = False

    def __eq__(self, other: object) -> bool:
        """Columns that differ only in how they are built are the same key of a tile's `extras`."""
        if not isinstance(other, SideColumn):
            return NotImplemented
        return self.name == other.name and self.consumer == other.consumer and self.is_variable == other.is_variable

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the data's variables that it is built from."""
        return (self.name,) if self.is_variable else ()

    @property
    def needs_time(self) -> bool:
        """Whether it is built from the time of each observation."""
        return False

    @property
    def known_values(self) -> Mapping[str, Sequence[Label]]:
        """The values that a model has met in its variables. They decide how a table's text is read."""
        return {}

    def is_read_by(self, consumer: Consumer) -> bool:
        """Tell whether that consumer reads it; with `"both"`, whether either does."""
        return self.consumer != "neither" and (self.consumer in (consumer, "both") or consumer == "both")

    def build(self, data: Variables) -> xr.Variable | None:
        """Make the column, on some of the observations' dimensions. One that is made in another way gives None."""
        return data.numbers(self.name) if self.is_variable else None

    def record(self) -> str:
        """Write down all that a tile needs to know of it."""
        return json.dumps({field.name: getattr(self, field.name) for field in fields(SideColumn)})

    @staticmethod
    def from_record(record: str) -> "SideColumn":
        return SideColumn(**json.loads(record))


Extras = Mapping[SideColumn, Floats]
"""The values of side columns. In a tile each is (some numbers, columns)."""


class StepBlock(NamedTuple):
    """A block of an HMM's rows in time order, as a `PastColumn` sees it. Time is the last of its dimensions."""

    shape: tuple[int, ...]
    start: int
    """The position in time of its first step."""
    edges: Integers
    """The position in time at which each sequence begins, and then the number of all steps."""
    features: Array
    """(..., steps, features), beginning up to the column's `reach` before the block. It is empty if that is zero."""
    has_begun: Array | None
    """(..., sequences): which sequences go on from earlier data. It is None if there is no earlier data."""
    carried: Floats | None
    """(..., sequences, numbers): what the column carried over from that data."""


class PastColumn(SideColumn, ABC):
    """A side column that follows from a sequence's earlier steps, so that a filter must carry something for it.

    No caller gives it to `sample` or `forecast`: there it follows from the steps that are drawn or expected.
    """

    @property
    def reach_by_feature(self) -> tuple[int, ...]:
        """How many earlier steps of each feature it needs."""
        return ()

    @property
    def reach(self) -> int:
        return max(self.reach_by_feature, default=0)

    @property
    def width(self) -> int:
        """How many numbers it has for each step."""
        return 1

    @property
    def n_carried(self) -> int:
        """How many numbers it takes in a filter's state."""
        return 0

    @abstractmethod
    def of_steps(self, steps: StepBlock) -> Array:
        """Make the column of one block, (*shape, width)."""

    def carried_after(self, features: Array, values: Array) -> Array:
        """Work out what it carries beyond a step, from that step's features and values. The numbers lie last."""
        return values[..., :0]

    def carried_after_gap(self, carried: Floats, n_steps: int | Integers) -> Floats:
        """Move what it carries across steps that have no row."""
        return carried


def distinct(*lists: Iterable[SideColumn]) -> tuple[SideColumn, ...]:
    """Join lists of columns, keeping the first of those that are equal."""
    return tuple(dict.fromkeys(column for columns in lists for column in columns))


def carrying(columns: Iterable[SideColumn]) -> list[PastColumn]:
    """Pick the columns for which a filter carries some numbers."""
    return [column for column in columns if isinstance(column, PastColumn) and column.n_carried]


def evidence_in(extras: Mapping[SideColumn, Array]) -> list[Array]:
    """Pick the values of the columns that make a row an observation by themselves."""
    return [values for column, values in extras.items() if column.is_evidence]


def without_evidence(extras: Mapping[SideColumn, Array]) -> dict[SideColumn, Array]:
    """Leave those columns out, for work on the features alone."""
    return {column: values for column, values in extras.items() if not column.is_evidence}


def has_evidence(extras: Extras, n_columns: int) -> Array:
    """Tell which observations have such a column, whatever else they lack. `extras` are as in a tile."""
    is_known = np.zeros(n_columns, bool)
    for numbers in evidence_in(extras):
        is_known |= ~np.isnan(numbers[:, :n_columns]).all(axis=0)
    return is_known


def blank_skipped(values: Floats, extras: Extras) -> None:
    """Set the `values` (features, columns) of the observations that lack a needed side column to NaN."""
    for column, numbers in extras.items():
        if column.when_missing == "keep":
            continue
        suits_kernel = numbers.shape[1] % TILE_STEP == 0 and numbers.flags.c_contiguous
        if suits_kernel and all_finite(numbers):
            continue
        lacking = np.flatnonzero(np.isnan(numbers).any(axis=0))
        if column.picks_model:
            values[:, lacking] = np.nan
        else:
            # An infinite value stays, so that it is still reported.
            values[:, lacking] = np.where(np.isinf(values[:, lacking]), values[:, lacking], np.nan)
