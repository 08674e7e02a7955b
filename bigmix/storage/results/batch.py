"""An append's batch, in the form that the stored result has."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import xarray as xr

from bigmix.data.tabular.text import Kind
from bigmix.errors import listing
from bigmix.schema import EXACT_COLUMNS, INDEX, TIME_ZONE
from bigmix.storage.results.plan import Content
from bigmix.storage.results.stored_result import StoredResult


def without_numbering(content: Content, dim: Hashable) -> Content:
    """An index with no name means nothing across batches."""
    is_unnamed = content.results.encoding.get(INDEX) == {dim: None}
    return replace(content, results=content.results.drop_vars([dim])) if is_unnamed else content


def _require_no_new_zone(results: xr.Dataset, result: StoredResult) -> None:
    """Its times would stand as UTC among local ones. An older result holds UTC with no zone, so it takes any."""
    zoned = [name for name, variable in results.variables.items() if TIME_ZONE in variable.attrs]
    if not zoned or EXACT_COLUMNS not in result.root["attributes"]:
        return
    kinds = result.format.kinds(result.location, result.root)
    misfits = [name for name in zoned if kinds.get(name) is Kind.TIMES_WITH_NO_ZONE]
    if misfits:
        raise result.refusal(
            f": the new times of {listing(misfits)} have a zone, and the stored ones have none. Remove the zone."
        )


def conformed(content: Content, dim: Hashable, result: StoredResult | None) -> Content:
    """With the dimensions and the index of the other batches, whatever the input called its rows."""
    results, summarised = content.results.copy(), content.summarised
    # Named, so that a table keeps it whether or not this batch's happens to count from zero.
    results.encoding[INDEX] = {name: name for name in results.encoding.get(INDEX, ())}
    if result is None:
        return replace(content, results=results)
    if dim != result.dim:
        results = (results.swap_dims if result.dim in results.coords else results.rename)({dim: result.dim})
        summarised = summarised.rename({dim: result.dim} if summarised else {})
    stored, dim = result.outline, result.dim
    if dim in stored.coordinates and dim not in results.coords and result.coords[dim].dtype.kind == "i":
        results = results.assign_coords({dim: result.length + np.arange(results.sizes[dim])})
    if lacking := [name for name in stored.coordinates if name not in results.variables]:
        raise result.refusal(f": it has {listing(lacking)}, and the input has not. Add it, or name it in keep.")
    _require_no_new_zone(results, result)
    if result.format.is_table:
        results = results.transpose(*stored.sizes, ...)
    return replace(content, results=results, summarised=summarised)


def all_coordinates(result: StoredResult | None, coords: xr.Dataset, dim: Hashable) -> xr.Dataset:
    """Those on at most one dimension that the result will have, given the batch's."""
    new = coords.drop_vars([name for name, each in coords.variables.items() if each.ndim > 1]).compute()
    if result is None:
        return new
    old = result.coords.compute()
    along = {
        name: xr.Variable.concat([each.to_base_variable(), new.variables[name]], dim)
        for name, each in old.variables.items()
        if each.dims == (dim,) and name in new.variables
    }
    return old.drop_dims([dim], errors="ignore").assign_coords(along)
