"""`Output`, the base class of the result variables, and the register of their names."""

import inspect
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, get_args

from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array
from bigmix.models import Model
from bigmix.posterior.quantities import QUANTITIES, Per, Posterior
from bigmix.registry import Registry

PER_ATTRIBUTE = "bigmix_output"
"""It marks the variable of another package's output, and holds its `per`, for a process that lacks that package."""

_NAMES_OF_DIMENSIONS = ("component", "state", "feature", "sequence")
_REGISTRY: Registry[type["Output"]] = Registry("output", "bigmix.outputs", BigmixError)

OUTPUTS: Mapping[str, type["Output"]] = _REGISTRY.defined
"""The outputs that have been defined in this process, by name."""


class Output(ABC):
    """A result variable of `score`. Defining a subclass with a `name` makes that name a choice of `outputs`.

    Attributes
    ----------
    name : the name of the variable
    needs : the quantities that `compute` reads, such as `("responsibility",)`
    per : "observation", "class", "feature" or "sequence"
    description : the variable's `long_name`
    dtype : the type of its values
    """

    name: ClassVar[str]
    needs: ClassVar[Sequence[str]]
    per: ClassVar[Per] = "observation"
    description: ClassVar[str] = ""
    dtype: ClassVar[str] = "float64"

    description_in_hmm: ClassVar[str] = ""
    """It replaces `description` where the words for a mixture do not suit."""
    is_listed: ClassVar[bool] = True
    """Whether users may ask for it by name."""

    def __init_subclass__(cls) -> None:
        # A class that is sent to a worker by value has no name yet, and the worker does not look it up.
        if "name" in cls.__dict__ and cls.is_listed:
            _check_name(cls)
            _check_needs(cls)
            _REGISTRY.add(cls.name, cls)

    @abstractmethod
    def compute(self, posterior: Posterior) -> Array:
        """The values for one block. Each row's must follow from that row alone, since blocks are cut anywhere."""

    def check(self, model: Model) -> None:  # noqa: B027
        """Refuse a model that cannot give this output, before any data is read."""

    @classmethod
    def is_offered_by(cls, kind: str) -> bool:
        """Whether a "mixture" or an "hmm" has this output."""
        return kind == "hmm" or cls.per != "sequence"

    @classmethod
    def is_causal(cls) -> bool:
        """Whether an HMM's later steps leave it as it is, so that it can be given as steps arrive."""
        return all(QUANTITIES[need].is_causal for need in cls.needs)

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("bigmix.")

    def last_axis(self, model: Model) -> dict[str, int]:
        """The name and length of the axis that follows those of the observations or the sequences, if there is one."""
        if self.per == "class":
            return {model.class_dim: model.n_components}
        if self.per == "feature":
            return {"feature": model.emission.n_features}
        return {}

    def attributes(self, kind: str) -> dict[str, str]:
        """The attributes of its variable."""
        description = self.description
        if kind == "hmm" and self.description_in_hmm:
            description = self.description_in_hmm
        attributes = {"long_name": description or self.name}
        if not self.is_built_in():
            attributes[PER_ATTRIBUTE] = self.per
        return attributes

    def identity(self) -> str:
        """What stands for it in a result's fingerprint, so that an edited output is not taken for done."""
        if self.is_built_in():
            return self.name
        try:
            return f"{self.name}\n{inspect.getsource(self.compute)}"
        except (OSError, TypeError):
            return uuid.uuid4().hex


def _check_name(output: type[Output]) -> None:
    name = output.name
    if not isinstance(name, str) or not name.isidentifier():
        raise BigmixError(f"An output's name must be an identifier, not {name!r}.")
    if name in _NAMES_OF_DIMENSIONS or (name in OUTPUTS and OUTPUTS[name].is_built_in()):
        raise BigmixError(f"An output cannot be named {name!r}: results use that name already. Choose another.")


def _check_needs(output: type[Output]) -> None:
    if output.per not in get_args(Per):
        raise BigmixError(f"The output {output.name!r} has per={output.per!r}. Choose from {listing(get_args(Per))}.")

    # A block may hold only a part of a sequence, so the quantities of rows and of sequences never meet.
    is_of_sequences = output.per == "sequence"
    allowed = [name for name, quantity in QUANTITIES.items() if (quantity.per == "sequence") == is_of_sequences]
    needs = getattr(output, "needs", ())
    if not needs or not set(needs) <= set(allowed):
        raise BigmixError(
            f"The output {output.name!r} has needs={needs!r}. With per={output.per!r}, give a tuple of one or more of "
            f"{listing(allowed)}."
        )


def find_output(name: str) -> type[Output] | None:
    """Find an output by name, among those that are defined or that an installed package offers.

    Only the entry point that is asked for is imported.
    """
    return _REGISTRY.find(name)


def names_offered_by(kind: str) -> list[str]:
    """The outputs of a kind of model that are defined, and then those that are only installed."""
    return _REGISTRY.names(lambda output: output.is_offered_by(kind))


def per_of_variable(name: object, attributes: Mapping[str, object]) -> str | None:
    """The `per` of the output that made a variable, or None if no output did. It needs no other package."""
    if PER_ATTRIBUTE in attributes:
        return str(attributes[PER_ATTRIBUTE])
    output = OUTPUTS.get(str(name))
    return output.per if output is not None and output.is_built_in() else None
