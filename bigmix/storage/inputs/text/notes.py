"""Telling a legend or a note below a table from its last rows."""

import re

from bigmix.storage.inputs.text.cells import is_value, is_word
from bigmix.storage.inputs.text.layout import TableLayout
from bigmix.storage.inputs.text.options import CsvOptions
from bigmix.storage.inputs.text.records import Record

_NOTE = re.compile(r"(?i)^[*#†©]|^(notes?|legend|key|sources?)$|\S:( |$)| = ")
_WORDS_OF_A_SENTENCE = 4


def without_notes(records: list[Record], layout: TableLayout, options: CsvOptions) -> list[Record]:
    """The last records of a file, less the notes that a blank line or an empty row cuts off."""
    end = len(records)
    has_note = False
    for i in reversed(range(len(records))):
        if records[i].is_empty:
            end = i if has_note else end
        elif _is_note(records[i], records[:i], layout, options):
            has_note = True
        else:
            break
    return records[:end]


def _is_note(record: Record, above: list[Record], layout: TableLayout, options: CsvOptions) -> bool:
    width = len(layout.names)
    in_typed = [record.cells[i] for i in layout.typed if i < len(record.cells)]
    has_values = any(map(is_value, in_typed))
    has_words = any(is_word(cell, options) for cell in in_typed)
    is_marked = _is_marked(record)
    is_sentence = len(" ".join(record.cells).split()) >= _WORDS_OF_A_SENTENCE
    if len(record.cells) != width:
        return has_words if has_values else has_words or is_marked or is_sentence
    if has_values:
        return False
    if 0 in layout.typed:
        return is_word(record.cells[0], options) and (is_marked or is_sentence)
    # It begins in a column of text, so it is a row with no numbers, unless no row of the table is worded so.
    rows = [row for row in above if len(row.cells) == width and any(is_value(row.cells[i]) for i in layout.typed)]
    return is_marked and bool(rows) and not any(map(_is_marked, rows))


def _is_marked(record: Record) -> bool:
    return bool(record.cells and _NOTE.search(record.cells[0]))
