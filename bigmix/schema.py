"""What a model remembers of its data: the layout keywords and the identity of each feature."""

from dataclasses import dataclass, field

Label = str | int | float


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


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...]
    layout: Layout = field(default_factory=Layout)
