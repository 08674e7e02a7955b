"""Whatever a table holds and however it comes: its ids and kept columns come back equal, beside their own scores."""

import csv
import itertools
import os
import re
import uuid
from decimal import Decimal
from typing import NamedTuple

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigmix as bm
from bigmix.data.tabular import partitions
from tests.builders import blocks_of, two_components, two_states
from tests.tables.random_tables import IDS, NESTED, OTHERS, random_table

pytestmark = pytest.mark.filterwarnings("ignore:.*uneven")

N_ROWS = 60
N_ROUNDS = int(os.environ.get("BIGMIX_ROUNDS", 5))


class Route(NamedTuple):
    data: object
    table: pa.Table
    """What the other library makes of the table, before bigmix sees it."""


def as_pandas(table):
    views = [field.with_type(pa.string()) if field.type == pa.string_view() else field for field in table.schema]
    return table.cast(pa.schema(views)).to_pandas(types_mapper=pd.ArrowDtype)


def write_parquet(rng, table, path):
    encodings = [
        {"use_dictionary": True},
        {"use_dictionary": False, "write_statistics": False},
        {"use_dictionary": False, "data_page_version": "2.0", "column_encoding": {"serial": "DELTA_BINARY_PACKED"}},
    ]
    pq.write_table(table, path, row_group_size=rng.integers(5, 70), **encodings[rng.integers(3)])
    return pq.read_table(path)


def from_parquet(rng, table):
    return Route("in.parquet", write_parquet(rng, table, "in.parquet"))


def from_partitions(rng, table):
    parts = []
    for number, start in enumerate(range(0, N_ROWS, 25)):
        os.makedirs(f"in/part={number:02}")
        parts.append(write_parquet(rng, table.slice(start, 25), f"in/part={number:02}/data"))
    return Route("in", pa.concat_tables(parts))


def from_polars(table, lazily):
    frame = pl.from_arrow(table)
    return Route(frame.lazy() if lazily else frame, pa.table(frame))


def from_duckdb(_, table):
    relation = duckdb.connect().from_arrow(table)
    return Route(relation, pa.table(relation))


def from_merge(_, table):
    frame = dd.from_pandas(as_pandas(table), 3)
    return Route(frame.merge(dd.from_pandas(as_pandas(table.select(["serial"])), 3), on="serial"), table)


ROUTES = {
    "Arrow": lambda _, table: Route(pa.Table.from_batches(table.to_batches(17)), table),
    "Arrow's stream": lambda _, table: Route(table.to_reader(7), table),
    "Arrow's dataset": lambda _, table: Route(pa.dataset.dataset(table), table),
    "pandas": lambda _, table: Route(as_pandas(table), table),
    "Dask": lambda _, table: Route(dd.from_pandas(as_pandas(table), 4), table),
    "Dask's merge": from_merge,
    "Polars": lambda _, table: from_polars(table, lazily=False),
    "lazy Polars": lambda _, table: from_polars(table, lazily=True),
    "DuckDB": from_duckdb,
    "Parquet": from_parquet,
    "Parquet's partitions": from_partitions,
}
# What these libraries cannot hold themselves.
UNFIT = {
    "Polars": ("decimal256", "uuid"),
    "lazy Polars": ("decimal256", "uuid"),
    "DuckDB": ("decimal256", "halffloat", "duration", "timestamp[ns, tz", "time64[ns]"),
    "Dask's merge": ("uuid",),
}


def plain(column):
    """In one layout for each type."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_dictionary(column.type):
        return plain(column.dictionary).take(column.indices)
    same = {
        pa.string(): pa.large_string(),
        pa.string_view(): pa.large_string(),
        pa.binary(): pa.large_binary(),
        pa.binary_view(): pa.large_binary(),
        pa.date64(): pa.date32(),
    }
    return column.cast(same.get(column.type, column.type))


def spelled(kind):
    """Without what only says how the values are laid out. Times may come in a unit that Spark reads."""
    return re.sub(r"large_|_view|(?<=list<)\w*: |(?<=timestamp\[)\w+| \('\w+'\)", "", str(kind))


def comparable(column):
    """Python's values, with nothing rounded, and with a NaN that equals itself."""
    column = plain(column)
    if pa.types.is_temporal(column.type):
        column = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return ["nan" if cell != cell else cell for cell in column.to_pylist()]


def nanoseconds_in(text):
    """Of a time of day, or of a duration such as `-2 days +03:00:00.5`."""
    days, hours, minutes, seconds = re.fullmatch(r"(?:(-?\d+) days \+?)?(\d+):(\d+):([\d.]+)", text).groups("0")
    return ((int(days) * 24 + int(hours)) * 60 + int(minutes)) * 60 * 10**9 + int(Decimal(seconds) * 10**9)


