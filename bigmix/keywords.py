"""Keywords that several public calls share, declared once and shown by each."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar, get_args

from bigmix.errors import listing

DEFAULT_MAX_ITER = 300
DEFAULT_TOL = 1e-6

F = TypeVar("F", bound=Callable[..., object])


def shows_keywords(defaults: type | None = None, **others: object) -> Callable[[F], F]:
    """Spell out `**keywords: Unpack[...]` for `help()`.

    Each default is the one among `others`, or else the attribute of `defaults`, or else None.
    """

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        *parameters, keywords = signature.parameters.values()
        (typed_dict,) = get_args(keywords.annotation)
        for name in typed_dict.__annotations__:
            default = others.get(name, getattr(defaults, name, None))
            parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default))
        vars(function)["__signature__"] = signature.replace(parameters=parameters)
        return function

    return decorate


def require_known(keywords: Mapping[str, object], known: Iterable[str]) -> None:
    """Refuse unknown keywords, as Python does for a function without `**keywords`."""
    unknown = keywords.keys() - known
    if unknown:
        raise TypeError(f"Unexpected keyword argument {listing(sorted(unknown))}.")
