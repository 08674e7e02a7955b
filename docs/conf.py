"""Sphinx's settings; `make docs` builds the manual into build/manual."""

import re
from typing import Any

from bigmix.version import VERSION

project, release = "bigmix", VERSION
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_show_copyright = "furo", False
myst_heading_anchors = 3
default_role = "code"
autodoc_typehints, autodoc_member_order = "none", "bysource"
autodoc_inherit_docstrings = False
napoleon_google_docstring, napoleon_use_param, napoleon_use_ivar = False, False, True


def _descriptions_below(_app: Any, _what: str, _name: str, _item: Any, _options: Any, lines: list[str]) -> None:
    """A docstring's "name : description" has the description where NumPy's style has a type."""
    lines[:] = [part for line in lines for part in re.sub(r"^(\w+(?:, \w+)*) : ", "\\1\n    ", line).split("\n")]


def setup(app: Any) -> None:
    app.connect("autodoc-process-docstring", _descriptions_below, priority=100)
