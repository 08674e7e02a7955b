"""A checksum for each entry along one dimension, which depends on the values but not on the route they took.

It has three parts. Each is a sum over the entry's values, so neither chunks nor the order of dimensions count.

- `_SINGLE` hashes the values in single precision, which is all that a route through float32 keeps.
- `_WIDE` hashes the places of the values that single precision does not hold.
- `_REST` adds up what those lose. It is not hashed, so it can be compared with a tolerance for text's last digits.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import dask.array as da
import numpy as np

from bigmix.blocks.origin import Origin, with_origin
from bigmix.blocks.positions import scrambled
from bigmix.blocks.source import Source
from bigmix.kernels.memory import Array, Floats
from bigmix.posterior.categories import Vocabulary, encoded, without_unseen

Checksums: TypeAlias = Array | da.Array
"""An array (entries, 3) of uint32."""

_SINGLE = 0
_WIDE = 1
_REST = 2
_N_PARTS = 3
_REST_UNIT = 2.0**-38
"""The unit of `_REST`, as a share of the value. Readers of text differ by less."""
_VALUES_AT_ONCE = 2**16


def no_checksums(n_entries: int) -> Array:
    return np.zeros((n_entries, _N_PARTS), np.uint32)


def _sums(values: Floats, salts: Array) -> Array:
    """Take the checksums of `values` (entries, places), with a salt for each place."""
    with np.errstate(all="ignore"):
        single = values.astype(np.float32)
        is_in_range = np.isfinite(single) & (np.abs(single) >= np.finfo(np.float32).tiny)
        rounded = np.where(is_in_range, single, values)
        rest = np.where(is_in_range, (values - rounded) / np.abs(values), 0.0)

    # Zero has two signs, and NaN has many forms.
    bits = np.where(np.isnan(rounded), np.nan, rounded + 0.0).view(np.uint64)
    # A factor from 1 to 2 for each place shows values that have changed places.
    factors = 1 + (salts >> np.uint64(40)) / 2**24
    units = np.rint(rest * (factors / _REST_UNIT)).astype(np.int64)

    sums = no_checksums(len(values))
    sums[:, _SINGLE] = scrambled(bits ^ salts).sum(axis=1)
    sums[:, _WIDE] = (salts * (units != 0)).sum(axis=1)
    sums[:, _REST] = units.sum(axis=1)
    return sums


@dataclass(frozen=True)
class _Columns:
    """One array of a source, with the entries along its first axis and some columns along its last."""

    first: int
    """The number of its first column among all."""
    vocabularies: Sequence[Vocabulary]
    grid: tuple[int, ...]
    """The lengths of the axes between."""

    def _salts(self, corner: Sequence[int], shape: Sequence[int]) -> Array:
        """Hash the place of each value of one entry of a block, by its cell and its column."""
        cells = np.zeros(1, np.uint64)
        for length, start, count in zip(self.grid, corner[1:-1], shape[1:-1], strict=True):
            cells = np.add.outer(cells * np.uint64(length), np.arange(start, start + count, dtype=np.uint64)).ravel()
        columns = np.arange(shape[-1], dtype=np.uint64) + np.uint64(1 + self.first + corner[-1])
        return scrambled(np.add.outer(scrambled(cells), columns)).ravel()

    def checksums(self, block: Array, corner: Sequence[int]) -> Array:
        """Take the checksums of a block that begins at `corner`."""
        salts = self._salts(corner, block.shape)
        vocabularies = self.vocabularies[corner[-1] : corner[-1] + block.shape[-1]]
        sums = no_checksums(len(block))
        if not block.size:
            return sums

        step = max(_VALUES_AT_ONCE // len(salts), 1)
        for start in range(0, len(block), step):
            values = block[start : start + step]
            if any(vocabularies):
                # Scoring refuses an unseen or infinite category, and says where it is.
                values = without_unseen(vocabularies, values)
                values[(values == np.inf) | (values == -np.inf)] = np.nan
                (values,) = encoded([values], vocabularies)
            sums[start : start + step] = _sums(np.asarray(values, np.float64).reshape(-1, len(salts)), salts)
        return sums


def _of_block(block: Array, columns: _Columns, block_info: Mapping[int, dict] | None = None) -> Array:
    """Take the checksums of one Dask block, with an axis of length 1 for each that is summed afterwards."""
    assert block_info is not None  # Dask fills it in.
    corner = [start for start, _ in block_info[0]["array-location"]]
    return np.expand_dims(columns.checksums(block, corner), tuple(range(1, block.ndim)))


def _array_checksums(array: Array | da.Array, columns: _Columns) -> Checksums:
    if not isinstance(array, da.Array):
        return columns.checksums(np.asarray(array), [0] * array.ndim)
    chunks = (array.chunks[0], *((1,) * count for count in array.numblocks[1:]), (_N_PARTS,))
    meta = np.empty((0,) * len(chunks), np.uint32)
    of_blocks = array.map_blocks(
        _of_block, columns, chunks=chunks, new_axis=array.ndim, meta=meta, token="bigmix-checksums"
    )
    return of_blocks.sum(axis=tuple(range(1, array.ndim)), dtype=np.uint32)


def _made_from(checksums: da.Array, *inputs: object, span: Sequence[int] = ()) -> da.Array:
    """Note the origin of lazy checksums, so that a write of them can be resumed."""
    return with_origin(checksums, Origin({"checksums": list(span)}, inputs))


def checksums_along(source: Source, dim: str, vocabularies: Sequence[Vocabulary]) -> Checksums:
    """Take the checksums of a source's features and side columns. They are lazy if the source is."""
    dims = source.places.dims
    axes = [dims.index(name) for name in (dim, *sorted(set(dims) - {dim}))]
    if not source.n_rows:
        return no_checksums(source.shape[axes[0]])
    grid = tuple(source.shape[axis] for axis in axes[1:])

    total = no_checksums(1)
    lazy = []
    first = 0
    for array in source.columns:
        stop = first + array.shape[-1]
        columns = _Columns(first, tuple(vocabularies[first:stop]), grid)
        sums = _array_checksums(array.transpose(*axes, len(dims)), columns)
        if isinstance(sums, da.Array):
            lazy.append(sums)
        else:
            total = total + sums
        first = stop

    if not lazy:
        return total
    return _made_from(da.stack(lazy).sum(axis=0, dtype=np.uint32) + total, *source.columns)