def from_cells(cells, kind):
    """Of a format that lacks the type, and has only numbers, times and text."""
    cells = [None if pd.isna(cell) or cell == "" else cell for cell in cells]
    if kind == pa.uuid():
        return pa.array([cell and uuid.UUID(cell).bytes for cell in cells], kind)
    if pa.types.is_decimal(kind) or pa.types.is_integer(kind):
        numbers = [None if cell is None else Decimal(str(cell)) for cell in cells]
        return pa.array(numbers, pa.decimal256(70, 0) if pa.types.is_integer(kind) else kind).cast(kind)
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        per_tick = {"ms": 10**6, "us": 10**3, "ns": 1}[kind.unit]
        ticks = [cell and nanoseconds_in(cell) // per_tick for cell in cells]
        return pa.array(ticks, f"int{kind.bit_width}").view(kind)
    if pa.types.is_date(kind):
        cells = [cell and cell.removesuffix("T00:00:00.000000") for cell in cells]
    return pa.array(cells).cast(kind) if any(cell is not None for cell in cells) else pa.nulls(len(cells), kind)


def read_store(path, schema):
    times = {field.name: xr.coders.CFDatetimeCoder(time_unit=getattr(field.type, "unit", "us")) for field in schema}
    with xr.open_dataset(path, engine="zarr" if path.endswith("zarr") else None, decode_times=times) as store:
        columns = {name: store[name].values for name in ["log_density", *schema.names]}
    for field in schema:
        values = columns[field.name]
        are_native = values.dtype.kind in "mM" or pa.types.is_floating(field.type)
        cells = pa.array(values, from_pandas=True) if are_native else from_cells(values.tolist(), field.type)
        columns[field.name] = cells.cast(field.type)
    return pa.table(columns)


def read_text(path, schema):
    with open(path, newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    fields = [pa.field("log_density", pa.float64()), *schema]
    return pa.table({field.name: from_cells([row[field.name] for row in rows], field.type) for field in fields})


def results(scores, form, schema):
    if form == "DataFrame":
        frame = bm.to_table(scores)
        table = pa.Table.from_pandas(frame, preserve_index=False)
        return pa.table({name: table[name] for name in ["log_density", *schema.names]})
    path = f"out.{form}"
    bm.write(scores, path)
    return pq.read_table(path) if form == "parquet" else (read_text if form == "csv" else read_store)(path, schema)


def own_scores(model, table):
    """Each sequence by itself, as a bare array."""
    x = np.array([np.nan if cell is None else float(cell) for cell in table["x"].to_pylist()])
    if model.kind == "mixture":
        return model.score_samples(x[:, None])
    ids = comparable(table["id"])
    scores = np.empty(len(x))
    for key in set(ids):
        rows = sorted((row for row in range(len(x)) if ids[row] == key), key=lambda row: table["time"][row].as_py())
        scores[rows] = model.score_samples(x[rows, None])
    return scores


def kinds_for(route, round_number):
    """Over the rounds and routes, every type is an id, and every type is kept."""
    place = round_number * len(ROUTES) + list(ROUTES).index(route)
    rng = np.random.default_rng(place)
    pools = (IDS, IDS, OTHERS, IDS + NESTED * 4)
    fitting = [
        [each for each in pool if not any(word in str(each.type) for word in UNFIT.get(route, ()))] for pool in pools
    ]
    return rng, [pool[(place + shift) % len(pool)] for pool, shift in zip(fitting, (0, 11, 0, 5), strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize(("round_number", "route"), list(itertools.product(range(N_ROUNDS), ROUTES)))
def test_ids_and_kept_columns_come_back_beside_their_scores(round_number, route, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, kinds = kinds_for(route, round_number)
    data, given = ROUTES[route](rng, random_table(rng, N_ROWS, kinds))
    if rng.random() < 0.5:
        monkeypatch.setattr(partitions, "CELLS_IN_MEMORY", 0)
    model = two_states() if rng.random() < 0.7 else two_components()
    names = ["serial", "id", "time", "a", "b", "c"]
    schema = pa.schema((name, plain(given[name]).type) for name in names)

    with blocks_of(4000), dask.config.set({"dataframe.convert-string": False}):
        data = bm.open_data(data) if isinstance(data, str) else data
        layout = {"variables": "x", "sequence": "id", "time": "time", "step": "row"}
        scores = bm.score(model, data, keep=["serial", "a", "b", "c"], outputs="log_density", **layout)

    for form in ("DataFrame", "parquet", "csv", "zarr", "nc"):
        fitting = schema
        if form not in ("DataFrame", "parquet") and pa.types.is_nested(schema.field("c").type):
            if form == "csv" or "float" not in str(schema.field("c").type):  # A store has a matrix for those.
                with pytest.raises(bm.BigmixError, match="'c'.*Parquet"):
                    bm.write(scores, f"out.{form}")
            assert not [name for name in os.listdir() if form in name]
            fitting = schema.remove(names.index("c"))
        found = results(scores.drop_vars({*names} - {*fitting.names}), form, fitting).sort_by("serial")
        assert_allclose(found["log_density"].to_numpy(), own_scores(model, given), rtol=1e-6, err_msg=form)

        for field in fitting:
            expected = comparable(given[field.name])
            column = plain(found[field.name])
            if form == "parquet" and not pa.types.is_null(field.type):
                assert spelled(column.type) == spelled(field.type)
            values = comparable(column.cast(field.type) if column.null_count < N_ROWS else column)
            if form not in ("parquet", "csv"):  # NumPy has one mark for a null and for NaN.
                expected, values = ([None if cell == "nan" else cell for cell in each] for each in (expected, values))
            assert values == expected, (form, field)
