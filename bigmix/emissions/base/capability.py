"""The base of the optional protocols of a family."""

from abc import ABC
from types import NotImplementedType


class Capability(ABC):  # noqa: B024  Its subclasses have the abstract members.
    """An optional protocol. A class that has its abstract members follows it, whether or not it inherits from it.

    This is how `collections.abc` works. The answer is cached, where a `typing.Protocol` would take microseconds.
    """

    @classmethod
    def __subclasshook__(cls, other: type) -> bool | NotImplementedType:
        is_protocol = Capability in cls.__bases__
        if is_protocol and all(hasattr(other, name) for name in cls.__abstractmethods__):
            return True
        return NotImplemented
