"""The innermost emissions of one that may be made of others."""

from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from bigmix.emissions.base import Emission, Tile
from bigmix.emissions.support.composite import Composite

T = TypeVar("T")


class Part(NamedTuple, Generic[T]):
    emission: Emission
    features: Sequence[T]


def parts_of(emission: Emission, features: Sequence[T]) -> Iterator[Part[T]]:
    """Yield the innermost emissions, and share out `features` among them.

    Principal components are fewer than the features, so behind them the parts get only the first of `features`.
    """
    if not isinstance(emission, Composite):
        yield Part(emission, features)
        return
    start = 0
    for member in emission.members.values():
        stop = start + member.n_features
        yield from parts_of(member, features[start:stop])
        start = stop


def tiles_of(emission: Emission, tile: Tile) -> Iterator[tuple[Emission, Tile]]:
    """Yield the innermost emissions, each with the tile that it sees."""
    if not isinstance(emission, Composite):
        yield emission, tile
        return
    for name, member_tile in emission.member_tiles(tile).items():
        yield from tiles_of(emission.members[name], member_tile)


def with_parts(emission: Emission, parts: Iterator[Emission]) -> Emission:
    """Put `parts` in the place of the innermost emissions, in the order of `parts_of`."""
    if not isinstance(emission, Composite):
        return next(parts)
    return emission.with_members({name: with_parts(member, parts) for name, member in emission.members.items()})
