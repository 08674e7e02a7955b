"""Changed values in entries that have no checksums, because a plain `score` or an earlier bigmix stored them.

Such entries are scored again and compared. Where that cannot be done, a tail of CRCs may still show a change.
"""

from collections.abc import Hashable, Mapping

import dask.array as da
import numpy as np
import xarray as xr

from bigmix.api.score import score_observations
from bigmix.blocks.picking import values_at
from bigmix.data.results.labelling import name_in
from bigmix.data.results.table import with_stacked_features
from bigmix.kernels.memory import Array, Integers
from bigmix.posterior.outputs import OUTPUTS, Request
from bigmix.storage.results.plan import SUMMARISED
from bigmix.streaming import grid_tables
from bigmix.streaming.averaged_p_values import UNKNOWN, AveragedPValue, has_averaged_p_values
from bigmix.streaming.identity import StoredRows
from bigmix.streaming.incoming import Positions, as_run
from bigmix.streaming.repeats import Repeats, RepeatsInPlace
from bigmix.streaming.stretches import StoredStretches
from bigmix.streaming.tails import changed_in_tail

_TOLERANCE = 1e-4
"""The absolute and relative tolerance of a score. It allows for values that have been through float32."""


def changed_without_checksums(stored: StoredRows, repeats: Repeats | RepeatsInPlace) -> Integers:
    """The input's rows that have changed, the earliest first."""
    incoming = stored.incoming
    if stored.result.format.is_table and len(incoming.whole.dims) > 1:
        changed = _changed_in_table_of_grid(stored, repeats)
    elif incoming.is_chain and isinstance(repeats, Repeats):
        changed = _changed_in_chain(stored, repeats)
    else:
        changed = _changed_in_score(stored, repeats, stretches=None)

    # A change shows in a chain's later scores too, and it is the first that a refusal should name.
    changed = np.sort(changed)
    if stored.identity.layout.time is None:
        return changed
    times = np.asarray(stored.identity.keys.at(changed).times)
    return changed[np.argsort(times, kind="stable")]


def _changed_in_chain(stored: StoredRows, repeats: Repeats) -> Integers:
    """Score a chain's steps again wherever the filter before them is known."""
    layout = stored.identity.layout
    # An array's chain runs in the order that it is given, so its steps must be in the stored one.
    runs_as_it_comes = layout.sequence is None and (layout.time is None or stored.identity.is_axis)
    if runs_as_it_comes and (np.diff(repeats.positions) < 0).any():
        return changed_in_tail(stored, repeats)

    has_every_step = len(repeats.rows) == stored.result.n_without_checksums
    if has_every_step:
        return _changed_in_score(stored, repeats, stretches=None)

    # With ids but no times, the step before a stretch cannot be found.
    if layout.time is None and layout.sequence is not None:
        return changed_in_tail(stored, repeats)

    stretches = StoredStretches(stored, repeats)
    changed = changed_in_tail(stored, repeats.where(~stretches.are_usable))
    if not stretches.are_usable.any():
        return changed
    return np.concatenate([changed, _changed_in_score(stored, repeats.where(stretches.are_usable), stretches)])


def _changed_in_score(
    stored: StoredRows, repeats: Repeats | RepeatsInPlace, stretches: StoredStretches | None
) -> Integers:
    """Score the rows again, and compare one output with the stored one. Without `stretches`, a chain begins afresh."""
    result = stored.result
    scoring = stored.incoming.scoring
    outputs = _stored_outputs(stored)
    # In a table, the rows' dimension has a name of its own.
    dim = next(iter(outputs.values())).dims[0] if result.format.is_table else result.dim
    name = _output_to_compare(outputs, dim)
    stored_scores = outputs[name]

    request = Request.named(name)
    is_averaged = name == AveragedPValue.name and has_averaged_p_values(result)
    if is_averaged:
        if not AveragedPValue.can_reproduce(scoring.model):
            return changed_in_tail(stored, repeats)
        request = Request([AveragedPValue(scoring.model)])

    observations = stored.incoming.observed(repeats.selection)
    filters = None if stretches is None else stretches.entering(observations)
    scores = score_observations(scoring.model, observations, request, scoring.method, filters)
    other_dims = [...] if result.format.is_table else [other for other in stored_scores.dims if other != dim]
    again = scores.variables[name].transpose(name_in(scores[name].dims, stored.incoming.dim), *other_dims).data

    before = _entries_at(stored_scores, dim, repeats.positions)
    if is_averaged:  # The steps after one of zero likelihood have none.
        is_close = da.isclose(da.nan_to_num(again), da.nan_to_num(before), 0.0, AveragedPValue.tolerance)
        is_close |= again == UNKNOWN
    else:
        is_close = da.isclose(again, before, _TOLERANCE, _TOLERANCE, equal_nan=True)
    changed = da.flatnonzero(~is_close.all(axis=tuple(range(1, is_close.ndim)))).compute()
    return repeats.rows_at(changed)


def _changed_in_table_of_grid(stored: StoredRows, repeats: Repeats | RepeatsInPlace) -> Integers:
    result = stored.result
    scoring = stored.incoming.scoring
    # A chain can be scored again only from its first step, since the table gives no filter back.
    if (stored.incoming.is_chain and not repeats.begins_at_start) or not grid_tables.can_compare(result):
        return changed_in_tail(stored, repeats)

    observations = stored.incoming.observed(repeats.selection)
    scores = score_observations(scoring.model, observations, Request.named(SUMMARISED), scoring.method)
    log_densities = scores.variables[SUMMARISED].transpose(result.dim, ...)
    changed = np.flatnonzero(grid_tables.have_moved(log_densities, result, repeats.positions))
    return np.union1d(repeats.rows_at(changed), changed_in_tail(stored, repeats))


def _stored_outputs(stored: StoredRows) -> dict[str, xr.Variable]:
    """Each stored output as one variable. A table has a column for each feature of one such as `residual`."""
    result = stored.result
    dataset = result.dataset
    names = [str(name) for name in result.outline.variables]
    for name in names:
        if result.format.is_table and OUTPUTS[name].per == "feature":
            dataset = with_stacked_features(dataset, name, stored.incoming.whole.source.places.features)
    return {name: dataset.variables[name] for name in names}


def _output_to_compare(outputs: Mapping[str, xr.Variable], dim: Hashable) -> str:
    """The log-density if it is stored, or else a real output if there is one, since a label hides small changes."""
    names = [name for name, variable in outputs.items() if dim in variable.dims]
    if SUMMARISED in names:
        return SUMMARISED
    real = [name for name in names if outputs[name].dtype.kind == "f"]
    real.sort(key=lambda name: name == AveragedPValue.name)  # Last, since its meaning depends on who stored it.
    return real[0] if real else names[0]


def _entries_at(variable: xr.Variable, dim: Hashable, positions: Positions) -> Array | da.Array:
    """The entries at some positions along `dim`, in any order, with that dimension first."""
    values = variable.transpose(dim, ...).data
    if isinstance(positions, slice):
        return values[positions]
    order = np.argsort(positions)
    run = as_run(positions[order])
    rising = values[run] if isinstance(run, slice) else values_at(values, run)
    return rising if (np.diff(positions) > 0).all() else rising[np.argsort(order)]
