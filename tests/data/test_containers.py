import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bigmix as bm
from tests.builders import own_total, two_states


def total_of(data, **layout):
    return bm.fit_mixture(data, 1, covariance_type="diag", **layout).log_likelihood


def test_numbers_held_as_objects(rng):
    x = rng.normal(size=(40, 2))
    objects = x.astype(object)
    assert total_of(objects) == pytest.approx(own_total(x))
    objects[3, 0], objects[5, 1], objects[6, 1] = None, pd.NA, 2
    x[3, 0], x[5, 1], x[6, 1] = np.nan, np.nan, 2
    for data in (objects, xr.DataArray(objects, dims=("row", "feature")), pd.DataFrame(objects)):
        assert total_of(data) == pytest.approx(own_total(x))
    objects[0, 0] = "1.5"
    with pytest.raises(bm.BigmixError, match="object"):
        total_of(objects)


def test_a_column_of_lists_holds_features(rng):
    x = rng.normal(size=(40, 3))
    table = pd.DataFrame({"whole": list(x), "ragged": [list(row[: 1 + i % 2]) for i, row in enumerate(x)]})
    assert total_of(table, variables="whole") == pytest.approx(own_total(x))
    x[::2, 1] = np.nan
    assert total_of(table, variables="ragged") == pytest.approx(own_total(x[:, :2]))


@pytest.mark.parametrize("kind", [np.asarray, np.ravel, pd.DataFrame, np.ndarray.tolist])
def test_a_list_of_sequences(rng, kind):
    model, sequences = two_states(), [rng.normal(size=(n, 1)) for n in (30, 12, 21)]
    each, data = [bm.log_likelihood(model, one) for one in sequences], [kind(one) for one in sequences]
    assert bm.log_likelihood(model, data) == pytest.approx(sum(each))
    assert bm.log_likelihood(model, tuple(data), sample_weight=[1, 2, 3]) == pytest.approx(np.dot(each, [1, 2, 3]))
    assert bm.score(model, data).sequence_log_likelihood.values == pytest.approx(each)
    assert np.isfinite(bm.log_likelihood(bm.fit_hmm(data, 1).model, pd.DataFrame(sequences[0])))


def test_sequences_must_have_the_same_features():
    with pytest.raises(bm.BigmixError, match="features"):
        bm.fit_hmm([np.zeros((4, 2)), np.zeros((5, 3))], 1)


def test_unknown_chunk_sizes(rng):
    x = rng.normal(size=(60, 2))
    lazy = da.from_array(x, (20, 2))
    chosen = lazy[lazy[:, 0] > -1]
    assert total_of(chosen) == pytest.approx(own_total(x[x[:, 0] > -1]))
    assert np.isnan(chosen.shape[0])


def test_bounds_and_projections_are_not_features(rng):
    data = xr.Dataset({"t": ("time", rng.normal(size=9), {"grid_mapping": "crs"}), "crs": 0})
    data["time_bnds"] = ("time", "bnds"), np.arange(18).reshape(9, 2)
    data.coords["time"] = "time", np.arange(9), {"bounds": "time_bnds"}
    assert total_of(data) == pytest.approx(own_total(data.t))


def test_lists_of_one_length(rng):
    x = rng.normal(size=(2, 20, 1))
    series = [pd.Series(each[:, 0]) for each in x]
    assert bm.log_likelihood(two_states(), series) == pytest.approx(bm.log_likelihood(two_states(), x))
    assert total_of(list(np.ma.masked_greater(x, 1))) == pytest.approx(own_total(x[x <= 1]))
