"""Reading the input of an append, and finding the dimension along which it grows."""

from collections.abc import Hashable
from typing import NamedTuple

import pandas as pd
import xarray as xr

from bigmix.api.score import names_in
from bigmix.api.scoring import Scoring
from bigmix.data.column_views import with_wanted_case
from bigmix.data.containers import Data, read_once, with_time_dim
from bigmix.data.observations import LayoutKeywords, Observations, with_step
from bigmix.data.observe import observe
from bigmix.data.pandas_types import DEFAULT_TIME
from bigmix.data.results.labelling import name_in
from bigmix.data.roles import Roles
from bigmix.data.tabular.table import ROW
from bigmix.data.tabular.text import Kind, text_columns_in, with_kinds
from bigmix.data.time.axes import index_of_times, time_last
from bigmix.data.time.step import UNKNOWN
from bigmix.errors import BigmixError, listing
from bigmix.models import Model
from bigmix.schema import EXACT_COLUMNS
from bigmix.storage.results.format import Root, require_extensible
from bigmix.storage.results.stored_result import first_step_of
from bigmix.storage.results.target import Target
from bigmix.streaming.incoming import Incoming


class GrowingDim(NamedTuple):
    name: Hashable
    is_chain: bool
    """Whether an HMM's chain runs along it."""


def read_input(
    scoring: Scoring, data: Data, layout: LayoutKeywords, along: str | None, target: Target, root: Root | None
) -> Incoming:
    """The input, checked and laid out. `root` describes the result at `target`, if there is one to extend."""
    model = scoring.model
    if root is not None and model.kind == "hmm" and layout.get("step") is None and first_step_of(root) != UNKNOWN:
        layout = with_step(layout, first_step_of(root))
    roles = Roles.of(layout, model, scoring.keep)
    data = read_once(data, roles.use)
    if isinstance(data, xr.Dataset):
        data = with_wanted_case(data, roles.named)
        if root is not None and text_columns_in(data):
            data = _with_stored_kinds(data, target, root)
    data = with_time_dim(data, along or name_of_time(model, layout))

    keep = _names_to_keep(scoring, data, layout)
    whole = observe(data, layout, model, keep, in_order=False)
    whole.require_times()
    dim = growing_dim(whole, model.kind, along)
    if dim.is_chain and isinstance(data, list | tuple):
        raise BigmixError("The sequences of a list have no ids to go on by. Append a table or an array.")
    return Incoming(data, layout, scoring, keep, whole, dim.name, dim.is_chain, other_dim_orders={})


def name_of_time(model: Model, layout: LayoutKeywords) -> str:
    """The name that the call gives the time, or else the one that the model remembers, or else the usual one."""
    remembered = model.schema.layout.time if model.schema else None
    return layout.get("time") or remembered or DEFAULT_TIME


def growing_dim(observations: Observations, kind: str, along: str | None) -> GrowingDim:
    """The dimension that `along` means. By default it is that of the time, or of a table's rows."""
    dims = observations.dims
    coords = observations.coords
    layout = observations.schema.layout
    chain_dim = time_last(dims, layout, coords)[-1] if kind == "hmm" else None

    wanted = along or chain_dim or layout.time or _default_time(observations)
    name = _dim_of(wanted, observations)
    if name not in dims:
        fault = f"{along!r} is not among" if along else "Nothing says which grows among"
        raise BigmixError(
            f"{fault} the observations' dimensions, {listing(dims)}. Name one with --append-along (in Python, along)."
        )
    if name == chain_dim and layout.sequence is not None and len(dims) > 1:
        raise BigmixError(
            "An append along time cannot be used with sequence beside other dimensions. Stack them into a long table."
        )
    return GrowingDim(name, is_chain=name == chain_dim)


def _default_time(observations: Observations) -> Hashable | None:
    """Find the time when none is named: the dimension `time`, or else an index of times."""
    return DEFAULT_TIME if DEFAULT_TIME in observations.dims else index_of_times(observations.coords)


def _dim_of(name: Hashable | None, observations: Observations) -> Hashable | None:
    """Find the dimension that a name stands for.

    A column's name stands for the dimension that the column lies along. If the data has only one dimension, as a table
    does, `row` and None stand for it.
    """
    dims = observations.dims
    coords = observations.coords.variables
    if name not in dims and name in coords and coords[name].ndim == 1:
        return coords[name].dims[0]
    if name in (None, ROW) and len(dims) == 1:
        return dims[0]
    return name


def _with_stored_kinds(data: xr.Dataset, target: Target, root: Root) -> xr.Dataset:
    """Read the columns of a text file as the stored result has them, since text has no types of its own."""
    stored_kinds = require_extensible(target.format).kinds(target.location, root)
    has_exact_columns = EXACT_COLUMNS in root["attributes"]
    kinds = {}
    for name in data.variables:
        kind = stored_kinds.get(name_in(stored_kinds, name))
        if kind is Kind.TIMES_WITH_NO_ZONE and has_exact_columns:
            kinds[name] = Kind.OTHER  # New times keep any zone, so that `conformed` can refuse them for it.
        elif kind is Kind.WHOLE_NUMBERS and not has_exact_columns:
            kinds[name] = Kind.OTHER  # An earlier bigmix stored 007 as 7, so it must be read as 7 again.
        elif kind is not None:
            kinds[name] = kind
    return with_kinds(data, kinds)


def _names_to_keep(scoring: Scoring, data: Data, layout: LayoutKeywords) -> list[str]:
    """List the columns to store beside the scores: those of `keep`, and for a mixture also a column called `time`.

    A mixture does not use the time, but the next append tells new rows from stored ones by it.
    """
    model = scoring.model
    keep = list(scoring.keep)
    columns = data.columns if isinstance(data, pd.DataFrame) else getattr(data, "data_vars", ())
    if model.kind == "hmm" or layout.get("time") or DEFAULT_TIME not in columns:
        return keep
    features = [*(feature.variable for feature in model.features), *names_in(layout.get("variables"))]
    if DEFAULT_TIME not in features:
        keep.append(DEFAULT_TIME)
    return keep
