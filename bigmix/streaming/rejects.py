"""Rows of an input that are neither new nor stored, and the words that refuse them."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from bigmix.data.time.ends import late_step
from bigmix.data.time.timeline import zone_in
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Integers
from bigmix.streaming.identity import Identity

_WHICH_ARE_NEW = (
    "nothing tells which are new. Give the whole history, or name each row's time and sequence from the first append on"
)


class Reason(StrEnum):
    LATE = "late"
    """It does not come after its sequence's last step, and is not stored."""
    DOUBLED = "doubled"
    """Another row of the input is the stored one with its id and time."""
    CHANGED = "changed"
    """It is stored, with other values."""
    UNPLACED = "unplaced"
    """Nothing tells whether it is stored."""


class Change(NamedTuple):
    """Of a cell of a kept column."""

    column: Hashable
    stored: object
    given: object


@dataclass(frozen=True)
class Rejects:
    reason: Reason
    rows: Integers
    """Their positions in the input."""
    change: Change | None = None
    """In the first of them, if it is a kept column that differs."""


def _shown(time: object, identity: Identity) -> object:
    """Times with a zone are held in UTC, and the user knows them by their own clock."""
    zone = zone_in(identity.coords, identity.layout.time)
    return time if zone is None else pd.Timestamp(time, tz="UTC").tz_convert(zone).isoformat()


def _name_of(row: int, identity: Identity) -> str:
    dim = identity.given.dim
    layout = identity.layout
    position = f"position {row} along {dim!r}"
    if layout.time is None and not identity.is_shared(dim):
        return position
    key = next(identity.keys.at(np.array([row])).batches())
    if layout.time is None:
        return f"{dim}={key.ids[0]}"
    of_sequence = f" of {layout.sequence}={key.ids[0]}" if layout.sequence else ""
    return f"{layout.time}={_shown(key.times[0], identity)}{of_sequence} ({position})"


def _out_of_turn(row: int, fault: str, identity: Identity) -> BigmixError:
    key = next(identity.keys.at(np.array([row])).batches())
    ends = identity.ends
    assert ends.times is not None
    (last,) = ends.times[ends.places(identity.layout, key.ids)]
    return late_step(identity.layout, key.ids[0], _shown(key.times[0], identity), _shown(last, identity), fault)


def refusal_of(rejects: Rejects, identity: Identity) -> BigmixError:
    """It names the first of them."""
    assert identity.result is not None
    row = int(rejects.rows[0])
    if rejects.reason is Reason.LATE:
        return _out_of_turn(row, ", and is not in the store", identity)
    if rejects.reason is Reason.DOUBLED and identity.layout.time is not None:
        return _out_of_turn(row, ", and is in the input twice", identity)
    name = _name_of(row, identity)
    if rejects.reason is Reason.DOUBLED:
        return identity.result.refusal(f": the entry at {name} is stored, and is in the input twice. Leave one out.")
    if rejects.reason is Reason.UNPLACED:
        return identity.result.refusal(
            f": the entry at {name} has the place of a stored one, but the input does not show where those end, so "
            f"{_WHICH_ARE_NEW}."
        )
    doubt = "" if identity.is_certain else f" If it is another entry in the same place, {_WHICH_ARE_NEW}."
    value = "a value of it has changed"
    if change := rejects.change:
        value = f"its {change.column!r} has changed from {str(change.stored)!r} to {str(change.given)!r}"
    return identity.result.refusal(
        f": the entry at {name} is stored, but {value}. To take in corrected values, run on the "
        f"whole history with overwrite. To keep the stored scores, leave the entry out.{doubt}"
    )
