"""Things that are known by name: those that are defined, and those that installed packages offer."""

import importlib.metadata
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Generic, TypeVar

from bigmix.errors import BigmixError

T = TypeVar("T")


class Registry(Generic[T]):
    """A class enters itself when it is defined. An entry point in `group` says which module defines it."""

    def __init__(self, noun: str, group: str, error: type[BigmixError]) -> None:
        self._noun = noun
        self._group = group
        self._error = error
        self._defined: dict[str, T] = {}

    @property
    def defined(self) -> Mapping[str, T]:
        """A live view of what is defined, which imports nothing."""
        return MappingProxyType(self._defined)

    def add(self, name: str, item: T) -> None:
        self._defined[name] = item

    def find(self, name: str) -> T | None:
        """Look a name up. Of the installed packages, only the one that offers it is imported."""
        if not isinstance(name, str):
            return None
        if name not in self._defined:
            self._load(name)
        return self._defined.get(name)

    def names(self, is_wanted: Callable[[T], bool] | None = None) -> list[str]:
        """List the defined names, and then those of the installed packages that are not yet imported."""
        defined = [name for name, item in self._defined.items() if is_wanted is None or is_wanted(item)]
        installed = importlib.metadata.entry_points(group=self._group).names
        return defined + sorted(installed - self._defined.keys())

    def _load(self, name: str) -> None:
        for entry in importlib.metadata.entry_points(group=self._group, name=name):
            try:
                entry.load()
            except Exception as error:  # It is another package's code.
                raise self._error(
                    f"The {self._noun} {name!r} is installed, but {entry.value} fails: {error}"
                ) from error
