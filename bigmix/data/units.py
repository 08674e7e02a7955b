"""Whether two spellings are one unit."""

import re
from functools import lru_cache
from itertools import combinations
from typing import Any

from bigmix.errors import BigmixError, import_extra

_FACTOR = re.compile(r"(?<![\d.])([^\W\d]+)(?:\^|\*\*)?-?(\d*)")


def _ratios_in(text: str, parse: Any) -> list[Any]:
    """The quantities that cancel in a unit, as mass does in `g kg-1`."""
    text = re.sub(r"\bpp[mbt]v\b", "mol/mol", text)
    factors = [parse(symbol + power) for symbol, power in _FACTOR.findall(text) if symbol != "per"]
    return [first for first, second in combinations(factors, 2) if first.is_convertible(second)]


@lru_cache
def are_one_unit(first: str, second: str) -> bool:
    if first == second:
        return True
    parse = import_extra("cf_units", "netcdf", f"Comparing the units {first!r} and {second!r}").Unit
    texts = [re.sub(r"\b(deg|degrees?) (?=[CFK])", r"\1_", text) for text in (first, second)]
    try:
        unit, other = map(parse, texts)
        if unit != other or unit.is_unknown():
            return False
        if unit.is_time_reference():
            return True
        ratios, other_ratios = (_ratios_in(text, parse) for text in texts)
    except ValueError:
        return False
    # To UDUNITS a fraction by mass and one by moles are both 1. A plain 1 may be either.
    return not (ratios and other_ratios) or all(any(map(ratio.is_convertible, other_ratios)) for ratio in ratios)


def require_units(name: object, fitted: str | None, found: str | None) -> None:
    if fitted is not None and found is not None and not are_one_unit(str(fitted), str(found)):
        raise BigmixError(
            f"{str(name)!r} has units {found!r}, but the model was fitted in {fitted!r}. "
            "Convert it, or correct its units attribute."
        )
