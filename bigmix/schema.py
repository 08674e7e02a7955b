"""What a model remembers of its data: the layout keywords and the identity of each feature.

The keys of a `record` are file format, and are hashed. So a new key is left out while it has its default.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

Label = str | int | float

FAULT = "bigmix_fault"
"""The attribute that says why a column of a file could not be read as numbers or dates."""


def as_label(value: Any) -> Label:
    """A coordinate's value as plain text or a number."""
    if isinstance(value, np.floating):
        return float(str(value))  # So that float32 0.1 and float64 0.1 are one label.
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


@dataclass(frozen=True)
class Feature:
    """One number of an observation.

    `index` is its position along the feature dimension, or None if the variable lacks that
    dimension. `label` is its coordinate there, if there is one.
    """

    variable: str | None = None
    index: int | None = None
    label: Label | None = None
    units: str | None = None

    def __str__(self) -> str:
        if self.index is None:
            return self.variable or "value"
        key = self.index if self.label is None else self.label
        if self.variable is None:
            return key if isinstance(key, str) else f"feature {key}"
        return f"{self.variable}[{key}]"


@dataclass(frozen=True)
class Layout:
    """The layout keywords. None leaves the choice to the model or to the default."""

    feature_dim: str | None = None
    time: str | None = None
    sequence: str | None = None
    step: str | None = None
    sample_weight: str | None = None
    """Remembered only if it is a variable's name."""

    def record(self) -> dict[str, Any]:
        return {
            "feature_dim": self.feature_dim,
            "time": self.time,
            "sequence": self.sequence,
            "step": self.step,
            "sample_weight": self.sample_weight,
        }


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...]
    layout: Layout = field(default_factory=Layout)

    def record(self) -> dict[str, Any]:
        features = [
            {"variable": f.variable, "index": f.index, "label": f.label, "units": f.units} for f in self.features
        ]
        return {"features": features, "layout": self.layout.record()}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Schema":
        features = tuple(Feature(f["variable"], f["index"], f["label"], f["units"]) for f in record["features"])
        return cls(features, Layout(*(record["layout"][key] for key in Layout().record())))
