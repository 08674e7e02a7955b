"""What a model remembers of its data: the layout keywords and the identity of each feature.

The keys of a `record` are file format, and are hashed. So a new key is left out while it has its default.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from bigmix.float_labels import widened

Label = str | int | float

FAULT = "bigmix_fault"
"""The attribute that says why a column of a file could not be read as numbers or dates."""
NUMBERS = "bigmix_numbers"
"""The attribute that marks text or objects as numbers that no float holds as they are, such as 007 or long decimals."""
BYTES = "bigmix_bytes"
"""The attribute of stored text that was bytes."""
BLANK_WORDS = "bigmix_blank_words"
"""The attribute of a column of text that lists, between tabs, its cells that mean a gap in a feature, such as NA."""
RESPELLED = "bigmix_respelled"
"""The attribute of a column of numbers that gives a cell of its text which the number does not keep, such as 1.10."""
READING = "bigmix_reading"
"""The attribute of an opened input that holds its reading options."""
DTYPE = "bigmix_dtype"
"""The key in a coordinate's encoding that gives the type which it had as a table's column."""
EXACT_COLUMNS = "bigmix_exact_columns"
"""The attribute of a result whose ids and times were never retyped. Before 0.3, text such as 007 became a number."""
INDEX = "bigmix_index"
"""The key in a Dataset's encoding that gives pandas' name of each coordinate that was a table's index."""
KEPT = "bigmix_kept"
"""The key in the encoding of the coordinates that lists those which are so only because they are to be kept."""
RENAMED = "bigmix_renamed"
"""The key in the results' encoding that gives the input's name of each coordinate that had to take another."""
TIME_ZONE = "time_zone"
"""The attribute that names the zone of times that were turned into UTC."""


def as_label(value: object) -> Label:
    """Give a coordinate's value as plain text or a number."""
    if isinstance(value, np.floating):
        return widened(value)
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, np.integer) and not isinstance(value, np.timedelta64):
        return int(value)
    if type(value) is int or type(value) is float:  # Their subclasses, such as bool, become text.
        return value
    return str(value)


def as_category(value: object) -> Label:
    """Give a value as a category. A gap turns integers or booleans into floats, which must give the same categories."""
    if isinstance(value, bool | np.bool_):
        return int(value)
    label = as_label(value)
    if isinstance(label, float) and label.is_integer():
        return int(label)
    return label


def as_dims(feature_dim: Any) -> tuple[str, ...]:
    """Give `feature_dim` as a tuple, whether it is None, one name or several."""
    if feature_dim is None:
        return ()
    if isinstance(feature_dim, list | tuple):
        return tuple(feature_dim)
    return (feature_dim,)


def as_feature_dim(feature_dim: object) -> str | tuple[str, ...] | None:
    """Give `feature_dim` as a `Layout` holds it: None, one name, or a tuple of several."""
    dims = as_dims(feature_dim)
    if not dims:
        return None
    if len(dims) == 1:
        return dims[0]
    return dims


@dataclass(frozen=True)
class Feature:
    """One number of an observation.

    `index` is its position along the feature dimension, or None if the variable lacks that
    dimension. `label` is its coordinate there, if there is one. `coordinates` are the others there, by name, which
    identify it where the dimension has no plain index. Over several feature dimensions, `index` counts in C order,
    and `coordinates` has each dimension.
    """

    variable: str | None = None
    index: int | None = None
    label: Label | None = None
    units: str | None = None
    coordinates: tuple[tuple[str, Label], ...] = ()
    coordinate_units: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    """The units of the coordinates that identify features, by name. They are the same for all features of a model."""

    def __str__(self) -> str:
        if self.index is None:
            return str(self.variable or "value")
        key = self.index if self.label is None else self.label
        if self.variable is not None:
            return f"{self.variable}[{key}]"
        if isinstance(key, str):
            return key
        return f"feature {key}"


