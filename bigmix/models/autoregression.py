"""The slopes on lags of a whole emission as one matrix, for drawing and forecasting step by step."""

from typing import NamedTuple

import numpy as np

from bigmix.emissions.base import Emission
from bigmix.emissions.base.side_columns import PastColumn, SideColumn, carrying
from bigmix.emissions.regression import regressions_in
from bigmix.kernels.memory import Floats


class Autoregression(NamedTuple):
    """The slopes of all of an emission's features on all lags. Without lags, all its fields are empty."""

    slopes: Floats
    """(classes, features, lags times features)"""
    centre: Floats
    """The lagged values at which the slopes have no effect."""
    columns: list[PastColumn]
    """The side column of the lags."""

    @classmethod
    def of(cls, emission: Emission) -> "Autoregression":
        regressions = regressions_in(emission)
        n_classes = emission.n_components
        n_features = emission.n_features
        order = max((regression.lags for regression, _ in regressions), default=0)

        slopes = np.zeros((n_classes, n_features, order, n_features))
        centre = np.zeros((order, n_features))
        for regression, features in regressions:
            span = slice(features[0], features[-1] + 1)
            lags = slice(regression.lags)
            n_covariates = len(regression.effects.columns)
            shape = (regression.lags, len(features))
            slopes[:, span, lags, span] = regression.slopes[..., n_covariates:].reshape(
                n_classes, len(features), *shape
            )
            centre[lags, span] = regression.effects.centre[n_covariates:].reshape(shape)
        flat_slopes = slopes.reshape(n_classes, n_features, order * n_features)
        return cls(flat_slopes, centre.ravel(), carrying(emission.side_columns))

    def at_centre(self, n_rows: int) -> dict[SideColumn, Floats]:
        """Give the side columns, (some numbers, rows), of rows whose earlier steps have no effect."""
        return dict.fromkeys(self.columns, np.broadcast_to(self.centre[:, None], (len(self.centre), n_rows)))
