"""The labels and posteriors in a Dataset of scores, whichever outputs it holds."""

import json
from typing import Any

import numpy as np
import xarray as xr

from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Integers

_POSTERIORS = ("responsibility", "log_responsibility", "filtered")


def class_dim(scores: xr.Dataset) -> str:
    """Say whether the scores' classes are components or states."""
    for dim in ("component", "state"):
        if dim in scores.dims:
            return dim
    is_chain = "Viterbi" in scores["label"].attrs.get("long_name", "")
    return "state" if is_chain else "component"


def has_classes(scores: xr.Dataset) -> bool:
    return any(name in scores.data_vars for name in ("label", *_POSTERIORS))


def classes_of(scores: xr.Dataset) -> xr.Dataset:
    """Give lazy `label` and, if the scores allow, `posterior`. Without labels, the most probable class stands in."""
    if not isinstance(scores, xr.Dataset) or not has_classes(scores):
        raise BigmixError(f"scores must be a Dataset from bm.score, with one of {listing(['label', *_POSTERIORS])}.")
    names = [name for name in _POSTERIORS if name in scores.data_vars]
    if not names:
        return scores[["label"]]

    name = names[0]
    dim = class_dim(scores)
    posterior = scores[name].transpose(..., dim)
    if name == "log_responsibility":
        posterior = xr.ufuncs.exp(posterior)

    if "label" in scores.data_vars:
        label = scores["label"]
    else:
        is_observed = posterior.notnull().any(dim)
        label = posterior.fillna(0).reduce(np.argmax, dim).where(is_observed, -1)
    return posterior.assign_attrs(source=name).to_dataset(name="posterior").assign(label=label.variable)


def integer_labels(classes: xr.Dataset) -> Integers:
    """Compute the labels, with -1 where there is none. A stored result may hold NaN there."""
    return np.nan_to_num(classes["label"].values, nan=-1).astype(np.int64)


def count_classes(classes: xr.Dataset) -> int:
    """Count the classes. With no posterior, only those up to the highest label are known."""
    if "posterior" in classes:
        return classes["posterior"].shape[-1]
    return int(integer_labels(classes).max(initial=0)) + 1


def layout_of(scores: xr.Dataset) -> dict[str, Any]:
    """Give the layout keywords with which the scores were made."""
    return json.loads(scores.attrs.get("bigmix_layout", "{}"))
