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
    """Drop an index with no name, which means nothing across batches."""
    is_unnamed = content.results.encoding.get(INDEX) == {dim: None}
    if not is_unnamed:
        return content
    return replace(content, results=content.results.drop_vars([dim]))


def conformed(content: Content, dim: Hashable, stored: StoredResult | None) -> Content:
    """Give a batch the dimensions and the index of the other batches, whatever its input called the rows."""
    batch = content.results.copy()
    # The index is named, so that a table keeps it whether or not this batch's happens to count from zero.
    batch.encoding[INDEX] = {name: name for name in batch.encoding.get(INDEX, ())}
    if stored is None:
        return replace(content, results=batch)

    summarised = content.summarised
    if dim != stored.dim:
        renaming = {dim: stored.dim}
        batch = batch.swap_dims(renaming) if stored.dim in batch.coords else batch.rename(renaming)
        if summarised:
            summarised = summarised.rename(renaming)

    batch = _with_numbering_continued(batch, stored)
    _require_stored_coordinates(batch, stored)
    _require_no_new_zone(batch, stored)
    if stored.format.is_table:
        batch = batch.transpose(*stored.outline.sizes, ...)
    return replace(content, results=batch, summarised=summarised)


def _with_numbering_continued(batch: xr.Dataset, stored: StoredResult) -> xr.Dataset:
    """Number the rows of a batch that has no index, if the stored result's index is of whole numbers."""
    dim = stored.dim
    lacks_index = dim in stored.outline.coordinates and dim not in batch.coords
    if lacks_index and stored.coords[dim].dtype.kind == "i":
        return batch.assign_coords({dim: stored.length + np.arange(batch.sizes[dim])})
    return batch


def _require_stored_coordinates(batch: xr.Dataset, stored: StoredResult) -> None:
    lacking = [name for name in stored.outline.coordinates if name not in batch.variables]
    if lacking:
        raise stored.refusal(f"it has {listing(lacking)}, and the input has not. Add it, or name it in keep.")


def _require_no_new_zone(batch: xr.Dataset, stored: StoredResult) -> None:
    """Refuse times with a zone if the stored ones have none, since they would be stored as UTC among local times.

    A result without exact columns is exempt: it stored times with a zone as UTC, and did not record the zone.
    """
    zoned = [name for name, variable in batch.variables.items() if TIME_ZONE in variable.attrs]
    if not zoned or EXACT_COLUMNS not in stored.root["attributes"]:
        return
    kinds = stored.format.kinds(stored.location, stored.root)
    misfits = [name for name in zoned if kinds.get(name) is Kind.TIMES_WITH_NO_ZONE]
    if misfits:
        raise stored.refusal(
            f"the new times of {listing(misfits)} have a zone, and the stored ones have none. Remove the zone."
        )


def all_coordinates(stored: StoredResult | None, batch_coords: xr.Dataset, dim: Hashable) -> xr.Dataset:
    """Join the stored coordinates and the batch's along `dim`. Those with several dimensions are left out."""
    grids = [name for name, variable in batch_coords.variables.items() if variable.ndim > 1]
    new = batch_coords.drop_vars(grids).compute()
    if stored is None:
        return new

    old = stored.coords.compute()
    joined = {
        name: xr.Variable.concat([variable.to_base_variable(), new.variables[name]], dim)
        for name, variable in old.variables.items()
        if variable.dims == (dim,) and name in new.variables
    }
    return old.drop_dims([dim], errors="ignore").assign_coords(joined)
