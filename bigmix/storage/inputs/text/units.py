"""Telling a row of units from a row of data with words in it, such as "offline"."""

import re

from bigmix.storage.inputs.text.cells import is_gap, is_value, is_word
from bigmix.storage.inputs.text.records import Record
from bigmix.storage.inputs.text.sample import TextSample

_BRACKETED = re.compile(r"\((.*)\)|\[(.*)\]")
_SYMBOL = "[nuµμmcdhkMG]?(m|g|s|l|L|A|K|N|J|W|Wh|V|Pa|Hz|S|bar|mol|rad|B|Ohm|Ω)|h|hr|min|sec|d|yr|ft|in|lbs?|mi|ha|C|F"
_NAME = (
    "deg(rees?)?[ _]?([CFKNE]|celsius|north|east|true)?|celsius|fahrenheit|kelvin|radians?|percent|pct|counts?|"
    "(kilo|centi|milli)?(met(er|re)|gram|lit(er|re)|watt|volt|amp|second)s?|(minute|hour|day|week|month|year)s?|"
    "inch(es)?|feet|miles?|knots?|kts?|mph|kph|rpm|bpm|psi|psu|ntu|pp[mbt]|dba?|dbar|mb|mmhg|lux|tonnes?|usd|eur|gbp"
)
_POWER = r"(\^?-?[1-3]|[²³])?"
_FACTOR = f"({_SYMBOL}|(?i:{_NAME})){_POWER}"
_UNIT = re.compile(rf"[%‰$€£]|%.{{1,3}}|[°º] ?[A-Z]?|1/{_FACTOR}|{_FACTOR}([ /*·.]{_FACTOR})*")
# What a row of units has in a column of text.
_CAPTION = re.compile(r"(?i)units?:?|name|text|string|id|code")
# Data loggers add a row that says how each column was sampled.
_SAMPLING = {"", "Smp", "Avg", "Min", "Max", "Tot", "Std", "WVc"}


def without_brackets(cell: str) -> str:
    match = _BRACKETED.fullmatch(cell)
    if match is None:
        return cell
    return (match[1] or match[2] or "").strip()


def _possible_units(record: Record, sample: TextSample) -> list[str]:
    """List a record's words in the columns of numbers. The list is empty if anything shows that the record is data."""
    cells = sample.as_names(record)
    if cells is None or sample.has_values(record):
        return []

    in_text = [cell for i, cell in enumerate(cells) if i not in sample.typed and not is_gap(cell, sample.options)]
    if not all(_BRACKETED.fullmatch(cell) or _CAPTION.fullmatch(cell) for cell in in_text):
        return []

    words = {i: cells[i] for i in sample.numeric if is_word(cells[i], sample.options)}
    below = [row.cells for row in sample.records if row.line > record.line and len(row.cells) == sample.width]
    if any(row[i] == word for row in below for i, word in words.items()):  # A unit would not come again.
        return []
    return list(words.values())


def is_bracketed_units(record: Record, sample: TextSample) -> bool:
    """Tell whether a record has words above the numbers, and all of them are in brackets."""
    words = _possible_units(record, sample)
    if not all(map(_BRACKETED.fullmatch, words)):
        return False
    return any(is_word(without_brackets(word), sample.options) for word in words)


def is_bare_units(record: Record, sample: TextSample) -> bool:
    """Tell whether a record has a known unit above the numbers.

    Names such as `m` and `s` look the same, so the answer counts only under a header that is certain.
    """
    return any(_UNIT.fullmatch(without_brackets(word)) for word in _possible_units(record, sample))


def is_sampling_row(record: Record) -> bool:
    return any(record.cells) and set(record.cells) <= _SAMPLING


def units_by_column(record: Record, sample: TextSample) -> dict[int, str]:
    """Read a row of units, by the positions of the columns of numbers."""
    cells = sample.as_names(record) or []
    units = {i: without_brackets(cells[i]) for i in sample.numeric}
    return {i: unit for i, unit in units.items() if not is_gap(unit, sample.options) and not is_value(unit)}
