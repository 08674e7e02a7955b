"""Model files: an xarray Dataset in classic netCDF, which SciPy alone can read and write."""

import io
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Protocol, runtime_checkable

import xarray as xr

from bigmix import limits
from bigmix.em.fit import STORED_HISTORY
from bigmix.errors import BigmixError, UnknownFamilyError
from bigmix.models import Model
from bigmix.models.base import Scorable, scorer_of
from bigmix.models.serialise import checksum
from bigmix.storage.location import Location, PathLike
from bigmix.version import VERSION

FORMAT_VERSION = 3
_ERROR = "standard_error_"
# The attribute bigmix_format="model" as classic netCDF lays it out. It is sought in bytes, since a damaged file
# does not parse.
_MARK = re.compile(rb"\x0dbigmix_format\0{6}\x02\0{3}\x05model")
_HEADER_BYTES = 2**16


@runtime_checkable
class StorableFit(Protocol):
    """The outcome of a fit, as far as a model file keeps it."""

    @property
    def model(self) -> Scorable: ...

    def summary(self) -> dict[str, Any]:
        """Give the figures of the fit as JSON values."""

    def stored_figures(self) -> Mapping[str, xr.Variable]:
        """Give the arrays to keep beside the parameters."""


@dataclass(frozen=True)
class ModelFile:
    model: Any
    arrays: xr.Dataset
    """All that the file holds, the `stored_figures` of its fit among it."""
    fit: dict[str, Any] | None
    """The `Fit.summary` of the fit that made the model."""
    history: list[float]
    fingerprint: str | None
    """Of the input and options of the job that made the model."""
    standard_errors: xr.Dataset | None = None

    @property
    def errors_as_lists(self) -> dict[str, Any]:
        """For a summary."""
        lists = {str(name): array.values.tolist() for name, array in (self.standard_errors or {}).items()}
        return {"standard_errors": lists} if lists else {}


def _version_of(model: Model) -> int:
    """Give the first version whose reader would treat the model rightly."""
    return max(2 if model.side_columns else 1, model.schema.version if model.schema else 1)


def write_model_file(
    model_or_fit: Scorable | StorableFit,
    location: Location,
    fingerprint: str | None = None,
    errors: xr.Dataset | None = None,
) -> None:
    model = scorer_of(model_or_fit.model if isinstance(model_or_fit, StorableFit) else model_or_fit)
    require_model_path(location)
    dataset, description = model.encode()
    if isinstance(model_or_fit, StorableFit):
        dataset = dataset.assign(model_or_fit.stored_figures())
        description["fit"] = model_or_fit.summary()
        description["fingerprint"] = fingerprint
    dataset = dataset.assign({f"{_ERROR}{name}": array.variable for name, array in (errors or {}).items()})
    dataset.attrs = {
        "bigmix_format": "model",
        "bigmix_format_version": _version_of(model),
        "bigmix_version": VERSION,
        "description": json.dumps(description),
        "sha256": checksum(dataset, description),
    }
    limits.MODEL_FILE_BYTES.require(dataset.nbytes)
    location.write(bytes(dataset.to_netcdf(engine="scipy")))


def require_model_path(location: Location) -> None:
    """Refuse to replace anything but a model, even a damaged one, or an empty file."""
    location.require_no_file_above()
    if not location.exists():
        return
    if location.is_folder():
        raise BigmixError(f"{location} is a folder. Give the name of a file, such as model.nc.")
    if location.is_file():
        header = location.read(_HEADER_BYTES) if location.size() else b""
        if not header or (header.startswith(b"CDF") and _MARK.search(header)):
            return
    raise BigmixError(
        f"{location} exists and is not a bigmix model, so it is never replaced. Choose another path, or delete it."
    )


def _depth(text: str) -> int:
    """Of JSON, without parsing it."""
    brackets = re.findall(r"[\[\]{}]", re.sub(r'"[^"\\]*(?:\\.[^"\\]*)*"', "", text))
    return max(accumulate(1 if bracket in "[{" else -1 for bracket in brackets), default=0)


def read_model_file(path: PathLike | Location, decode: Callable[[xr.Dataset, dict[str, Any]], Any]) -> ModelFile:
    """Read and check a file. `decode` makes the model from its arrays and its description."""
    location = Location.of(path)
    if not location.exists() or location.is_folder():
        raise BigmixError(f"There is no model file at {location}.")
    limits.MODEL_FILE_BYTES.require(location.size())
    content = location.read()
    try:
        dataset = xr.load_dataset(io.BytesIO(content), engine="scipy")
    except Exception as error:  # SciPy's parser fails in many ways on damaged bytes.
        raise BigmixError(
            f"{location} is not a bigmix model file, or it is truncated or damaged. "
            "A model of another library needs from_sklearn or from_hmmlearn, and then save."
        ) from error
    if dataset.attrs.get("bigmix_format") != "model":
        raise BigmixError(f"{location} is a netCDF file, but not a bigmix model.")
    if str(dataset.attrs.get("bigmix_format_version")) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise BigmixError(
            f"{location} has model format version {dataset.attrs.get('bigmix_format_version')}, and bigmix "
            f"{VERSION} reads up to version {FORMAT_VERSION}. Upgrade bigmix."
        )
    limits.NESTING.require(_depth(str(dataset.attrs.get("description"))))
    try:
        description = json.loads(dataset.attrs["description"])
        if checksum(dataset, description) != dataset.attrs["sha256"]:
            raise ValueError("its checksum does not match its content")
        model = decode(dataset, description)
    except UnknownFamilyError as error:
        raise UnknownFamilyError(f"Cannot load {location}. {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise BigmixError(f"The model file {location} is damaged: {error}") from error
    history = dataset[STORED_HISTORY].values.tolist() if STORED_HISTORY in dataset else []
    stored = {
        str(name).removeprefix(_ERROR): array.values for name, array in dataset.items() if str(name).startswith(_ERROR)
    }
    errors = model.to_dataset().copy(data=stored) if stored else None
    return ModelFile(model, dataset, description.get("fit"), history, description.get("fingerprint"), errors)
