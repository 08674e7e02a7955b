"""Arrow tables of random types, with nulls, extreme values and encodings."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def whole_numbers(kind):
    limits = np.iinfo(kind.to_pandas_dtype())
    return pa.array([limits.min, limits.max, limits.max - 1, limits.max - 2, 1, 7], kind)


def reals(dtype):
    limits = np.finfo(dtype)
    return pa.array(np.array([limits.max, limits.tiny, 0.1, -2.5, 1 / 3, np.inf, np.nan], dtype))


def decimals(kind, *digits):
    return pa.array(map(Decimal, digits), kind)


def ticks(kind, most):
    return pa.array([-most, most, most - 1, 0, 1_700_000_001], pa.int64()).cast(kind)


WORDS = ["007", "7", "1.10", "1.1", "NA", "null", '12"', "a,b;c", "Zürich 東京", "0x1F", "x" * 300, "True"]
BYTES = [b"quay", b"dune", "é".encode(), b"7", b"007"]
DAYS = [datetime.date(1, 1, 1), datetime.date(9999, 12, 31), datetime.date(2024, 2, 29), datetime.date(1969, 12, 31)]
YEAR_9000 = 221_845_392_000

# Values that a float would merge stand side by side.
IDS = [
    *map(whole_numbers, [pa.int8(), pa.int16(), pa.int32(), pa.int64()]),
    *map(whole_numbers, [pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()]),
    *(pa.array(WORDS, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())),
    *(pa.array(BYTES, kind) for kind in (pa.binary(), pa.large_binary())),
    pa.array([b"abc", b"abd", b"007"], pa.binary(3)),
    pa.array([uuid.UUID(int=2**127 + i).bytes for i in range(4)], pa.uuid()),
    decimals(pa.decimal128(38, 0), "9" * 38, "9" * 37 + "8", "-5", "0"),
    decimals(pa.decimal128(20, 0), 2**60 + 1, 2**60 + 2, 3),
    decimals(pa.decimal128(9, 2), "0.07", "1.10", "-9999999.99", "5.00"),
    decimals(pa.decimal128(38, 18), "1.000000000000000001", "1.000000000000000002", "-0.000000000000000001"),
    decimals(pa.decimal256(60, 5), "1" * 55, "1" * 54 + "2", "0.00001"),
    *(pa.array(DAYS, kind) for kind in (pa.date32(), pa.date64())),
    pa.array([True, False]),
    ticks(pa.timestamp("ms"), YEAR_9000 * 200),
    ticks(pa.timestamp("us", "Asia/Kolkata"), 2**54),
    ticks(pa.timestamp("ns"), 2**62 + 1),
    ticks(pa.timestamp("ns", "UTC"), 2**61 + 1),
    pa.array([datetime.datetime(9999, 12, 31, 23, 59, 59, 999_999), datetime.datetime(1, 1, 1)], pa.timestamp("us")),
]
OTHERS = [
    *map(reals, [np.float16, np.float32, np.float64]),
    *(ticks(pa.duration(unit), 2**55 + 1) for unit in ("us", "ns")),
    pa.array([0, 86_399_999], pa.time32("ms")),
    pa.array([1, 86_399_999_999], pa.time64("us")),
    pa.array([1, 86_399_999_999_999], pa.time64("ns")),
    pa.nulls(2),
]
NESTED = [
    pa.array([[2**60 + 1, None], [], [1]], pa.list_(pa.int64())),
    pa.array([["a"], ["b", "c"]], pa.large_list(pa.string())),
    pa.array([[0.5, 1.5], [2.5, 3.5]], pa.list_(pa.float32(), 2)),
    pa.array([{"n": 2**60 + 1, "s": "a"}, {"n": None, "s": None}]),
    pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int32())),
]
FEATURES = [pa.float64(), pa.float32(), pa.int16(), pa.int64(), pa.decimal128(12, 3)]


def drawn(rng, values, n_rows, share_of_nulls):
    is_null = rng.random(n_rows) < share_of_nulls
    picks = pa.array(rng.integers(len(values), size=n_rows), mask=is_null)
    if values.type == pa.string_view():  # Arrow picks from no views.
        return values.cast(pa.string()).take(picks).cast(values.type)
    if values.type in (pa.string(), pa.int64()) and rng.random() < 0.5:
        return values.take(picks).dictionary_encode()
    return values.take(picks)


def random_table(rng, n_rows, kinds):
    """`id` and `time` tell the rows apart, and so does `serial`. `x` is the feature, and `a`, `b`, `c` are to keep."""
    ids, *kept = kinds
    real = pa.array(np.round(rng.normal(1.5, 2, n_rows), 3), mask=rng.random(n_rows) < 0.1)
    feature_type = FEATURES[rng.integers(len(FEATURES))]
    columns = {
        "serial": np.arange(n_rows),
        "id": drawn(rng, ids, n_rows, 0),
        "time": rng.permutation(n_rows),
        "x": (pc.round(real) if pa.types.is_integer(feature_type) else real).cast(feature_type, safe=False),
    }
    for name, values in zip("abc", kept, strict=False):
        columns[name] = drawn(rng, values, n_rows, rng.choice([0, 0.02, 0.4]))
    return pa.table(columns)
