"""Which columns of a table a call must read."""

from collections.abc import Mapping, Sequence
from typing import Any

from bigmix.labelled.time.timeline import DEFAULT_TIME
from bigmix.models import Model
from bigmix.models.grouped import array_of
from bigmix.models.terms import terms_of
from bigmix.schema import Layout


def columns_in_use(
    columns: Sequence[Any], keywords: Mapping[str, Any], model: Model | None, keep: Sequence[str] = ()
) -> list[Any]:
    """Those of a table that may be needed. All of them, unless the features are named and are there."""
    named = keywords.get("variables") or [feature.variable for feature in (model.features if model else ())]
    names = {named} if isinstance(named, str) else {*named}
    remembered = model.schema.layout if model and model.schema else Layout()
    roles = [
        keywords.get(key)
        for key in ("time", "sequence", "sample_weight", "labels")
        if isinstance(keywords.get(key), str)
    ]
    roles += terms_of(model).variables if model else keywords.get("covariates", ())
    roles += array.groups.by if model and (array := array_of(model)) else keywords.get("by", ())
    if not names or not {*names, *roles, *keep} <= {*columns}:
        return list(columns)
    names |= {*roles, *keep, DEFAULT_TIME, remembered.time, remembered.sequence, remembered.sample_weight}
    return [name for name in columns if name in names]
