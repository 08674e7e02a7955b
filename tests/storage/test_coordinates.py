"""Whatever pandas or a file calls a row or a column is written, or refused by name."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import bigmix as bm
from tests.builders import two_components, two_states

HOURS = pd.date_range("2024-03-30", periods=48, freq="h", tz="Europe/Berlin")
MONTHS = pd.period_range("2020", periods=2, freq="M")
AS_THEY_ARE = [
    pd.Index(["a", "bé"]),
    pd.to_timedelta([1, 2], "h"),
    pd.to_datetime(["2020-01-01T00:00:00.000000001", None]),
    xr.date_range("0001", periods=2, calendar="360_day", use_cftime=True),
    pd.Index([True, False]),
    pd.Index([2**63, 1], "uint64"),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("index", "expected"),
    [
        *((index, {"index": index}) for index in AS_THEY_ARE),
        (HOURS, {"index": HOURS.tz_convert(None)}),
        (pd.Index([datetime.date(2020, 1, 1), datetime.date(2020, 2, 1)]), {"index": MONTHS.to_timestamp()}),
        (MONTHS, {"index": MONTHS.to_timestamp()}),
        (pd.CategoricalIndex(["a", "b"], name="site"), {"site": ["a", "b"]}),
        (pd.CategoricalIndex([3, 1], name=7), {"7": [3, 1]}),
        (
            pd.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["site", "visit"]),
            {"site": ["a"] * 2, "visit": [1, 2]},
        ),
        (pd.MultiIndex.from_arrays([HOURS[:2], MONTHS], names=["t", 0]), {"t": HOURS[:2].tz_convert(None)}),
        (pd.Index(["a", None]), {"index": ["a", ""]}),
        (pd.Index(["a", 1]), {"index": ["a", "1"]}),
        (pd.Index([1, None], "Int64"), {"index": [1, np.nan]}),
        (pd.Index([2**60 + 1, None], "Int64"), {"index": [str(2**60 + 1), ""]}),
        (pd.Index([datetime.time(9), datetime.time(10)]), {"index": ["09:00:00", "10:00:00"]}),
        (pd.interval_range(0, 2), {"index": ["(0, 1]", "(1, 2]"]}),
        (pd.CategoricalIndex(pd.cut([1, 2], [0, 1, 2])), {"index": ["(0, 1]", "(1, 2]"]}),
    ],
)
def test_any_index_is_written(tmp_path, index, expected):
    models = [two_components(), two_states()][: 1 if "NaT" in str(index) else 2]
    for model in models:
        scores = bm.score(model, pd.DataFrame({"x": np.arange(len(index))}, index))
        bm.write(scores, tmp_path / model.kind)
        stored = xr.open_zarr(tmp_path / model.kind)
        assert_array_equal(stored.log_density, scores.log_density)
        for name, values in expected.items():
            assert_array_equal(stored[name].values, np.asarray(values))


NAMES = [
    "flow\\rate",
    "a/b",
    "..",
    ".zattrs",
    "__x",
    "n" * 300,
    "a\0b",
    "a\tb",
    "a b",
    " a ",
    "c",
    "ö*[?]#%41",
    "\udc80",
]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES, ids=ascii)
@pytest.mark.parametrize("is_coordinate", [False, True])
def test_any_name_survives_or_is_refused(folder, name, is_coordinate):
    data = xr.Dataset({name: ("row", [1.0, 2.0]), "x": ("row", [3.0, 4.0])}).chunk()
    try:
        bm.write(data.set_coords([name] * is_coordinate), f"{folder}/out.zarr")
    except bm.BigmixError as error:
        message = str(error)
    else:
        assert xr.open_zarr(f"{folder}/out.zarr")[name].values.tolist() == [1, 2]
        return
    assert repr(name) in message


def test_ingest_refuses_such_a_name(command):
    Path("in.csv").write_text("id,.flow,x\n1,2,3\n4,5,6\n")
    code, _, err = command("ingest in.csv -o out.zarr")
    assert (code, "flow" in err, list(Path().iterdir())) == (2, True, [Path("in.csv")])
