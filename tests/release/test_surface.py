"""The names, members and arguments that docs/api.md shows, and the commands' flags. surface.txt pins them."""

import inspect
import pkgutil
import pydoc
import re
from pathlib import Path

import pytest
import typer

import bigmix as bm
from bigmix.cli.main import app
from tests.builders import REPOSITORY

DIRECTIVE = re.compile(r"^\.\. auto(\w+):: bigmix\.([\w.]+)\n(?:   :members: (.+(?:\n      .+)*))?", re.MULTILINE)
PINNED = set(Path(__file__).with_name("surface.txt").read_text().splitlines())


def arguments(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            yield f"{name}(**=)"
        elif parameter.name != "self":
            place = "*" if parameter.kind is parameter.KEYWORD_ONLY else position
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            yield f"{name}({place}: {parameter.name}{default})"


def members(name, kind, listed):
    for member in listed:
        assert hasattr(kind, member) or any(member in inspect.get_annotations(base) for base in kind.__mro__)
        yield f"{name}.{member}"
        if callable(getattr(kind, member, None)):
            yield from arguments(f"{name}.{member}", getattr(kind, member))


def flags(name, command):
    yield from (f"{name} {flag}" for parameter in command.params for flag in parameter.opts)
    for word, inner in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {word}", inner)


def is_built_by_users(name):
    """The other classes come from bigmix, so their constructors are no part of the surface."""
    is_result = name in ("Fit", "GroupFit", "Selection", "ModelArray")
    return name in ("emissions.Finding", "sklearn.GaussianMixture") or (name in bm.__all__ and not is_result)


def surface():
    for directive, name, listed in DIRECTIVE.findall((REPOSITORY / "docs/api.md").read_text()):
        item = pkgutil.resolve_name(f"bigmix.{name}")
        yield name
        if directive == "module":
            yield from members(name, item, item.__all__)
        elif directive == "function" or (directive == "class" and is_built_by_users(name)):
            yield from arguments(name, item)
        yield from members(name, item, re.findall(r"\w+", listed))
    yield from flags("bigmix", typer.main.get_command(app))


def test_all_that_is_pinned_is_still_there():
    assert not PINNED - set(surface())


def test_all_that_the_reference_shows_is_pinned():
    assert not set(surface()) - PINNED


@pytest.mark.parametrize("call", [bm.fit_mixture, bm.fit_hmm, bm.refine, bm.select, bm.score, bm.impute, bm.forecast])
def test_help_shows_the_keywords(call):
    shown = pydoc.render_doc(call, renderer=pydoc.plaintext)
    assert "sample_weight=None" in shown
    assert "Unpack" not in shown
