"""Whether two spellings are one unit."""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import combinations
from typing import Protocol, Self

from bigmix.errors import BigmixError, import_extra

_FACTOR = re.compile(r"(?<![\d.])([^\W\d]+)(?:\^|\*\*)?-?(\d*)")


class _Unit(Protocol):
    def is_convertible(self, other: Self) -> bool: ...


def _ratios_in(text: str, parse: Callable[[str], _Unit]) -> list[_Unit]:
    """Find the quantities that cancel in a unit, as mass does in `g kg-1`."""
    text = re.sub(r"\bpp[mbt]v\b", "mol/mol", text)
    factors = [parse(symbol + power) for symbol, power in _FACTOR.findall(text) if symbol != "per"]
    return [first for first, second in combinations(factors, 2) if first.is_convertible(second)]


def _with_joined_degrees(text: str) -> str:
    """Spell `degrees C` as one word, or UDUNITS would read an angle times a coulomb."""
    return re.sub(r"\b(deg|degrees?) (?=[CFK])", r"\1_", text)


@lru_cache
def are_one_unit(first: str, second: str) -> bool:
    if first == second:
        return True
    parse = import_extra("cf_units", "netcdf", f"Comparing the units {first!r} and {second!r}").Unit
    first = _with_joined_degrees(first)
    second = _with_joined_degrees(second)
    try:
        unit = parse(first)
        if unit != parse(second) or unit.is_unknown():
            return False
        if unit.is_time_reference():
            return True
        first_ratios = _ratios_in(first, parse)
        second_ratios = _ratios_in(second, parse)
    except ValueError:
        return False

    # To UDUNITS a fraction by mass and one by moles are both 1. A plain 1 may be either.
    if not first_ratios or not second_ratios:
        return True
    return all(any(map(ratio.is_convertible, second_ratios)) for ratio in first_ratios)


def require_units(name: object, fitted: str | None, actual: str | None) -> None:
    """Refuse data in other units than the model's, where both have any."""
    if fitted is not None and actual is not None and not are_one_unit(str(fitted), str(actual)):
        raise BigmixError(
            f"{str(name)!r} has units {actual!r}, but the model was fitted in {fitted!r}. "
            "Convert it, or correct its units attribute."
        )
