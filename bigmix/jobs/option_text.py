"""Lists, pairs and ranges as a flag spells them.

A job file may spell them so too, or as YAML's own lists and mappings. Whatever is not such text passes through, for
the schema to accept or refuse.
"""

import math
import re

from bigmix import limits


def _names_in(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def parse_names(value: object) -> object:
    """Read `a,b` as a list."""
    return _names_in(value) if isinstance(value, str) else value


def parse_dims(value: object) -> object:
    """Read `lat,lon` as a list, and a single dimension as its name."""
    names = value
    if isinstance(value, str) and "," in value:
        names = _names_in(value)
    if isinstance(names, list) and len(names) == 1:
        return names[0]
    return names


def parse_pairs(value: object) -> object:
    """Read `a=1,b=2` as a mapping. Only a comma after a value ends a pair, so a name may have one."""
    if not isinstance(value, str) or "=" not in value:
        return value

    pairs = {}
    pending = []
    for piece in value.split(","):
        pending.append(piece)
        if "=" in piece:
            name, _, item = ",".join(pending).rpartition("=")
            pairs[name.strip(" ,")] = item.strip()
            pending = []

    rest = ",".join(pending).strip(" ,")
    if rest:
        raise ValueError(f"{rest!r} needs a value, as name=value")
    return pairs


def parse_pca(value: object) -> object:
    """Read one size, or one for each variable. `1.0` is a share of variance, though `1` is a number of components."""
    parsed = parse_pairs(value)
    if isinstance(parsed, dict):
        return {name: parse_pca(item) for name, item in parsed.items()}
    if isinstance(parsed, str) and re.fullmatch(r"1\.0*", parsed):
        return 1.0
    return parsed


def parse_prior(value: object) -> object:
    """Read YAML's null and Python's None as `none`, and refuse in one sentence what is no word or strength."""
    text = str(value).lower()
    if text in ("auto", "weak", "none"):
        return text
    try:
        strength = float(text)
    except ValueError:
        strength = math.nan
    if not 0 <= strength < math.inf:
        raise ValueError("it must be weak, none, or a strength of at least 0")
    return strength


def _range_of_sizes(text: str) -> range:
    """Read one size, or a range that includes both of its ends."""
    ends = re.split(r"-|\.\.", text)
    refusal = f"{text!r} is neither a size such as 3 nor a rising range such as 2-5"
    if len(ends) > 2:
        raise ValueError(refusal)
    try:
        first = int(ends[0])
        last = int(ends[-1])
    except ValueError:
        raise ValueError(refusal) from None
    if first > last:
        raise ValueError(refusal)

    limits.COMPONENTS.require(last)
    return range(first, last + 1)


def parse_sizes(text: str) -> list[int]:
    """Read `1-3,5` or `1..3,5` as a list of sizes, each once."""
    sizes: list[int] = []
    for item in _names_in(text):
        sizes += _range_of_sizes(item)
    return list(dict.fromkeys(sizes))
