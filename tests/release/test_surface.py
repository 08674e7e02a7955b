"""The public names, arguments and flags. A line of surface.txt may be added to, but never changed or removed."""

import inspect
import typing
from pathlib import Path

import typer

import bigmix as bm
from bigmix.cli.main import app


def arguments(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            yield from (f"{name}({key}=)" for key in typing.get_args(parameter.annotation)[0].__annotations__)
        else:
            place = "*" if parameter.kind is parameter.KEYWORD_ONLY else position
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            yield f"{name}({place}: {parameter.name}{default})"


def flags(name, command):
    yield from (f"{name} {flag}" for parameter in command.params for flag in parameter.opts)
    for word, inner in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {word}", inner)


def surface():
    public = {name: getattr(bm, name) for name in bm.__all__} | {
        f"plot.{name}": getattr(bm.plot, name) for name in bm.plot.__all__
    }
    yield from public
    for name, item in public.items():
        if callable(item) and not (inspect.isclass(item) and issubclass(item, Exception)):
            yield from arguments(name, item)
    yield from flags("bigmix", typer.main.get_command(app))


def test_the_surface_is_the_released_one():
    assert sorted(surface()) == Path(__file__).with_name("surface.txt").read_text().splitlines()
