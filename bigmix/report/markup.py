"""The contents of a report, and their rendering by page.html. Jinja escapes every value, so users' text stays text."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jinja2
import numpy as np
import pandas as pd

from bigmix.kernels.memory import Floats
from bigmix.report.figures import Picture

_MOST_ROWS = 256
_MOST_COLUMNS = 128
# Even if a name were to escape, the browser would run and fetch nothing.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
START = (
    '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
    f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
)
"""The first bytes of every report, by which an earlier one is known."""


@dataclass(frozen=True)
class PageTable:
    frame: pd.DataFrame
    colours: Floats | None = None
    """The colour of a swatch to begin each row with."""
    folded_under: str | None = None
    """The title to click on, if the table is hidden at first."""
    notes: Sequence[str] = ()

    @property
    def shown(self) -> pd.DataFrame:
        return self.frame.iloc[:_MOST_ROWS, :_MOST_COLUMNS]


class ModelSection(NamedTuple):
    facts: Mapping[str, object]
    pictures: list[Picture]
    tables: list[PageTable]


class ScoresSection(NamedTuple):
    sizes: str
    facts: Mapping[str, object]
    pictures: list[Picture]
    least_likely: PageTable | None
    has_impossible_steps: bool


def _cell_text(value: object, digits: int = 5) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float | np.floating):
        return "missing" if math.isnan(value) else f"{value:,.{digits}g}"
    return str(value)


def _hex_colour(rgb: Floats) -> str:
    return bytes(round(255 * share) for share in rgb).hex()


def _base64_text(content: bytes) -> str:
    return base64.b64encode(content).decode()


@dataclass(frozen=True)
class Page:
    """All that a report says."""

    title: str
    warnings: list[str]
    model: ModelSection
    scores: ScoresSection | None
    residual_pictures: list[Picture]
    fit_facts: Mapping[str, object]
    fit_pictures: list[Picture]
    signature: str

    def plot_names(self) -> list[str]:
        """List the kinds of plot on the page, in order."""
        score_pictures = self.scores.pictures if self.scores else []
        pictures = [*self.model.pictures, *score_pictures, *self.residual_pictures, *self.fit_pictures]
        return list(dict.fromkeys(picture.name for picture in pictures))

    def html(self) -> str:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("bigmix.report", "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        environment.filters.update(cell=_cell_text, hex_colour=_hex_colour, base64=_base64_text)
        return START + environment.get_template("page.html").render(page=self)
