"""Many features at once: each class's mean, in a band of one standard deviation."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bigmix.data.observations import Observations
from bigmix.emissions.deviations import standard_deviations
from bigmix.kernels.memory import Array
from bigmix.models import Model
from bigmix.models.maps import dims_of
from bigmix.plot.canvas import Axes, colours, named_ticks, with_units
from bigmix.plot.extremes import telling_rows
from bigmix.plot.features import is_profile, names_of, schema_of
from bigmix.plot.marginals import bounds_of, is_recorded
from bigmix.plot.thinning import stride
from bigmix.schema import Feature

_MOST_LEVELS = 2000
_DOWNWARD = ("depth", "pres", "plev")
_VERTICAL = (*_DOWNWARD, "lev", "height", "alt")


class _Dimension(NamedTuple):
    """The dimension that a profile lies along."""

    name: str
    attrs: Mapping[str, object]
    """The CF attributes of its coordinate, which only the data has."""

    @property
    def is_vertical(self) -> bool:
        return self.attrs.get("axis") == "Z" or "positive" in self.attrs or self.name.lower().startswith(_VERTICAL)

    def points_down(self, lowest_level: float) -> bool:
        """Whether larger values are deeper. Negative depths already fall."""
        if "positive" in self.attrs:
            return str(self.attrs["positive"]).lower() == "down"
        return self.name.lower().startswith(_DOWNWARD) and lowest_level >= 0


def _dimension_of(model: Model, observations: Observations | None, feature: Feature, column: int) -> _Dimension:
    schema = schema_of(model, observations)
    dims = dims_of(feature, schema.layout.feature_dims if schema else ())
    name = dims[0] if dims else "feature"
    if observations is None:
        return _Dimension(name, {})
    array = observations.arrays[observations.features[column].variable]
    return _Dimension(name, array[name].attrs if name in array.coords else {})


def _value_title(features: Sequence[Feature]) -> str:
    """Name the values by their variable and units, as far as the features share them."""
    variables = {feature.variable for feature in features}
    units = {feature.units for feature in features}
    shared_variable = variables.pop() if len(variables) == 1 else None
    shared_units = units.pop() if len(units) == 1 else None
    return with_units(shared_variable or "value", shared_units)


def _draw_bands(
    ax: Axes, model: Model, columns: list[int], levels: Array, *, is_vertical: bool = False, marker: str | None = None
) -> None:
    means = np.where(is_recorded(model, columns), model.emission.expected_values[:, columns], np.nan)
    deviations = standard_deviations(model.emission, columns)
    least, most = np.transpose([bounds_of(model, column) for column in columns])
    for mean, deviation, colour in zip(means, deviations, colours(len(means)), strict=True):
        low = np.maximum(mean - deviation, least)
        high = np.minimum(mean + deviation, most)
        if is_vertical:
            ax.fill_betweenx(levels, low, high, color=colour, alpha=0.15, linewidth=0)
            ax.plot(mean, levels, color=colour, marker=marker)
        else:
            ax.fill_between(levels, low, high, color=colour, alpha=0.15, linewidth=0)
            ax.plot(levels, mean, color=colour, marker=marker)


def _thinned(model: Model, columns: list[int]) -> list[int]:
    """Thin a long profile, and keep the peaks of every class's mean."""
    step = stride(len(columns), _MOST_LEVELS)
    positions = np.arange(len(columns))
    kept = [telling_rows(mean, positions, step) for mean in model.emission.expected_values[:, columns]]
    return [columns[i] for i in np.unique(np.concatenate(kept))]


def draw_profiles(ax: Axes, model: Model, columns: list[int], observations: Observations | None) -> None:
    """Draw along the features' coordinate if it is numeric, and otherwise along their names."""
    features = names_of(model, observations)
    is_one_variable = len({features[i].variable for i in columns}) == 1
    has_levels = is_one_variable and is_profile(features, columns)
    if has_levels:
        columns = sorted(columns, key=lambda i: float(features[i].label or 0))
    columns = _thinned(model, columns)

    shown = [features[i] for i in columns]
    dim = _dimension_of(model, observations, shown[0], columns[0])
    value_title = _value_title(shown)
    dim_title = with_units(dim.name, dim.attrs.get("units")) if is_one_variable else "feature"

    if not has_levels:
        _draw_bands(ax, model, columns, np.arange(len(columns)), marker="o")
        ax.set(xlabel=dim_title, ylabel=value_title)
        keys = [feature.index if feature.label is None else feature.label for feature in shown]
        named_ticks(ax.xaxis, keys if is_one_variable else shown)
        return

    levels = np.array([feature.label for feature in shown])
    _draw_bands(ax, model, columns, levels, is_vertical=dim.is_vertical)
    if dim.is_vertical:
        ax.set(xlabel=value_title, ylabel=dim_title)
        if dim.points_down(levels[0]):
            ax.yaxis.set_inverted(True)
    else:
        ax.set(xlabel=dim_title, ylabel=value_title)
