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
from bigmix.emissions.noise import has_noise
from bigmix.errors import BigmixError, UnknownFamilyError
from bigmix.kernels.memory import Array
from bigmix.models import Model
from bigmix.models.base import with_stored_names
from bigmix.models.part_names import shown_names, with_part_names
from bigmix.models.scorable import Scorable, scorer_of
from bigmix.models.serialise import checksum
from bigmix.storage.location import Document, Location, PathLike
from bigmix.version import VERSION

FORMAT_VERSION = 3
_ERROR_PREFIX = "standard_error_"
# The attribute bigmix_format="model" as classic netCDF lays it out. It is sought in bytes, since a damaged file
# does not parse.
_MARK = re.compile(rb"\x0dbigmix_format\0{6}\x02\0{3}\x05model")
_HEADER_BYTES = 2**16
_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')


@runtime_checkable
class StorableFit(Protocol):
    """The outcome of a fit, as far as a model file keeps it."""

    @property
    def model(self) -> Scorable: ...

    def summary(self) -> Document:
        """Give the figures of the fit as JSON values."""

    def stored_figures(self) -> Mapping[str, xr.Variable]:
        """Give the arrays to keep beside the parameters."""


@dataclass(frozen=True)
class ModelFile:
    """What a model file holds."""

    model: Any
    """A `Model` or a `ModelArray`. The type is left open, since this package may not import `ModelArray`."""
    arrays: xr.Dataset
    """All the file's arrays, with the `stored_figures` of its fit among them."""
    fit: Document | None
    """The `Fit.summary` of the fit that made the model."""
    history: list[float]
    fingerprint: str | None
    """A digest of the input and options of the job that made the model."""
    standard_errors: xr.Dataset | None = None

    @property
    def errors_as_lists(self) -> Document:
        """The entry of a command's summary that has the standard errors, if there are any."""
        lists = {str(name): array.values.tolist() for name, array in (self.standard_errors or {}).items()}
        return {"standard_errors": lists} if lists else {}


def write_model_file(
    model_or_fit: Scorable | StorableFit,
    location: Location,
    fingerprint: str | None = None,
    errors: xr.Dataset | None = None,
) -> None:
    """Write a model in one step, with the figures of its fit and its standard errors if it has them."""
    model = scorer_of(model_or_fit.model if isinstance(model_or_fit, StorableFit) else model_or_fit)
    require_model_path(location)

    dataset, description = model.encode()
    if isinstance(model_or_fit, StorableFit):
        dataset = dataset.assign(model_or_fit.stored_figures())
        description["fit"] = model_or_fit.summary()
        description["fingerprint"] = fingerprint
    if errors:
        dataset = dataset.assign(_errors_to_store(model, errors))

    dataset = dataset.copy()  # Setting attributes must not change a Dataset that the model still holds.
    dataset.attrs = {
        "bigmix_format": "model",
        "bigmix_format_version": _version_of(model),
        "bigmix_version": VERSION,
        "description": json.dumps(description),
        "sha256": checksum(dataset, description),
    }
    limits.MODEL_FILE_BYTES.require(dataset.nbytes)
    location.write(bytes(dataset.to_netcdf(engine="scipy")))


def _errors_to_store(model: Model, errors: xr.Dataset) -> dict[str, xr.Variable]:
    stored = with_stored_names(model)
    shown = shown_names({*stored.variables, *stored.dims}, model.emission, model.features)
    return {
        f"{_ERROR_PREFIX}{name}": array.variable.copy(data=errors[shown[str(name)]].values)
        for name, array in stored.items()
    }


def _errors_to_show(model: Model, errors: Mapping[str, Array]) -> xr.Dataset:
    return with_part_names(with_stored_names(model).copy(data=errors), model.emission, model.features)


def _version_of(model: Model) -> int:
    """Give the lowest format version that can hold the model, so that as many releases as possible read the file."""
    effects = model.representative.effects
    has_fallback = effects is not None and effects.fallback is not None
    if has_fallback or has_noise(model.representative.emission):
        return 3
    for_side_columns = 2 if model.side_columns else 1
    for_schema = model.schema.version if model.schema else 1
    return max(for_side_columns, for_schema)


def require_model_path(location: Location) -> None:
    """Refuse to replace anything but a model, even a damaged one, or an empty file."""
    location.require_no_file_above()
    if not location.exists():
        return
    if location.is_folder():
        raise BigmixError(f"{location} is a folder. Give the name of a file, such as model.nc.")
    if not (location.is_file() and _is_model_or_empty(location)):
        raise BigmixError(
            f"{location} exists and is not a bigmix model, so it is never replaced. Choose another path, or delete it."
        )


def _is_model_or_empty(file: Location) -> bool:
    header = file.read(_HEADER_BYTES) if file.size() else b""
    if not header:
        return True
    return header.startswith(b"CDF") and _MARK.search(header) is not None


def read_model_file(path: PathLike | Location, decode: Callable[[xr.Dataset, Document], Any]) -> ModelFile:
    """Read and check a file. `decode` makes the model from its arrays and its description."""
    location = Location.of(path)
    dataset = _load_dataset(location)
    _require_known_format(dataset, location)
    limits.NESTING.require(_nesting_depth(str(dataset.attrs.get("description"))))

    try:
        description = json.loads(dataset.attrs["description"])
        if checksum(dataset, description) != dataset.attrs["sha256"]:
            raise ValueError("its checksum does not match its content")
        model = decode(dataset, description)
    except UnknownFamilyError as error:
        raise UnknownFamilyError(f"Cannot load {location}. {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise BigmixError(f"The model file {location} is damaged: {error}") from error

    errors = {
        str(name).removeprefix(_ERROR_PREFIX): array.values
        for name, array in dataset.items()
        if str(name).startswith(_ERROR_PREFIX)
    }
    return ModelFile(
        model=model,
        arrays=dataset,
        fit=description.get("fit"),
        history=dataset[STORED_HISTORY].values.tolist() if STORED_HISTORY in dataset else [],
        fingerprint=description.get("fingerprint"),
        standard_errors=_errors_to_show(model, errors) if errors else None,
    )


def _load_dataset(location: Location) -> xr.Dataset:
    if not location.exists() or location.is_folder():
        raise BigmixError(f"There is no model file at {location}.")
    limits.MODEL_FILE_BYTES.require(location.size())

    content = location.read()
    try:
        return xr.load_dataset(io.BytesIO(content), engine="scipy")
    except Exception as error:  # SciPy's parser fails in many ways on damaged bytes.
        raise BigmixError(
            f"{location} is not a bigmix model file, or it is truncated or damaged. "
            "A model of another library needs from_sklearn or from_hmmlearn, and then save."
        ) from error


def _require_known_format(dataset: xr.Dataset, location: Location) -> None:
    if dataset.attrs.get("bigmix_format") != "model":
        raise BigmixError(f"{location} is a netCDF file, but not a bigmix model.")

    version = dataset.attrs.get("bigmix_format_version")
    known_versions = [str(known) for known in range(1, FORMAT_VERSION + 1)]
    if str(version) not in known_versions:  # As text, since a damaged attribute may be of any type.
        raise BigmixError(
            f"{location} has model format version {version}, and bigmix "
            f"{VERSION} reads up to version {FORMAT_VERSION}. Upgrade bigmix."
        )


def _nesting_depth(text: str) -> int:
    """Measure JSON without parsing it, since the parser recurses."""
    brackets = re.findall(r"[\[\]{}]", _JSON_STRING.sub("", text))
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in brackets)
    return max(depths, default=0)
