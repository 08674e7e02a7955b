import numpy as np
import pytest
import xarray as xr
import zarr

import bigmix as bm
from tests.builders import blocks_of, draw, random_gaussian, sticky_hmm, uniform_mixture


@pytest.mark.slow
@pytest.mark.parametrize("kind", [uniform_mixture, sticky_hmm])
@pytest.mark.parametrize("layout", ["features first", "other order", "variables"])
def test_small_chunks_are_read_in_few_calls(rng, tmp_path, monkeypatch, kind, layout):
    model = kind(random_gaussian(rng, 2, 3))
    whole = draw(model, {"time": 60, "cell": 4}).assign_coords(feature=list("abc")).round(2)
    whole[7, 1] = np.nan
    model = bm.refine(model, whole, max_iter=0).model
    stored = {
        "features first": whole.transpose("feature", "cell", "time").to_dataset(),
        "other order": whole.isel(feature=[2, 0, 1]).to_dataset(),
        "variables": whole.to_dataset("feature"),
    }[layout]
    packing = {name: {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -9999} for name in stored}
    stored.drop_vars("feature", errors="ignore").chunk(time=1, cell=2).to_zarr(tmp_path / "in.zarr", encoding=packing)
    data = xr.open_zarr(tmp_path / "in.zarr").assign_coords(stored.coords)
    calls, read = [], zarr.Array.__getitem__
    monkeypatch.setattr(zarr.Array, "__getitem__", lambda *arguments: calls.append(1) or read(*arguments))
    with blocks_of(4000):
        scores = bm.score(model, data, outputs=["label", "log_density"]).compute()
    assert 0 < len(calls) <= 6 * len(stored)
    xr.testing.assert_allclose(scores.transpose("time", "cell"), bm.score(model, whole, outputs=list(scores)))
    assert bm.log_likelihood(model, data + 1) == pytest.approx(bm.log_likelihood(model, whole + 1))
