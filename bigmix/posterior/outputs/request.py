"""The outputs that one call asks for, and the work that follows from their needs."""

from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np

from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array
from bigmix.models import Model
from bigmix.posterior.outputs.base import OUTPUTS, Output, find_output, names_offered_by
from bigmix.posterior.outputs.builtin import Primitive
from bigmix.posterior.quantities import QUANTITIES, Posterior, values_per_row
from bigmix.posterior.rows import Rows

_DEFAULTS = {
    "mixture": ("log_density", "responsibility", "label"),
    "hmm": ("log_density", "responsibility", "label", "sequence_log_likelihood"),
}
_CAUSAL_DEFAULTS = ("log_density", "filtered")


class Request:
    """Some outputs, each once. It travels to the workers, so they never look an output up by name."""

    def __init__(self, outputs: Iterable[Output] = ()) -> None:
        self._outputs = {output.name: output for output in outputs}
        self.needs = tuple(dict.fromkeys(need for output in self for need in output.needs))
        """The quantities that the model must give."""
        self.is_primitive = all(isinstance(output, Primitive) for output in self)
        """Whether those quantities are the outputs, so that nothing is left to compute from the rows."""

    @classmethod
    def named(cls, *names: str) -> Self:
        """The request for outputs that are known to be defined."""
        return cls(OUTPUTS[name]() for name in names)

    def __iter__(self) -> Iterator[Output]:
        return iter(self._outputs.values())

    def __len__(self) -> int:
        return len(self._outputs)

    @property
    def names(self) -> list[str]:
        return list(self._outputs)

    def including(self, *others: Output) -> "Request":
        return Request([*self, *others])

    @property
    def needs_backward(self) -> bool:
        """Whether an HMM's blocks need messages from the blocks after them."""
        return any(QUANTITIES[need].needs_backward for need in self.needs)

    def check(self, model: Model) -> None:
        """Refuse a model that cannot give them all."""
        for output in self:
            output.check(model)

    def result_bytes_per_row(self, n_classes: int, n_features: int) -> int:
        return sum(
            values_per_row(output.per, n_classes, n_features) * np.dtype(output.dtype).itemsize for output in self
        )

    def working_bytes_per_row(self, n_classes: int, n_features: int) -> int:
        """What a block holds for each row: the results, and the quantities that they are computed from."""
        total = self.result_bytes_per_row(n_classes, n_features)
        for need in self.needs:
            if need not in self._outputs:
                quantity = QUANTITIES[need]
                total += values_per_row(quantity.per, n_classes, n_features) * np.dtype(quantity.dtype).itemsize
        # Where little is kept of each row, a byte for each class stands for its share of the time.
        return max(n_classes, total)

    def compute(self, model: Model, rows: Rows, quantities: dict[str, Array]) -> dict[str, Array]:
        """The outputs of one block, given the quantities in `needs`."""
        if self.is_primitive:
            return quantities
        results = {}
        for output in self:
            posterior = Posterior(model, rows, {need: quantities[need] for need in output.needs})
            results[output.name] = _checked_values(output, posterior)
        return results


NO_REQUEST = Request()
"""The request for no outputs, which stands for a pass of EM."""


def _checked_values(output: Output, posterior: Posterior) -> Array:
    length = len(posterior.quantities[output.needs[0]])
    shape = (length, *output.last_axis(posterior.model).values())
    try:
        # A view of a quantity is read-only, and so is copied.
        values = np.require(output.compute(posterior), output.dtype, "W")
    except Exception as error:
        if not output.is_built_in():
            error.add_note(f"This came from computing the output {output.name!r}.")
        raise
    if values.shape != shape:
        raise BigmixError(
            f"The output {output.name!r} gave the shape {values.shape} for a block, but per={output.per!r} "
            f"needs {shape}."
        )
    return values


def output_names(names: str | Iterable[str]) -> list[str]:
    """The keyword `outputs` as a list. An output's class, or an instance of it, is refused in favour of its name."""
    _require_no_class(names)
    choices = [names] if isinstance(names, str) else list(names)
    for choice in choices:
        _require_no_class(choice)
    return choices


def _require_no_class(choice: object) -> None:
    output = choice if isinstance(choice, type) else type(choice)
    if issubclass(output, Output) and hasattr(output, "name"):
        raise BigmixError(f"outputs takes names. Give {output.name!r} in place of {output.__name__}.")


def requested_outputs(kind: str, names: str | Iterable[str] | None) -> Request:
    """The checked meaning of the keyword `outputs`, for a "mixture" or an "hmm"."""
    if names is None:
        return Request.named(*_DEFAULTS[kind])
    outputs = []
    for name in output_names(names):
        output = find_output(name)
        if output is None or not output.is_offered_by(kind):
            raise _refusal(kind, f"has no output {name!r}")
        outputs.append(output())
    if not outputs:
        raise _refusal(kind, "needs at least one output")
    return Request(outputs)


def _refusal(kind: str, fault: str) -> BigmixError:
    return BigmixError(f"Scoring with this {kind} {fault}. Choose from {', '.join(names_offered_by(kind))}.")


def causal_outputs(names: str | Iterable[str] | None) -> Request:
    """As `requested_outputs`, for an HMM that is given its steps as they arrive."""
    if names is None:
        return Request.named(*_CAUSAL_DEFAULTS)
    request = requested_outputs("hmm", names)
    looking_ahead = [output.name for output in request if not output.is_causal()]
    if looking_ahead:
        causal = [name for name, output in OUTPUTS.items() if output.is_causal()]
        raise BigmixError(
            f"Cannot give {listing(looking_ahead)} as steps arrive: such outputs look ahead, so each new step would "
            f"change the values already given. Choose outputs from {listing(causal)}; the likeliest current state is "
            "where 'filtered' is largest."
        )
    return request
