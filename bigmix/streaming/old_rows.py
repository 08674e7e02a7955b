"""Comparing the rows that an input gives again with the stored ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bigmix.blocks.batches import batches_of
from bigmix.blocks.picking import values_at
from bigmix.data.checksums import differ, in_single_precision, no_checksums
from bigmix.data.time.overlap import Namesakes, find_namesakes, partners
from bigmix.kernels.memory import Array, Integers
from bigmix.storage.results.stored_result import StoredResult
from bigmix.streaming.identity import Identity
from bigmix.streaming.kept import KeptColumn, kept_columns
from bigmix.streaming.rejects import Reason, Rejects
from bigmix.streaming.rescoring import changed_without_checksums

# Each pass holds some old rows in memory, and reads the stored ids and times once.
_ROWS_PER_PASS = 2**21
_MOST_PASSES = 32


def _are_repeated(keys: Integers, checksums: Array) -> Array:
    return pd.DataFrame({"key": keys, "checksum": in_single_precision(checksums)}).duplicated(keep=False).to_numpy()


@dataclass(frozen=True)
class _Pass:
    """Some old rows, and the stored rows that they may be."""

    keys: Integers
    checksums: Array
    stored_keys: Integers
    stored_checksums: Array

    @cached_property
    def has_namesakes(self) -> bool:
        """Whether several rows share an id and a time."""
        return not (pd.Index(self.stored_keys).is_unique and pd.Index(self.keys).is_unique)

    def pair_off(self, kept_codes: list[Integers]) -> Integers:
        """For each row, the place of its partner among the stored ones, or -1.

        Among namesakes, those with equal values go together, and first of all those with equal kept columns too.
        """
        if not self.has_namesakes:
            return pd.Index(self.stored_keys).get_indexer(self.keys)
        n_stored = len(self.stored_keys)
        given = [self.keys, in_single_precision(self.checksums), *(codes[n_stored:] for codes in kept_codes)]
        stored = [self.stored_keys, in_single_precision(self.stored_checksums)]
        stored += [codes[:n_stored] for codes in kept_codes]
        places = partners(given, stored)
        for n_columns in (2, 1):
            lonely = np.flatnonzero(places < 0)
            free = np.setdiff1d(np.arange(n_stored), places)
            wanted = [column[lonely] for column in given[:n_columns]]
            offered = [column[free] for column in stored[:n_columns]]
            places[lonely] = np.append(free, -1)[partners(wanted, offered)]
        return places

    def have_changed(self, rows: Integers, places: Integers, n_values: int) -> Array:
        given = self.checksums[rows]
        stored = self.stored_checksums[places]
        # Rows that are alike in single precision may have paired off the wrong way round.
        is_alike = in_single_precision(given) == in_single_precision(stored)
        may_be_swapped = is_alike & _are_repeated(self.stored_keys, self.stored_checksums)[places]
        return differ(given, stored, n_values) & ~may_be_swapped


@dataclass(frozen=True)
class OldRows:
    identity: Identity
    result: StoredResult

    @cached_property
    def _kept(self) -> list[KeptColumn]:
        return kept_columns(self.identity, self.result)

    def rejects_in_place(self) -> Iterator[Rejects]:
        """Of an input that begins with the stored rows, in their order."""
        yield from self._changed_in_place()
        for start in range(0, self.result.length, _ROWS_PER_PASS):
            rows = np.arange(start, min(start + _ROWS_PER_PASS, self.result.length))
            for column in self._kept:
                yield from column.rejects(rows, rows)

    def _changed_in_place(self) -> Iterator[Rejects]:
        given = self.identity.given
        first = self.result.n_without_checksums
        if first:
            yield Rejects(Reason.CHANGED, changed_without_checksums(self.identity, slice(first), slice(first)))
        if first == self.result.length:
            return
        for start, (checksums,) in batches_of([given.checksums(slice(first, self.result.length))]):
            rows = first + start + np.arange(len(checksums))
            stored = self.result.checksums_at(rows)
            yield Rejects(Reason.CHANGED, rows[differ(checksums, stored, given.values_per_entry)])

    def _pass(self, rows: Integers, namesakes: Namesakes, positions: Integers, is_free: Array) -> _Pass:
        has_checksum = positions >= self.result.n_without_checksums
        checksums = no_checksums(len(rows))
        stored = no_checksums(len(positions))
        if has_checksum.any():
            checksums = values_at(self.identity.given.checksums(slice(rows[0], rows[-1] + 1)), rows - rows[0])
            stored[has_checksum] = self.result.checksums_at(positions[has_checksum])
        return _Pass(namesakes.given_keys, checksums, namesakes.stored_keys[is_free], stored)

    def rejects_among(self, old: Integers) -> Iterator[Rejects]:
        """Of rows that are not new, in any order. Their positions in the input rise."""
        if not len(old):
            return
        # Only the pages of this that are written to take any memory.
        is_taken = np.zeros(self.result.length, bool)
        unchecked_rows = []
        unchecked_positions = []
        step = max(_ROWS_PER_PASS, len(old) // _MOST_PASSES)
        for start in range(0, len(old), step):
            rows = old[start : start + step]
            namesakes = find_namesakes(self.identity.keys.at(rows), self.identity.stored_keys)
            is_free = ~is_taken[namesakes.positions]
            positions = namesakes.positions[is_free]
            comparison = self._pass(rows, namesakes, positions, is_free)
            telling = [column for column in self._kept if comparison.has_namesakes and column.given.ndim == 1]
            places = comparison.pair_off([column.codes(rows, positions) for column in telling])

            lonely = np.flatnonzero(places < 0)
            is_stored = np.isin(namesakes.given_keys[lonely], namesakes.stored_keys)
            yield Rejects(Reason.LATE, rows[lonely[~is_stored]])
            yield Rejects(Reason.DOUBLED, rows[lonely[is_stored]])

            paired = np.flatnonzero(places >= 0)
            stored_at = positions[places[paired]]
            is_taken[stored_at] = True
            has_checksum = stored_at >= self.result.n_without_checksums
            checked = paired[has_checksum]
            have_changed = comparison.have_changed(checked, places[checked], self.identity.given.values_per_entry)
            yield Rejects(Reason.CHANGED, rows[checked[have_changed]])
            for column in self._kept:
                yield from column.rejects(rows[paired], stored_at)
            unchecked_rows.append(rows[paired[~has_checksum]])
            unchecked_positions.append(stored_at[~has_checksum])

        rows = np.concatenate(unchecked_rows)
        if len(rows):
            changed = changed_without_checksums(self.identity, rows, np.concatenate(unchecked_positions))
            yield Rejects(Reason.CHANGED, changed)
