"""Features in the units that their families take."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from bigmix.emissions.base import Traits
from bigmix.emissions.base.optional import family_of
from bigmix.emissions.von_mises import LARGEST_ANGLE
from bigmix.kernels.memory import Array
from bigmix.models import Model
from bigmix.models.spec import ModelSpec
from bigmix.schema import Feature


def in_family_units(
    arrays: Mapping[str | None, xr.DataArray], features: Sequence[Feature], subject: Model | ModelSpec
) -> dict[str | None, xr.DataArray]:
    """Convert the variables whose units are not their families'.

    A family refuses an angle of many turns as one in degrees. If the units are known, those turns are taken off here.
    """
    factors = subject.unit_factors(features)
    converted = dict(arrays)
    for name, i in {feature.variable: i for i, feature in enumerate(features)}.items():
        if name in factors:
            converted[name] = converted[name] * np.float64(factors[name])
        has_known_units = name in factors or "rad" in (features[i].units or "").lower()
        if has_known_units and _traits_of(subject, features, i).takes_angles:
            converted[name] = xr.apply_ufunc(_without_extra_turns, converted[name], dask="parallelized")
    return converted


def _traits_of(subject: Model | ModelSpec, features: Sequence[Feature], position: int) -> Traits:
    if isinstance(subject, ModelSpec):
        return subject.families([features[position]])[0].traits
    family, _ = family_of(subject.emission, position)
    return family.traits


def _without_extra_turns(angles: Array) -> Array:
    is_beyond = np.isfinite(angles) & (np.abs(angles) > LARGEST_ANGLE)
    return np.fmod(angles, 2 * np.pi, out=angles.astype(np.float64), where=is_beyond)