def joined_checksums(earlier: Array, later: Checksums) -> Checksums:
    if not isinstance(later, da.Array):
        return np.concatenate([earlier, later])
    return _made_from(da.concatenate([earlier, later]), earlier, later)


def checksums_between(checksums: Checksums, start: int, stop: int) -> Checksums:
    """Pick the checksums of some entries, in one chunk if they are lazy."""
    if not isinstance(checksums, da.Array):
        return checksums[start:stop]
    part = checksums[start:stop].rechunk(-1)
    # Under a name of its own, since the whole may be its only part and has an origin already.
    return _made_from(part.map_blocks(np.ascontiguousarray, meta=part), checksums, span=(start, stop))


def in_single_precision(checksums: Array) -> Array:
    """Pick the part that stays the same if the values pass through float32 or text."""
    return checksums[:, _SINGLE]


def differ(current: Array, stored: Array, n_values: int) -> Array:
    """Tell for each entry of `n_values` values whether any has changed."""
    have_one_precision = current[:, _WIDE] == stored[:, _WIDE]
    distance = np.abs((current[:, _REST] - stored[:, _REST]).view(np.int32))
    is_beyond_rounding = distance > 4 * math.sqrt(n_values)
    return (current[:, _SINGLE] != stored[:, _SINGLE]) | (have_one_precision & is_beyond_rounding)
