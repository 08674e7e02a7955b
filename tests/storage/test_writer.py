import numpy as np
import pytest
import xarray as xr

import bigmix as bm
from tests.builders import blocks_of, draw, random_mixture


@pytest.fixture
def model(rng):
    return random_mixture(rng, 3, 2)


@pytest.fixture
def data(model):
    values = draw(model, {"time": 12, "cell": 30})
    values[:, :7] = np.nan
    return values.assign_coords(time=xr.date_range("2001", periods=12), site=("cell", list("abc") * 10))


@pytest.mark.slow
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
def test_results_round_trip_from_a_packed_store(model, data, tmp_path, zarr_format):
    data = data.assign_coords(seen=(("time", "cell"), np.arange(360).reshape(12, 30).astype("M8[h]").astype("M8[ns]")))
    packing = {"value": {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -999}}
    data.chunk(time=5).to_dataset().to_zarr(tmp_path / "in.zarr", zarr_format=zarr_format, encoding=packing)
    with blocks_of(3000):
        scores = bm.score(model, xr.open_zarr(tmp_path / "in.zarr"))
    bm.write(scores, tmp_path / "out.zarr")
    stored = xr.open_zarr(tmp_path / "out.zarr")
    xr.testing.assert_equal(stored, scores)
    assert stored.label.dtype == np.int32
    assert (stored.label[:, :7] == -1).all()


def test_irregular_chunks_are_written_whole(model, data, tmp_path):
    with blocks_of(5000):
        scores = bm.score(model, data.chunk(time=(1, 4, 2, 5)))
    bm.write(scores, tmp_path / "out.zarr")
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "out.zarr"), scores)


@pytest.mark.slow
def test_a_failure_leaves_the_old_result_or_nothing(model, data, tmp_path):
    bad = data.copy()
    bad[11, 20, 0] = np.inf
    bm.write(bm.score(model, data), tmp_path / "old.zarr")
    for name in ("old.zarr", "new.zarr"):
        with blocks_of(3000), pytest.raises(bm.BigmixError, match="infinite"):
            bm.write(bm.score(model, bad), tmp_path / name, overwrite=True)
    assert not (tmp_path / "new.zarr").exists()
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "old.zarr"), bm.score(model, data))


@pytest.mark.slow
def test_only_results_are_replaced_and_only_on_request(model, data, tmp_path):
    bm.write(bm.score(model, data), tmp_path / "out.zarr")
    with pytest.raises(bm.BigmixError, match="overwrite"):
        bm.write(bm.score(model, data + 1), tmp_path / "out.zarr")
    bm.write(bm.score(model, data, outputs="entropy"), tmp_path / "out.zarr", overwrite=True)
    assert list(xr.open_zarr(tmp_path / "out.zarr").data_vars) == ["entropy"]

    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "draft.txt").write_text("precious")
    for path in (tmp_path / "thesis", tmp_path / "thesis" / "draft.txt"):
        with pytest.raises(bm.BigmixError, match="not a bigmix result"):
            bm.write(bm.score(model, data), path, overwrite=True)
    assert (tmp_path / "thesis" / "draft.txt").read_text() == "precious"


def test_a_flipped_bit_is_noticed(model, data, tmp_path):
    bm.write(bm.score(model, data), tmp_path / "out.zarr")
    chunk = tmp_path / "out.zarr" / "log_density" / "c" / "0" / "0"
    content = bytearray(chunk.read_bytes())
    content[len(content) // 2] ^= 1
    chunk.write_bytes(content)
    with pytest.raises(ValueError, match="checksum"):
        xr.open_zarr(tmp_path / "out.zarr").load()
