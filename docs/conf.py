"""Sphinx's settings; `make docs` builds the manual into build/manual."""

import re
from typing import Any

from bigmix.version import VERSION

project, release = "bigmix", VERSION
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme, html_show_copyright = "furo", False
myst_heading_anchors = 3
default_role = "code"
autodoc_typehints, autodoc_member_order = "none", "bysource"
autodoc_inherit_docstrings = False


def _as_rest(_app: Any, _what: str, _name: str, _item: Any, _options: Any, lines: list[str]) -> None:
    """Napoleon would take the description in "name : description" for a type."""
    text = re.sub(r"^(\w+)\n-{4,}$", r".. rubric:: \1\n", "\n".join(lines), flags=re.MULTILINE)
    lines[:] = re.sub(r"^(\w+(?:, \w+)*) : ", r"\1\n    ", text, flags=re.MULTILINE).split("\n")


def setup(app: Any) -> None:
    app.connect("autodoc-process-docstring", _as_rest)
