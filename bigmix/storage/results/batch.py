"""An append's batch, in the form that the stored result has."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import xarray as xr

from bigmix.data.tabular.text import Kind
from bigmix.errors import listing
from bigmix.schema import EXACT_COLUMNS, INDEX, TIME_ZONE
from bigmix.storage.results.plan import Content
from bigmix.storage.results.stored_result import History


def without_numbering(content: Content, dim: Hashable) -> Content:
    """An index with no name means nothing across batches."""
    is_unnamed = content.results.encoding.get(INDEX) == {dim: None}
    return replace(content, results=content.results.drop_vars([dim])) if is_unnamed else content


def _require_no_new_zone(results: xr.Dataset, history: History) -> None:
    """Its times would stand as UTC among local ones. An older result holds UTC with no zone, so it takes any."""
    zoned = [name for name, variable in results.variables.items() if TIME_ZONE in variable.attrs]
    if not zoned or EXACT_COLUMNS not in history.root["attributes"]:
        return
    kinds = history.format.kinds(history.location, history.root)
    misfits = [name for name in zoned if kinds.get(name) is Kind.TIMES_WITH_NO_ZONE]
    if misfits:
        raise history.refusal(
            f": the new times of {listing(misfits)} have a zone, and the stored ones have none. Remove the zone."
        )


def conformed(content: Content, dim: Hashable, history: History | None) -> Content:
    """With the dimensions and the index of the other batches, whatever the input called its rows."""
    results, summarised = content.results.copy(), content.summarised
    # Named, so that a table keeps it whether or not this batch's happens to count from zero.
    results.encoding[INDEX] = {name: name for name in results.encoding.get(INDEX, ())}
    if history is None:
        return replace(content, results=results)
    if dim != history.dim:
        results = (results.swap_dims if history.dim in results.coords else results.rename)({dim: history.dim})
        summarised = summarised.rename({dim: history.dim} if summarised else {})
    stored, dim = history.outline, history.dim
    if dim in stored.coordinates and dim not in results.coords and history.coords[dim].dtype.kind == "i":
        results = results.assign_coords({dim: history.length + np.arange(results.sizes[dim])})
    if lacking := [name for name in stored.coordinates if name not in results.variables]:
        raise history.refusal(f": it has {listing(lacking)}, and the input has not. Add it, or name it in keep.")
    _require_no_new_zone(results, history)
    if history.format.is_table:
        results = results.transpose(*stored.sizes, ...)
    return replace(content, results=results, summarised=summarised)


def all_coordinates(history: History | None, coords: xr.Dataset, dim: Hashable) -> xr.Dataset:
    """Those on at most one dimension that the result will have, given the batch's."""
    new = coords.drop_vars([name for name, each in coords.variables.items() if each.ndim > 1]).compute()
    if history is None:
        return new
    old = history.coords.compute()
    along = {
        name: xr.Variable.concat([each.to_base_variable(), new.variables[name]], dim)
        for name, each in old.variables.items()
        if each.dims == (dim,) and name in new.variables
    }
    return old.drop_dims([dim], errors="ignore").assign_coords(along)
