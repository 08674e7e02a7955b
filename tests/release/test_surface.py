"""The public names, members, arguments and flags. surface.txt may gain lines, but never change or lose one."""

import inspect
import pydoc
import re
from pathlib import Path

import pytest
import typer

import bigmix as bm
from bigmix import emissions
from bigmix.cli.main import app
from bigmix.models import Model


def arguments(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            yield f"{name}(**=)"
        else:
            place = "*" if parameter.kind is parameter.KEYWORD_ONLY else position
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            yield f"{name}({place}: {parameter.name}{default})"


def members(name, kind, bases):
    """Without those that one of `bases` gives it."""
    pinned = [base for base in bases if base is not kind and issubclass(kind, base)]
    for member in (member for member in dir(kind) if not member.startswith("_")):
        item = getattr(kind, member)
        if not any(hasattr(base, member) for base in (*pinned, tuple)):
            yield f"{name}.{member}"
            if inspect.isfunction(item) or inspect.ismethod(item):
                yield from (line for line in arguments(f"{name}.{member}", item) if not line.endswith(": self)"))


def flags(name, command):
    yield from (f"{name} {flag}" for parameter in command.params for flag in parameter.opts)
    for word, inner in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {word}", inner)


def surface(bases=(emissions.Emission, Model)):
    public = {name: getattr(bm, name) for name in bm.__all__} | {"models.Model": Model}
    public |= {f"plot.{name}": getattr(bm.plot, name) for name in bm.plot.__all__}
    yield from public
    yield from (f"emissions.{name}" for name in emissions.__all__)
    public |= {f"emissions.{name}": getattr(emissions, name) for name in emissions.__all__ if name not in public}
    for name, item in public.items():
        if callable(item) and item not in (bm.BigmixError, bm.BigmixWarning, emissions.Emission, Model):
            yield from arguments(name, item)
        if inspect.isclass(item) and not issubclass(item, Exception):
            yield from members(name, item, bases)
    yield from (f"sklearn.GaussianMixture.{name}" for name in vars(bm.sklearn.GaussianMixture) if name[0] != "_")
    yield from flags("bigmix", typer.main.get_command(app))


PINNED = set(Path(__file__).with_name("surface.txt").read_text().splitlines())


def test_all_that_is_pinned_is_still_there():
    found = set(surface(bases=()))
    assert not PINNED - found - {re.sub(r"\(\*: (\w+)=.*", r"(\1=)", line) for line in found}


def test_all_that_is_public_is_pinned():
    assert not set(surface()) - PINNED


@pytest.mark.parametrize("call", [bm.fit_mixture, bm.fit_hmm, bm.refine, bm.select, bm.score, bm.impute, bm.forecast])
def test_help_shows_the_keywords(call):
    shown = pydoc.render_doc(call, renderer=pydoc.plaintext)
    assert "sample_weight=None" in shown
    assert "Unpack" not in shown
