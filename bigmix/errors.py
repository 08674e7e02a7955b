"""What bigmix raises and warns."""

import importlib
import warnings
from collections.abc import Sequence
from types import ModuleType

from bigmix.redaction import redacted

_NO_OBSERVATIONS = (
    "There are no observations to fit: the data is empty, or all of it is missing, "
    "outside its valid_range or of zero weight."
)


class BigmixError(ValueError):
    """Bad input. The message names the cause, the place and the remedy."""

    reason = "failed"
    """The cause in one word, for a caller that goes on after the error. A fit of groups gives it as `stop_reason`."""

    def __str__(self) -> str:
        return redacted(super().__str__())  # It may quote a library's error, which quotes a URL.

    def __repr__(self) -> str:
        return redacted(super().__repr__())


class BigmixWarning(UserWarning):
    """A result that is usable, but probably not what was wanted."""


class BusyError(BigmixError):
    """Another run is writing the same output."""


class RejectedError(BigmixError):
    """A batch passed a limit on its quality, and was not published."""


class InputChangedError(BigmixError):
    """An input changed while it was being read, so the work may mix two versions of it."""


class UnknownFamilyError(BigmixError):
    """No imported module or installed package has a family of that name."""


class DegenerateFitError(BigmixError):
    """EM reached parameters that define no density."""


class NoObservationsError(BigmixError):
    """There is nothing to fit."""

    reason = "empty"

    def __init__(self, message: str = _NO_OBSERVATIONS) -> None:
        super().__init__(message)


class Terminated(BaseException):
    """A signal arrived, whose number is the argument."""


class ObservationError(BigmixError):
    """A fault in one observation.

    The layers that see only arrays know its row; `blocks` turns that into a `position` in the
    whole data, and a `Places` into words.
    """

    def __init__(
        self,
        problem: str,
        row: int = 0,
        feature: int | None = None,
        position: tuple[int, ...] = (),
        place: str = "",
        reason: str = "invalid",
    ) -> None:
        super().__init__(problem, row, feature, position, place, reason)
        self.problem = problem
        self.row = row
        self.feature = feature
        self.position = position
        self.place = place
        self.reason = reason

    def at_feature(self, feature: int | None) -> "ObservationError":
        """Give the same fault, for a caller that numbers the features in another way."""
        return ObservationError(self.problem, self.row, feature, reason=self.reason)

    def __str__(self) -> str:
        place = self.place or f"row {self.row}"
        return f"{place} {self.problem}"


def warn(text: str) -> None:
    """Warn about the data. The warning points into bigmix, since no line of the user's is to blame."""
    warnings.warn(redacted(text), BigmixWarning, stacklevel=2)


def listing(items: Sequence[object], most: int = 8) -> str:
    """Quote the first items for a message, and count the others."""
    shown = ", ".join(repr(str(item)) for item in items[:most])
    if len(items) > most:
        return f"{shown} and {len(items) - most} more"
    return shown or "none"


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra holds it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0].replace("_", "-")
        raise BigmixError(
            f"{purpose} needs the package {module}. Install bigmix with its '{extra}' extra: "
            f'pip install ".[{extra}]" in a clone, or pip install {package}.'
        ) from error
