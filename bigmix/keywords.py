"""Keywords that several public calls share, declared once and shown by each."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_args

from bigmix.errors import listing

DEFAULT_MAX_ITER = 300
DEFAULT_TOL = 1e-6

F = TypeVar("F", bound=Callable[..., Any])


def shows_keywords(defaults: type | None = None) -> Callable[[F], F]:
    """Spell out `**keywords: Unpack[...]` for `help()`. Each default is the attribute of `defaults`, or None."""

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        *named, rest = signature.parameters.values()
        for name in get_args(rest.annotation)[0].__annotations__:
            named.append(inspect.Parameter(name, rest.KEYWORD_ONLY, default=getattr(defaults, name, None)))
        function.__signature__ = signature.replace(parameters=named)
        return function

    return decorate


def require_known(keywords: Mapping[str, Any], known: Any) -> None:
    if unknown := keywords.keys() - known:
        raise TypeError(f"Unexpected keyword argument {listing(sorted(unknown))}.")
