"""Rows of an input that are neither new nor stored, and the words that refuse them."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from bigmix.data.time.axes import zone_to_show
from bigmix.data.time.ends import late_step
from bigmix.data.time.spelling import spelled_time
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Integers
from bigmix.streaming.identity import Identity, StoredRows

_CANNOT_TELL_NEW_ROWS = (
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
    """A cell of a kept column that has changed."""

    column: Hashable
    stored: object
    incoming: object


@dataclass(frozen=True)
class Rejects:
    reason: Reason
    rows: Integers
    """Their positions in the input."""
    change: Change | None = None
    """What differs in the first of them, if that is a kept column."""


def _local_time(time: object, identity: Identity) -> str:
    """A time as the user knows it, by their own clock. Times with a zone are held in UTC."""
    return spelled_time(time, zone_to_show(identity.coords, identity.layout))


def _name_of(row: int, identity: Identity) -> str:
    """The words by which the user can find a row of the input."""
    dim = identity.incoming.dim
    layout = identity.layout
    position = f"position {row} along {dim!r}"
    if layout.time is None and not identity.is_shared(dim):
        return position
    key = next(identity.keys.at(np.array([row])).batches())
    if layout.time is None:
        return f"{dim}={key.ids[0]}"
    of_sequence = f" of {layout.sequence}={key.ids[0]}" if layout.sequence else ""
    return f"{layout.time}={_local_time(key.times[0], identity)}{of_sequence} ({position})"


def _out_of_turn(row: int, fault: str, stored: StoredRows) -> BigmixError:
    """The refusal of a row that does not come after its sequence's last stored step."""
    identity = stored.identity
    key = next(identity.keys.at(np.array([row])).batches())
    assert stored.ends.times is not None
    (last_time,) = stored.ends.times[stored.ends.places(identity.layout, key.ids)]
    time = _local_time(key.times[0], identity)
    return late_step(identity.layout, key.ids[0], time, _local_time(last_time, identity), fault)


def _what_changed(change: Change | None) -> str:
    if change is None:
        return "a value of it has changed"
    return f"its {change.column!r} has changed from {str(change.stored)!r} to {str(change.incoming)!r}"


def _ambiguous_row(rejects: Rejects, stored: StoredRows) -> BigmixError:
    """The refusal of a row that has a stored row's time and no id, and so may be that row or a late one."""
    name = _name_of(int(rejects.rows[0]), stored.identity)
    if rejects.reason is Reason.DOUBLED:
        fault = f"the input has more entries than are stored at {name}. Either one is late, or one is given twice"
    else:
        fault = (
            f"the entry at {name} has the time of a stored one, but differs from it. Either it is late, or it is the "
            f"stored one and {_what_changed(rejects.change)}"
        )
    return stored.result.refusal(
        f"{fault}; with no id, nothing tells which. Leave it out, or run on the whole history with overwrite. Append "
        "the rows of one time together, or name their id with sequence from the first append on."
    )


def refusal_of(rejects: Rejects, stored: StoredRows) -> BigmixError:
    """The error that names the first of the rejects, and says what to do."""
    identity = stored.identity
    row = int(rejects.rows[0])
    if rejects.reason is Reason.LATE:
        return _out_of_turn(row, ", and is not in the store", stored)
    if identity.layout.time is not None and not identity.is_unambiguous:
        return _ambiguous_row(rejects, stored)
    if rejects.reason is Reason.DOUBLED and identity.layout.time is not None:
        return _out_of_turn(row, ", and is in the input twice", stored)

    name = _name_of(row, identity)
    if rejects.reason is Reason.DOUBLED:
        return stored.result.refusal(f"the entry at {name} is stored, and is in the input twice. Leave one out.")
    if rejects.reason is Reason.UNPLACED:
        return stored.result.refusal(
            f"the entry at {name} has the place of a stored one, but the input does not show where those end, so "
            f"{_CANNOT_TELL_NEW_ROWS}."
        )

    fault = _what_changed(rejects.change)
    doubt = "" if identity.is_unambiguous else f" If it is another entry in the same place, {_CANNOT_TELL_NEW_ROWS}."
    return stored.result.refusal(
        f"the entry at {name} is stored, but {fault}. To take in corrected values, run on the "
        f"whole history with overwrite. To keep the stored scores, leave the entry out.{doubt}"
    )
