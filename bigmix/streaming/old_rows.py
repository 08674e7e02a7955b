"""Comparing the rows that an input gives again with the stored ones.

`rows` count along the input, `positions` along the result, and `places` along the stored rows of one `_Candidates`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bigmix.blocks.batches import batches_of
from bigmix.blocks.picking import values_at
from bigmix.data.checksums import differ, in_single_precision, no_checksums
from bigmix.data.time.overlap import Namesakes, find_namesakes, partners
from bigmix.kernels.memory import Array, Integers
from bigmix.streaming.identity import StoredRows
from bigmix.streaming.kept import KeptColumn, kept_columns
from bigmix.streaming.rejects import Reason, Rejects
from bigmix.streaming.repeats import Repeats, RepeatsInPlace
from bigmix.streaming.rescoring import changed_without_checksums

# Each pass holds some old rows in memory, and reads the stored ids and times once.
_ROWS_PER_PASS = 2**21
_MOST_PASSES = 32


class _Findings(NamedTuple):
    """What one pass over some old rows has found."""

    rejects: list[Rejects]
    unchecked: Repeats
    """The rows whose stored partners have no checksums, so that their values are still to be compared."""


@dataclass(frozen=True)
class OldRows:
    """The checks of the input's rows that are not new: by their checksums, and by their kept columns."""

    stored: StoredRows

    @cached_property
    def _kept(self) -> list[KeptColumn]:
        return kept_columns(self.stored)

    def rejects_in_place(self) -> Iterator[Rejects]:
        """The rejects of an input that begins with the stored rows, in their order."""
        yield from self._changed_in_place()
        n_stored = self.stored.result.length
        for start in range(0, n_stored, _ROWS_PER_PASS):
            rows = np.arange(start, min(start + _ROWS_PER_PASS, n_stored))
            for column in self._kept:
                yield from column.rejects(rows, rows)

    def _changed_in_place(self) -> Iterator[Rejects]:
        incoming = self.stored.incoming
        result = self.stored.result
        first_checked = result.n_without_checksums
        if first_checked:
            yield Rejects(Reason.CHANGED, changed_without_checksums(self.stored, RepeatsInPlace(first_checked)))
        if first_checked == result.length:
            return
        for start, (checksums,) in batches_of([incoming.checksums(slice(first_checked, result.length))]):
            rows = first_checked + start + np.arange(len(checksums))
            have_changed = differ(checksums, result.checksums_at(rows), incoming.values_per_entry)
            yield Rejects(Reason.CHANGED, rows[have_changed])

    def rejects_among(self, old: Integers) -> Iterator[Rejects]:
        """The rejects among the `old` rows, which rise. Each is paired with a stored row, and compared with it."""
        if not len(old):
            return
        # A stored row has one partner over all passes. Untouched pages of zeros take no memory.
        is_taken = np.zeros(self.stored.result.length, bool)
        unchecked = []
        rows_per_pass = max(_ROWS_PER_PASS, len(old) // _MOST_PASSES)
        for start in range(0, len(old), rows_per_pass):
            findings = self._pair_and_compare(old[start : start + rows_per_pass], is_taken)
            yield from findings.rejects
            unchecked.append(findings.unchecked)

        repeats = Repeats.joined(unchecked)
        if len(repeats.rows):
            yield Rejects(Reason.CHANGED, changed_without_checksums(self.stored, repeats))

    def _pair_and_compare(self, rows: Integers, is_taken: Array) -> _Findings:
        """Make one pass over some old rows. Their stored partners are marked in `is_taken`."""
        namesakes = find_namesakes(self.stored.identity.keys.at(rows), self.stored.keys)
        candidates = self._candidates(rows, namesakes, is_taken)
        places = candidates.pair_off(self._kept_codes(rows, candidates))
        rejects = list(_rejects_without_partner(rows, namesakes, places))

        paired = np.flatnonzero(places >= 0)
        repeats = Repeats(rows[paired], candidates.positions[places[paired]])
        is_taken[repeats.positions] = True

        has_checksum = repeats.positions >= self.stored.result.n_without_checksums
        checked = paired[has_checksum]
        have_changed = candidates.have_changed(checked, places[checked], self.stored.incoming.values_per_entry)
        rejects.append(Rejects(Reason.CHANGED, rows[checked[have_changed]]))

        for column in self._kept:
            rejects.extend(column.rejects(repeats.rows, repeats.positions))
        return _Findings(rejects, unchecked=repeats.where(~has_checksum))

    def _candidates(self, rows: Integers, namesakes: Namesakes, is_taken: Array) -> "_Candidates":
        """Gather the stored rows that have these rows' keys and no partner yet, and the checksums of both sides."""
        result = self.stored.result
        is_free = ~is_taken[namesakes.positions]
        positions = namesakes.positions[is_free]
        has_checksum = positions >= result.n_without_checksums
        checksums = no_checksums(len(rows))
        stored_checksums = no_checksums(len(positions))
        if has_checksum.any():
            span = slice(rows[0], rows[-1] + 1)
            checksums = values_at(self.stored.incoming.checksums(span), rows - span.start)
            stored_checksums[has_checksum] = result.checksums_at(positions[has_checksum])
        stored_keys = namesakes.stored_keys[is_free]
        return _Candidates(namesakes.incoming_keys, checksums, positions, stored_keys, stored_checksums)

    def _kept_codes(self, rows: Integers, candidates: "_Candidates") -> list[Integers]:
        """The codes of the kept columns, which are read only if several rows share an id and a time."""
        if not candidates.has_shared_keys:
            return []
        return [column.codes(rows, candidates.positions) for column in self._kept if column.incoming.ndim == 1]


def _rejects_without_partner(rows: Integers, namesakes: Namesakes, places: Integers) -> Iterator[Rejects]:
    """Reject the rows with no partner: as doubled if their key is stored, and as late if it is not."""
    unpaired = np.flatnonzero(places < 0)
    has_stored_key = np.isin(namesakes.incoming_keys[unpaired], namesakes.stored_keys)
    yield Rejects(Reason.LATE, rows[unpaired[~has_stored_key]])
    yield Rejects(Reason.DOUBLED, rows[unpaired[has_stored_key]])


def _pair_the_rest(places: Integers, incoming: list[Array], stored: list[Array]) -> None:
    """Fill in `places` for the rows with no partner, where a free stored row is equal in all these columns."""
    unpaired = np.flatnonzero(places < 0)
    free = np.setdiff1d(np.arange(len(stored[0])), places)
    among_free = partners([column[unpaired] for column in incoming], [column[free] for column in stored])
    has_partner = among_free >= 0
    places[unpaired[has_partner]] = free[among_free[has_partner]]


@dataclass(frozen=True)
class _Candidates:
    """Some old rows of the input, and the stored rows that they may be. A key is a number for an id and a time."""

    keys: Integers
    checksums: Array
    positions: Integers
    """The positions of those stored rows in the result."""
    stored_keys: Integers
    stored_checksums: Array

    @cached_property
    def has_shared_keys(self) -> bool:
        return not (pd.Index(self.stored_keys).is_unique and pd.Index(self.keys).is_unique)

    def pair_off(self, kept_codes: list[Integers]) -> Integers:
        """For each row, the place of its partner among the stored ones, or -1.

        Rows that share a key are paired in three rounds: by their values and their kept columns, then by their values,
        and last by the key alone.
        """
        if not self.has_shared_keys:
            return pd.Index(self.stored_keys).get_indexer(self.keys)

        n_stored = len(self.stored_keys)
        incoming = [self.keys, in_single_precision(self.checksums)]
        stored = [self.stored_keys, in_single_precision(self.stored_checksums)]
        incoming_codes = [codes[n_stored:] for codes in kept_codes]
        stored_codes = [codes[:n_stored] for codes in kept_codes]

        places = partners(incoming + incoming_codes, stored + stored_codes)
        _pair_the_rest(places, incoming, stored)
        _pair_the_rest(places, [self.keys], [self.stored_keys])
        return places

    def have_changed(self, indexes: Integers, places: Integers, n_values: int) -> Array:
        """Tell whether the rows at `indexes` in `keys` differ from their partners. A row holds `n_values` values."""
        incoming = self.checksums[indexes]
        stored = self.stored_checksums[places]
        # Rows that are alike in single precision may have paired off the wrong way round.
        is_alike = in_single_precision(incoming) == in_single_precision(stored)
        all_stored = pd.DataFrame({"key": self.stored_keys, "checksum": in_single_precision(self.stored_checksums)})
        has_a_twin = all_stored.duplicated(keep=False).to_numpy()[places]
        return differ(incoming, stored, n_values) & ~(is_alike & has_a_twin)
