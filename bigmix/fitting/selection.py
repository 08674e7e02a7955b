"""`Selection`: what `select` returns."""

from dataclasses import dataclass
from typing import Any

import xarray as xr


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """Several fits, compared.

    Attributes
    ----------
    table : a Dataset on `n_components` and `covariance_type`, with each fit's figures and its `model`
    best : the `Fit` that `criterion` prefers; one that is not `healthy` only if none is. With `by`, the table has the
        groups' dimensions first and no models, and `best` is a `GroupFit` with the best size for each group.
    """

    table: xr.Dataset
    best: Any
    criterion: str

    def __getitem__(self, name: str) -> xr.DataArray:
        return self.table[name]

    def summary(self) -> dict[str, Any]:
        """The choice, the figures of the best fit, and those of every candidate, as plain values."""
        candidates = self.table.to_dataframe().reset_index()
        is_best = [model is self.best.model for model in candidates.pop("model")]
        best = candidates[is_best].iloc[0]
        return {
            "criterion": self.criterion,
            "n_components": int(best.n_components),
            "covariance_type": best.covariance_type,
            **self.best.summary(),
            "candidates": candidates.to_dict("records"),
        }

    def __repr__(self) -> str:
        shown = self.table[self.criterion].to_pandas().to_string(float_format="{:.2f}".format)
        heading = f"{self.criterion} of each candidate\n{shown}\n\nThe best is a {self.best.model!r}"
        return "\n".join([heading, *self.best.warnings, *self.best.notes])
