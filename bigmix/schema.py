"""What a model remembers of its data: the layout keywords and the identity of each feature.

The keys of a `record` are file format, and are hashed. So a new key is left out while it has its default.
"""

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


def as_label(value: Any) -> Label:
    """A coordinate's value as plain text or a number."""
    if isinstance(value, np.floating):
        return widened(value)
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, np.integer) and not isinstance(value, np.timedelta64):
        return int(value)
    return value if type(value) in (int, float) else str(value)


def as_category(value: Any) -> Label:
    """A gap turns a column of integers or booleans into floats, which must not change its categories."""
    label = int(value) if isinstance(value, bool | np.bool_) else as_label(value)
    return int(label) if isinstance(label, float) and label.is_integer() else label


def as_dims(feature_dim: Any) -> tuple[str, ...]:
    return tuple(feature_dim) if isinstance(feature_dim, list | tuple) else (feature_dim,) * (feature_dim is not None)


def as_feature_dim(dims: Any) -> str | tuple[str, ...] | None:
    dims = as_dims(dims)
    return dims if len(dims) > 1 else next(iter(dims), None)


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
    """Of the coordinates that identify features, by name. They are the same for all features of a model."""

    def __str__(self) -> str:
        if self.index is None:
            return str(self.variable or "value")
        key = self.index if self.label is None else self.label
        if self.variable is None:
            return key if isinstance(key, str) else f"feature {key}"
        return f"{self.variable}[{key}]"


@dataclass(frozen=True)
class Layout:
    """The layout keywords. None leaves the choice to the model or to the default."""

    feature_dim: str | tuple[str, ...] | None = None
    """A tuple only if there are several."""
    time: str | None = None
    sequence: str | None = None
    step: str | None = None
    sample_weight: str | None = None
    """Remembered only if it is a variable's name."""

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


class Quantity(NamedTuple):
    """What a covariate's values stand for."""

    kind: str
    """"numbers", "dates" or "durations"; or "positions", for times that are 0, 1, 2 and so on."""
    units: str | None = None


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...]
    layout: Layout = field(default_factory=Layout)
    interval: str | None = None
    """The time between an HMM's steps, as a `step`, if it was even."""
    reading: dict[str, Any] = field(default_factory=dict, hash=False)
    """The options with which its files were read."""
    grid: dict[str, Any] = field(default_factory=dict, hash=False)
    """Of maps, or where cells were left out: each feature dimension's `size`, and any `labels` and their `dtype`."""
    names: tuple[str, ...] = ()
    """Of the components or states, from text labels."""
    covariates: dict[str, Quantity] = field(default_factory=dict, hash=False)
    """Of each that is not text. A cycle's is that of its times."""

    @property
    def version(self) -> int:
        """The first version of the model file whose reader would treat data as this says."""
        if self.reading.keys() & {"units", "absent_chunks"}:
            return 3
        return 2 if self.reading or self.grid or any(feature.coordinates for feature in self.features) else 1

    def for_size(self, n_classes: int) -> "Schema":
        """If some classes have names, those that no label named get empty ones."""
        return replace(self, names=(*self.names, *[""] * (n_classes - len(self.names)))) if self.names else self

    def record(self) -> dict[str, Any]:
        features = [
            {"variable": f.variable, "index": f.index, "label": f.label, "units": f.units} for f in self.features
        ]
        if self.features and self.features[0].coordinate_units:
            features[0]["coordinate_units"] = dict(self.features[0].coordinate_units)  # type: ignore[assignment]
        coordinates = [dict(f.coordinates) for f in self.features]
        later: dict[str, Any] = {
            "interval": self.interval,
            "reading": self.reading,
            "coordinates": any(coordinates) and coordinates,
        }
        covariates = {term: each._asdict() for term, each in self.covariates.items()}
        later |= {"grid": self.grid, "names": list(self.names), "covariates": covariates}
        return {"features": features, "layout": self.layout.record()} | {
            key: value for key, value in later.items() if value
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Schema":
        coordinates = record.get("coordinates", [{}] * len(record["features"]))
        units = tuple(dict(record["features"][0].get("coordinate_units", {})).items()) if record["features"] else ()
        features = tuple(
            Feature(f["variable"], f["index"], f["label"], f["units"], tuple(own.items()), units)
            for f, own in zip(record["features"], coordinates, strict=True)
        )
        hash(features)  # A damaged file may hold a list where a name should be.
        feature_dim, *others = (record["layout"][key] for key in Layout().record())
        layout, grid = Layout(as_feature_dim(feature_dim), *others), dict(record.get("grid", {}))
        return cls(
            features,
            layout,
            record.get("interval"),
            dict(record.get("reading", {})),
            grid,
            tuple(record.get("names", ())),
            {term: Quantity(**each) for term, each in dict(record.get("covariates", {})).items()},
        )
