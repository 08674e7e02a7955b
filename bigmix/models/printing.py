"""A model's title and tables, as text and as HTML."""

import html
from collections.abc import Sequence

import pandas as pd

_MOST_ROWS = 24
_format_number = "{:.4g}".format


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}s" if count > 1 else f"{count} {noun}"


def as_text(title: str, classes: pd.DataFrame, slopes: Sequence[pd.DataFrame]) -> str:
    tables = [
        table.to_string(max_rows=_MOST_ROWS, max_cols=10, index=False, float_format=_format_number)
        for table in (classes.reset_index(), *slopes)
    ]
    return title + "\n" + "\n\n".join(tables)


def as_html(title: str, classes: pd.DataFrame, slopes: Sequence[pd.DataFrame]) -> str:
    tables = [classes.to_html(max_rows=_MOST_ROWS, max_cols=12, float_format=_format_number)]
    for table in slopes:
        tables.append(table.to_html(max_rows=_MOST_ROWS, max_cols=12, index=False, float_format=_format_number))
    return f"<div><p>{html.escape(title)}</p>{''.join(tables)}</div>"
