"""What `select` asks of a trainer."""

from collections.abc import Sequence
from typing import NamedTuple

from bigmix.data.containers import Data
from bigmix.data.observations import LayoutKeywords


class Contest(NamedTuple):
    """The forms that compete, which are every size with every type, and how they are judged."""

    sizes: Sequence[int]
    types: Sequence[str]
    criterion: str
    held_out: Data | float | None
    """Data to score the fits on, or the share of their own to leave out for that."""
    held_out_layout: LayoutKeywords