@dataclass(frozen=True)
class Layout:
    """The layout keywords. None leaves the choice to the model or to the default."""

    feature_dim: str | tuple[str, ...] | None = None
    """It is a tuple only if there are several."""
    time: str | None = None
    sequence: str | None = None
    step: str | None = None
    sample_weight: str | None = None
    """It is remembered only if it is a variable's name."""

    @property
    def feature_dims(self) -> tuple[str, ...]:
        return as_dims(self.feature_dim)

    def record(self) -> dict[str, Any]:
        return {
            "feature_dim": list(self.feature_dim) if isinstance(self.feature_dim, tuple) else self.feature_dim,
            "time": self.time,
            "sequence": self.sequence,
            "step": self.step,
            "sample_weight": self.sample_weight,
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Layout":
        return cls(
            feature_dim=as_feature_dim(record["feature_dim"]),
            time=record["time"],
            sequence=record["sequence"],
            step=record["step"],
            sample_weight=record["sample_weight"],
        )


class CovariateQuantity(NamedTuple):
    """What a covariate's values stand for."""

    kind: str
    """"numbers", "dates" or "durations"; or "positions", for times that are 0, 1, 2 and so on."""
    units: str | None = None


@dataclass(frozen=True)
class Schema:
    """All that a model remembers of its data."""

    features: tuple[Feature, ...]
    layout: Layout = field(default_factory=Layout)
    interval: str | None = None
    """The time between an HMM's steps, as a `step`. For one that counts rows, it is theirs if it was even."""
    reading: dict[str, Any] = field(default_factory=dict, hash=False)
    """The options with which its files were read."""
    grid: dict[str, Any] = field(default_factory=dict, hash=False)
    """Each feature dimension's `size`, and any `labels` and their `dtype`. Only maps and masked cells need it."""
    names: tuple[str, ...] = ()
    """The names of the components or states, if text labels gave any."""
    covariates: dict[str, CovariateQuantity] = field(default_factory=dict, hash=False)
    """The quantity of each covariate that is not text. A cycle's is that of its times."""
    prior: dict[str, Any] = field(default_factory=dict, hash=False)
    """The record of the prior that it was fitted with, as `models/prior.py` writes and reads it."""
    sets_outliers_aside: bool = False
    """Whether its fit looked for wild rows, as later ones then do."""
    infers_step: bool = False
    """Whether an HMM's fit was given no `step`, so that times give it. If not, a layout with no step counts rows."""
    rounding: tuple[float, ...] = ()
    """If a class sits at one exact value: the step of each reduced feature, whose floor later fits keep."""
    unrecorded: tuple[tuple[int, int], ...] = ()
    """The pairs of a class and a feature of which its fresh fit saw no value. They are neither printed nor drawn."""

    @property
    def version(self) -> int:
        """The first version of the model file whose reader would treat data as this says."""
        has_step_of_times = self.infers_step and self.layout.step is not None
        has_given_prior = "strength" in self.prior
        if has_step_of_times or has_given_prior or self.reading.keys() & {"units", "absent_chunks"}:
            return 3
        if self.reading or self.grid or any(feature.coordinates for feature in self.features):
            return 2
        return 1

    def for_size(self, n_classes: int) -> "Schema":
        """If some classes have names, give empty ones to those that no label named."""
        if not self.names:
            return self
        empty_names = ("",) * (n_classes - len(self.names))
        return replace(self, names=(*self.names, *empty_names))

    def take(self, order: Iterable[int]) -> "Schema":
        """Give the schema of the model with its classes in another order."""
        order = list(order)
        names = tuple(self.names[k] for k in order) if self.names else ()
        unrecorded = tuple((new, i) for new, old in enumerate(order) for k, i in self.unrecorded if k == old)
        taken = replace(self, names=names, unrecorded=unrecorded)
        if "classes" not in self.prior:
            return taken
        return replace(taken, prior=self.prior | {"classes": [self.prior["classes"][k] for k in order]})

    def record(self) -> dict[str, Any]:
        features: list[dict[str, Any]] = [
            {"variable": feature.variable, "index": feature.index, "label": feature.label, "units": feature.units}
            for feature in self.features
        ]
        if self.features and self.features[0].coordinate_units:
            features[0]["coordinate_units"] = dict(self.features[0].coordinate_units)

        coordinates = [dict(feature.coordinates) for feature in self.features]
        optional = {
            "interval": self.interval,
            "reading": self.reading,
            "coordinates": coordinates if any(coordinates) else None,
            "grid": self.grid,
            "names": list(self.names),
            "covariates": {term: quantity._asdict() for term, quantity in self.covariates.items()},
            "prior": self.prior,
            "sets_outliers_aside": self.sets_outliers_aside,
            "infers_step": self.infers_step,
            "rounding": list(self.rounding),
            "unrecorded": [list(pair) for pair in self.unrecorded],
        }
        present = {key: value for key, value in optional.items() if value}
        return {"features": features, "layout": self.layout.record(), **present}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Schema":
        features = _features_from_record(record)
        hash(features)  # This raises if a damaged file holds a list where a name should be.
        covariates = dict(record.get("covariates", {}))
        return cls(
            features=features,
            layout=Layout.from_record(record["layout"]),
            interval=record.get("interval"),
            reading=dict(record.get("reading", {})),
            grid=dict(record.get("grid", {})),
            names=tuple(record.get("names", ())),
            covariates={term: CovariateQuantity(**fields) for term, fields in covariates.items()},
            prior=dict(record.get("prior", {})),
            sets_outliers_aside=bool(record.get("sets_outliers_aside")),
            infers_step=bool(record.get("infers_step")),
            rounding=tuple(map(float, record.get("rounding", ()))),
            unrecorded=tuple((int(k), int(i)) for k, i in record.get("unrecorded", ())),
        )


def _features_from_record(record: dict[str, Any]) -> tuple[Feature, ...]:
    entries = record["features"]
    all_coordinates = record.get("coordinates", [{}] * len(entries))
    # The first feature holds the coordinates' units for all.
    units = dict(entries[0].get("coordinate_units", {})) if entries else {}
    coordinate_units = tuple(units.items())
    return tuple(
        Feature(
            variable=entry["variable"],
            index=entry["index"],
            label=entry["label"],
            units=entry["units"],
            coordinates=tuple(coordinates.items()),
            coordinate_units=coordinate_units,
        )
        for entry, coordinates in zip(entries, all_coordinates, strict=True)
    )
