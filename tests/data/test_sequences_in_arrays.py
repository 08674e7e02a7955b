import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bigmix as bm
from tests.builders import blocks_of, two_states

OUTPUTS = ["log_density", "responsibility", "label", "filtered", "sequence_log_likelihood"]


def winters(rng):
    days = pd.date_range("2000", "2003-01-20", freq="5D")
    days = days[days.month.isin([12, 1, 2])].delete(20)
    coords = {"member": list("abc"), "time": days, "winter": ("time", days.year + (days.month == 12))}
    data = xr.DataArray(rng.normal(size=(len(days), 3)) * 2, coords, ("time", "member"), "x")
    data[4, 1] = np.nan
    return data


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*uneven")
@pytest.mark.parametrize("chunks", [None, {"time": 7, "member": 2}])
@pytest.mark.parametrize("step", [None, "5D"])
def test_each_winter_of_each_member_is_a_sequence(rng, tmp_path, chunks, step):
    data, model = winters(rng), two_states()
    with blocks_of(1500):
        scores = bm.score(model, data.chunk(chunks) if chunks else data, outputs=OUTPUTS, sequence="winter", step=step)
    bm.write(scores, tmp_path / "out.zarr")
    found = xr.open_zarr(tmp_path / "out.zarr").load()
    for winter, part in data.groupby("winter"):
        alone = bm.score(model, part, outputs=OUTPUTS, step=step)
        xr.testing.assert_allclose(found.sel(time=part.time).sel(sequence=winter, drop=True), alone)


@pytest.mark.filterwarnings("ignore:.*uneven")
def test_a_fit_equals_that_of_the_long_table(rng):
    data = winters(rng)
    weights = xr.DataArray([1.0, 2, 0, 3], {"winter": np.unique(data.winter)})
    table = data.to_dataframe().reset_index()
    table = table.assign(id=table.member + table.winter.astype(str), w=weights.sel(winter=table.winter.values).values)
    options = {"max_iter": 3, "tol": 0}
    found = bm.refine(two_states(), data.chunk(time=9), sequence="winter", sample_weight=weights, **options)
    expected = bm.refine(two_states(), table, variables="x", sequence="id", sample_weight="w", **options)
    np.testing.assert_allclose(found.model.transition, expected.model.transition)
    assert (found.log_likelihood, found.n_missing) == (pytest.approx(expected.log_likelihood), expected.n_missing)
    assert bm.forecast(found.model, data, 2).probability.dims == ("member", "sequence", "horizon", "state")


def test_streams_refuse_it(rng, tmp_path):
    with pytest.raises(bm.BigmixError, match="append.* sequence beside"):
        bm.append(two_states(), winters(rng), tmp_path / "out.zarr", sequence="winter")
    with pytest.raises(bm.BigmixError, match="Filter.* sequence beside"):
        bm.Filter(two_states()).update(winters(rng), sequence="winter", step="5D")
