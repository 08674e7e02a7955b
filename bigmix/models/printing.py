"""A model's title and tables, as text and as HTML. Whatever is left out, a note says so."""

import html
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bigmix.emissions.base import Emission
from bigmix.emissions.projected import preprocessing_of
from bigmix.errors import listing
from bigmix.models.feature_columns import Column
from bigmix.schema import Feature

_LINE_WIDTH = 120
_MOST_COLUMNS_ACROSS = 12
# A variable with more columns than the first number, such as a map, is shown by as many as the second.
_MOST_OF_A_VARIABLE = 200
_SHOWN_OF_A_VARIABLE = 12
_MOST_ROWS = 1000
_NO_VALUE = "-"
_format_number = "{:.4g}".format


class Printout(NamedTuple):
    """What is shown of a model."""

    title: str
    classes: pd.DataFrame
    """It has a row for each class."""
    slopes: Sequence[pd.DataFrame]
    notes: Sequence[str]

    @property
    def is_wide(self) -> bool:
        """Whether a page shows the classes better as columns."""
        n_classes, n_columns = self.classes.shape
        return n_columns > max(n_classes, _MOST_COLUMNS_ACROSS)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}s" if count > 1 else f"{count} {noun}"


def _few_of(variable: str, columns: Sequence[Column]) -> tuple[list[Column], str]:
    """Choose the first features of a map or the likeliest of many categories, and say so."""
    n_features = len({column.feature for column in columns})
    if n_features == 1:
        likeliest = np.argsort([-np.nanmax(column.values) for column in columns], kind="stable")
        shown = [columns[i] for i in np.sort(likeliest[:_SHOWN_OF_A_VARIABLE])]
        note = f"Only the likeliest {len(shown)} of the {len(columns):,} categories of {variable} are shown."
    else:
        shown = list(columns[:_SHOWN_OF_A_VARIABLE])
        n_shown = len({column.feature for column in shown})
        note = f"Only the first {n_shown} of the {n_features:,} features of {variable} are shown."
    return shown, f"{note} model.table() has them all."


def columns_to_show(columns: Sequence[Column], features: Sequence[Feature]) -> tuple[list[Column], list[str]]:
    """Keep every variable, but only a few columns of one that has hundreds. Give notes on what is left out."""
    by_variable: dict[str, list[Column]] = {}
    for column in columns:
        if column.feature is not None:
            by_variable.setdefault(features[column.feature].variable or "the data", []).append(column)

    hidden = set()
    notes = []
    for variable, of_variable in by_variable.items():
        if len(of_variable) > _MOST_OF_A_VARIABLE:
            shown, note = _few_of(variable, of_variable)
            hidden |= {column.heading for column in of_variable} - {column.heading for column in shown}
            notes.append(note)

    kept = [column for column in columns if column.heading not in hidden]
    if len(kept) > _MOST_ROWS:
        notes.append(f"The table stops before {kept[_MOST_ROWS].heading}. model.table() has the rest.")
    return kept[:_MOST_ROWS], notes


def notes_on(
    emission: Emission, features: Sequence[Feature], unrecorded: Sequence[tuple[int, int]], class_dim: str
) -> list[str]:
    """Explain the blanks of the table, and what its spreads lack."""
    notes = []
    for k in sorted({k for k, _ in unrecorded}):
        names = [str(features[i]) for of_class, i in unrecorded if of_class == k]
        notes.append(f"{class_dim.capitalize()} {k} had no recorded value of {listing(names)}.")
    if preprocessing_of(emission).principal_axes:
        notes.append("The spreads leave out the variance of the axes that pca dropped.")
    return notes


def slopes_to_show(tables: Sequence[pd.DataFrame]) -> tuple[list[pd.DataFrame], list[str]]:
    """Cut long tables of slopes short, with notes that say so."""
    notes = [
        f"Only the first {_MOST_OF_A_VARIABLE} of {len(table):,} slopes are shown. model.parameters has them all."
        for table in tables
        if len(table) > _MOST_OF_A_VARIABLE
    ]
    return [table.head(_MOST_OF_A_VARIABLE) for table in tables], notes


def _cell_text(value: object) -> str:
    if isinstance(value, float):
        return _NO_VALUE if np.isnan(value) else _format_number(value)
    return str(value)


def _classes_as_text(classes: pd.DataFrame) -> str:
    """Give each class a line if that fits, and otherwise a column."""
    across = classes.reset_index().to_string(index=False, float_format=_format_number, na_rep=_NO_VALUE)
    if len(across.partition("\n")[0]) <= _LINE_WIDTH:
        return across
    with pd.option_context("display.max_colwidth", None):
        return classes.map(_cell_text).T.to_string(line_width=_LINE_WIDTH)


def as_text(printout: Printout) -> str:
    slopes = [table.to_string(index=False, float_format=_format_number) for table in printout.slopes]
    tables = "\n\n".join([_classes_as_text(printout.classes), *slopes])
    return "\n".join([printout.title, tables, *printout.notes])


def as_html(printout: Printout) -> str:
    cells = printout.classes.map(_cell_text)
    tables = [(cells.T if printout.is_wide else cells).to_html()]
    tables += [table.to_html(index=False, float_format=_format_number) for table in printout.slopes]
    notes = [f"<p>{html.escape(note)}</p>" for note in printout.notes]
    return f"<div><p>{html.escape(printout.title)}</p>{''.join([*tables, *notes])}</div>"
