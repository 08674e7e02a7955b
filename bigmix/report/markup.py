"""HTML. Every piece of text passes through `escape` here, and nowhere else builds tags."""

import base64
import math
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from bigmix.kernels.memory import Floats
from bigmix.report.figures import Picture

_MOST_ROWS, _MOST_COLUMNS = 256, 128
# Even if a name were to escape, the browser would run and fetch nothing.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
START = (
    '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
    f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
)
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2126; background: white; max-width: 1100px;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin-top: 2rem; border-bottom: 1px solid #d5d9dd }
.scroll { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; text-align: right; white-space: nowrap; border-bottom: 1px solid #eceef0 }
.facts th, .facts td { text-align: left; white-space: normal } .facts th { font-weight: normal; color: #59626b }
.pictures { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)); gap: 1rem;
  margin: 1rem 0 }
figure { margin: 0 } figure.wide { grid-column: 1 / -1 } img { width: 100% }
figcaption, p { color: #59626b; font-size: .9rem } summary { cursor: pointer; margin: .3rem 0 }
.warnings { background: #fff4e0; border-left: 4px solid #e69500; padding: .6rem 2rem }
.swatch { display: inline-block; width: .8em; height: .8em; margin-right: .5em }
"""


def _text(value: Any, digits: int = 5) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float | np.floating):
        return "missing" if math.isnan(value) else f"{value:,.{digits}g}"
    return escape(str(value))


def heading(text: str) -> str:
    return f"<h2>{escape(text)}</h2>"


def note(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def warnings(texts: Iterable[str]) -> str:
    return f'<ul class="warnings">{"".join(f"<li>{escape(text)}</li>" for text in texts)}</ul>'


def facts(values: Mapping[str, Any]) -> str:
    rows = (f"<tr><th>{escape(k)}</th><td>{_text(v, 10)}</td></tr>" for k, v in values.items() if v is not None)
    return f'<table class="facts">{"".join(rows)}</table>'


def table(frame: pd.DataFrame, colours: Floats | None = None) -> str:
    """With `colours`, each row begins with a swatch."""
    shown = frame.iloc[:_MOST_ROWS, :_MOST_COLUMNS]
    rows = ["".join(f"<th>{escape(str(name))}</th>" for name in shown.columns)]
    for i, row in enumerate(shown.itertuples(index=False, name=None)):
        cells = [_text(value) for value in row]
        if colours is not None:
            code = bytes(round(255 * share) for share in colours[i]).hex()
            cells[0] = f'<span class="swatch" style="background: #{code}"></span>{cells[0]}'
        rows.append("".join(f"<td>{cell}</td>" for cell in cells))
    cut = f"The first {len(shown):,} of {len(frame):,} rows and {shown.shape[1]:,} of {frame.shape[1]:,} columns."
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="scroll"><table>{body}</table></div>{note(cut) if shown.shape != frame.shape else ""}'


def folded(title: str, html: str) -> str:
    return f"<details><summary>{escape(title)}</summary>{html}</details>"


def pictures(items: Iterable[Picture]) -> str:
    figures = "\n".join(
        f'<figure class="{item.name}{" wide" * item.is_wide}"><img alt="{escape(item.caption)}" '
        f'src="data:image/png;base64,{base64.b64encode(item.png).decode()}">'
        f"<figcaption>{escape(item.caption)}</figcaption></figure>"
        for item in items
    )
    return f'<div class="pictures">{figures}</div>' if figures else ""


def page(title: str, parts: Iterable[str]) -> str:
    head = f'<meta name="viewport" content="width=device-width"><title>{escape(title)}</title><style>{_STYLE}</style>'
    body = "\n".join(parts)
    return f"{START}{head}</head><body>\n<h1>{escape(title)}</h1>\n{body}\n</body></html>\n"
