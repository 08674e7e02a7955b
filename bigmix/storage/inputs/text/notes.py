"""Telling a legend or a note below a table from its last rows."""

import re

from bigmix.storage.inputs.text.cells import is_value, is_word
from bigmix.storage.inputs.text.layout import TableLayout
from bigmix.storage.inputs.text.options import CsvOptions
from bigmix.storage.inputs.text.records import Record

_NOTE = re.compile(r"(?i)^[*#†©]|^(notes?|legend|key|sources?)$|\S:( |$)| = ")
"""It matches a footnote's mark, a heading by itself, a word that ends in a colon, or "a = b"."""
_WORDS_OF_A_SENTENCE = 4


def without_notes(records: list[Record], layout: TableLayout, options: CsvOptions) -> list[Record]:
    """Drop the notes at the end of a file's last records. Only notes below a blank line or an empty row are dropped."""
    end = len(records)
    has_note = False
    for i in reversed(range(len(records))):
        if records[i].is_empty:
            if has_note:
                end = i
        elif _is_note(records[i], records[:i], layout, options):
            has_note = True
        else:
            break
    return records[:end]


def _is_note(record: Record, above: list[Record], layout: TableLayout, options: CsvOptions) -> bool:
    """Tell whether a record is a note, and not a row with gaps or with a fault that must be refused."""
    width = len(layout.names)
    in_typed = [record.cells[i] for i in layout.typed if i < len(record.cells)]
    has_values = any(map(is_value, in_typed))
    is_sentence = len(" ".join(record.cells).split()) >= _WORDS_OF_A_SENTENCE
    reads_as_note = _is_marked(record) or is_sentence

    if len(record.cells) != width:
        has_words = any(is_word(cell, options) for cell in in_typed)
        return has_words or (reads_as_note and not has_values)
    if has_values:
        return False
    if 0 in layout.typed:
        return is_word(record.cells[0], options) and reads_as_note

    # The first column holds text, so this may be a row whose numbers are all missing. It is a note only if it begins
    # as notes do, and no row of the table does.
    rows = [row for row in above if len(row.cells) == width and any(is_value(row.cells[i]) for i in layout.typed)]
    return _is_marked(record) and bool(rows) and not any(map(_is_marked, rows))


def _is_marked(record: Record) -> bool:
    """Tell whether a record begins as notes do: with an asterisk, "Source", or a key and its meaning."""
    return bool(record.cells and _NOTE.search(record.cells[0]))
