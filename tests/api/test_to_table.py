import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bigmix as bm
from tests.builders import two_components, two_states

INDEXES = {
    "default": lambda n: pd.RangeIndex(n),
    "shuffled": lambda n: pd.Index(np.arange(n)[::-1] * 3),
    "named text": lambda n: pd.Index([f"r{i % 7}" for i in range(n)], name="ticket"),
    "named as a column": lambda n: pd.Index(np.arange(n), name="x"),
    "named as a result": lambda n: pd.Index(np.arange(n), name="label"),
    "zoned": lambda n: pd.date_range("2024-03-30", periods=n, freq="h", tz="Europe/Oslo"),
    "periods": lambda n: pd.period_range("2020-01", periods=n, freq="M", name="month"),
    "categories": lambda n: pd.CategoricalIndex(list("ab") * (n // 2)),
    "levels": lambda n: pd.MultiIndex.from_product([list("ba"), range(n // 2)], names=["shop", None]),
}


@pytest.mark.parametrize("index", INDEXES)
def test_the_table_has_the_inputs_index(rng, index):
    frame = pd.DataFrame({"x": rng.normal(size=12) * 2}, INDEXES[index](12))
    table = bm.to_table(bm.score(two_components(), frame))
    pd.testing.assert_index_equal(table.index, frame.index)
    assert list(table) == ["log_density", "responsibility_0", "responsibility_1", "label"]
    np.testing.assert_allclose(table.iloc[:, 1:3], two_components().predict_proba(frame[["x"]].to_numpy()))


@pytest.mark.parametrize("id_name", ["shop", "sequence"])
def test_a_long_table_keeps_its_ids_times_and_order(rng, id_name):
    times = pd.date_range("2024", periods=10, tz="Asia/Tokyo")
    frame = pd.DataFrame(
        {id_name: np.repeat(list("cab"), 10), "day": times.append([times] * 2), "x": rng.normal(size=30)}
    )
    frame = frame.assign(state=list("NY") * 15, label=np.arange(30)).sample(frac=1, random_state=0)
    scores = bm.score(two_states(), frame, variables="x", sequence=id_name, time="day", keep=["state", "label"])
    table = bm.to_table(scores)
    pd.testing.assert_frame_equal(table[[id_name, "day", "state"]], frame[[id_name, "day", "state"]])
    assert table.input_label.equals(frame.label)
    totals = bm.to_table(scores, per="sequence")
    assert (totals.index.name, list(totals)) == (id_name, ["sequence_log_likelihood"])
    for name, rows in frame.groupby(id_name):
        x = rows.sort_values("day")[["x"]]
        assert totals.sequence_log_likelihood[name] == pytest.approx(bm.log_likelihood(two_states(), x.to_numpy()))
        assert table.label[x.index].tolist() == two_states().predict(x.to_numpy()).tolist()


def test_a_grid_has_a_row_for_each_cell_and_step(rng):
    coords = {"time": np.arange(5), "lat": [1.5, 0.5], "area": ("lat", [7, 8]), "run": 3}
    scores = bm.score(two_states(), xr.DataArray(rng.normal(size=(5, 2, 3)), coords, ("time", "lat", "member")))
    table = bm.to_table(scores)
    expected = scores[["log_density", "label"]].assign(responsibility_1=scores.responsibility.sel(state=1, drop=True))
    pd.testing.assert_frame_equal(table.drop(columns="responsibility_0"), expected.to_dataframe(), check_like=True)
    assert bm.to_table(scores, per="sequence").index.names == ["lat", "member"]
    assert len(bm.to_table(scores.isel(lat=0, member=0), per="sequence")) == 1


@pytest.mark.parametrize("model", [two_states(), two_components()])
def test_label_probability_and_float32(rng, model):
    x = np.append(rng.normal(size=200) * 2 + 1.5, [np.nan, 1e25])
    names = ["label", "responsibility", "label_probability", "log_density"]
    full, half = (bm.to_table(bm.score(model, x, outputs=names, dtype=each)) for each in ("float64", "float32"))
    expected = np.select([full.label == 0, full.label == 1], [full.responsibility_0, full.responsibility_1], np.nan)
    np.testing.assert_array_equal(full.label_probability, expected)
    assert half.dtypes.astype(str).tolist() == ["int32", *["float32"] * 4]
    np.testing.assert_array_equal(half[:-1].log_density, full[:-1].log_density.astype(np.float32))
    assert np.isfinite(half.log_density.iloc[-1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda frame: bm.to_table(bm.score(two_components(), frame, variables="x"), per="sequence"), "nothing for"),
        (lambda frame: bm.to_table(bm.score(two_components(), frame, variables="x"), per="row"), "per must be"),
        (lambda frame: bm.to_table(frame), "must be a Dataset"),
        (lambda frame: bm.score(two_components(), frame, variables="x", keep="y"), "keep names 'y'"),
        (lambda frame: bm.score(two_components(), frame, variables="x", dtype=int), "float32 or float64"),
        (lambda frame: bm.to_table(bm.score(two_components(), frame, keep="responsibility_0")), "two columns"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(bm.BigmixError, match=message):
        call(pd.DataFrame({"x": [0.0, 1], "responsibility_0": [1, 2]}))


def test_keeping_a_date_changes_no_score(rng):
    frame = pd.DataFrame({"x": rng.normal(size=6) * 3, "due": pd.to_datetime([3, 1, 2, 6, 5, 4], unit="D")})
    table = bm.to_table(bm.score(two_states(), frame, variables="x", keep="due"))
    np.testing.assert_allclose(table.log_density, two_states().score_samples(frame, variables="x"))
    table = bm.to_table(bm.score(two_states(), frame, variables="x", keep="due", step="row"))
    np.testing.assert_allclose(table.log_density, two_states().score_samples(frame.x.to_numpy()))
