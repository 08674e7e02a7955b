"""What marks a value as missing means the same from a file and from Python."""

import warnings

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import bigmix as bm
from tests.builders import THE_FIT, own_total

VALUES = np.arange(100, 300, 4)
PACKED = {"scale_factor": 0.01, "add_offset": 10.0}


def total_of(data):
    return bm.fit_mixture(data, 1, covariance_type="diag").log_likelihood


def write_netcdf(path, dtype, attrs, odd, n_unwritten, form="NETCDF4"):
    """Gives the values as netCDF4 masks and unpacks them."""
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.createDimension("row", len(VALUES) + len(odd) + n_unwritten)
        x = file.createVariable("x", dtype, "row")
        x.setncatts({key: np.array(v, dtype) if key.startswith("valid") else v for key, v in attrs.items()})
        x.set_auto_maskandscale(False)
        x[: len(VALUES) + len(odd)] = [*VALUES, *odd]
    with netCDF4.Dataset(path) as file:
        return file["x"][:].astype(float).filled(np.nan)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "attrs", "odd", "n_unwritten"),
    [
        ("i2", {}, [], 5),
        ("i2", PACKED, [], 5),
        ("f4", {"valid_range": [0, 400]}, [-5000, 9000], 0),
        ("f4", {"valid_min": 0}, [-5000], 0),
        ("f4", {"valid_max": 400}, [9000], 0),
        ("f4", {}, [], 5),
        ("u4", {}, [], 2),
        ("i8", {}, [], 2),
        ("f8", {"missing_value": -1.0}, [-1], 3),
        ("i2", {**PACKED, "valid_range": [100, 296]}, [99, 297], 1),
        ("i4", {"scale_factor": np.float32(-0.1), "valid_min": 100}, [99], 1),
    ],
)
def test_netcdf_is_masked_as_netcdf4_masks_it(reads_right, summary, dtype, attrs, odd, n_unwritten):
    expected = write_netcdf("in.nc", dtype, attrs, odd, n_unwritten)
    assert np.isfinite(expected).sum() == len(VALUES)
    reads_right("in.nc", expected)
    summary("ingest in.nc -o in.zarr")
    reads_right("in.zarr", expected)
    for options in ({}, {"chunks": 20}, {"mask_and_scale": False}):
        with xr.open_dataset("in.nc", **options) as data:
            assert total_of(data) == total_of(data.x) == pytest.approx(own_total(expected), rel=1e-6)


def test_each_file_of_a_glob_has_its_own_conventions(reads_right):
    first = write_netcdf("1.nc", "i2", {**PACKED, "valid_max": 200}, [], 2, "NETCDF3_CLASSIC")
    second = write_netcdf("2.nc", "i2", {}, [], 3, "NETCDF3_CLASSIC")
    reads_right("?.nc", [*first, *second])


@pytest.mark.parametrize("chunks", [None, 20])
def test_a_range_that_arithmetic_may_have_outdated_is_refused_only_if_a_value_is_outside(tmp_path, chunks):
    write_netcdf(tmp_path / "in.nc", "f4", {"valid_range": [90, 400]}, [], 3)
    with xr.open_dataset(tmp_path / "in.nc", chunks=chunks) as data:
        assert total_of((data.x + 1).assign_attrs(data.x.attrs)) == pytest.approx(own_total(VALUES))
        shifted = (data.x - 100).assign_attrs(data.x.attrs)
        with pytest.raises(bm.BigmixError, match="valid range of 90 to 400"):
            total_of(shifted)
        assert total_of(shifted.drop_attrs().assign_attrs(units="K")) == pytest.approx(own_total(VALUES))
        assert total_of(shifted.where(shifted >= 90)) == pytest.approx(own_total(VALUES[VALUES >= 190]))


@pytest.mark.slow
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "u4"])
def test_default_fills_are_missing_in_a_zarr_copy(reads_right, summary, dtype, zarr_format):
    expected = write_netcdf("in.nc", dtype, {}, [], 5)
    xr.load_dataset("in.nc").to_zarr("in.zarr", zarr_format=zarr_format)
    reads_right("in.zarr", expected)
    summary("ingest in.zarr -o clean.zarr")
    assert np.array_equal(xr.open_zarr("clean.zarr").x, expected, equal_nan=True)
    assert total_of(xr.open_zarr("in.zarr")) == pytest.approx(total_of(xr.open_zarr("in.zarr").load()))


@pytest.mark.parametrize(("dtype", "fill"), [("i2", -32767), ("u2", 65535), ("i8", 2 - 2**63)])
def test_a_default_fill_that_may_be_data_in_zarr_is_refused(reads_right, command, dtype, fill):
    expected = write_netcdf("in.nc", dtype, {}, [], 2)
    xr.load_dataset("in.nc").to_zarr("in.zarr")
    code, _, err = command(f"{THE_FIT} in.zarr")
    assert (code, f"--na-values={fill}" in err) == (2, True)
    reads_right(f"in.zarr --na-values={fill}", expected)
    reads_right("in.zarr --na-values nan", np.nan_to_num(expected, nan=fill))


def write_zarr(values, zarr_format, **options):
    names = {"attributes": {"_ARRAY_DIMENSIONS": ["row"]}} if zarr_format == 2 else {"dimension_names": ["row"]}
    group = zarr.open_group("in.zarr", mode="w", zarr_format=zarr_format)
    group.create_array("x", data=values, chunks=(15,), **names, **options)
    return xr.open_zarr("in.zarr", consolidated=False)


@pytest.mark.parametrize("dtype", ["i4", "f4"])
def test_the_user_says_what_zeros_mean_under_version_2s_fill_value(rng, reads_right, command, dtype):
    counts = rng.poisson(1, 60)
    data = write_zarr(counts.astype(dtype), 2, fill_value=0)
    code, _, err = command(f"{THE_FIT} in.zarr")
    assert (code, "fill value 0" in err) == (2, True)
    with pytest.raises(bm.BigmixError, match="fill value 0"):
        total_of(data)
    reads_right("in.zarr --absent-chunks data", counts)
    reads_right("in.zarr --absent-chunks missing", counts)
    reads_right("in.zarr --na-values 0", counts[counts > 0])
    assert total_of(write_zarr(counts + 1.0, 2, fill_value=0)) == pytest.approx(own_total(counts))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_chosen_fill_value_is_missing_in_both_zarr_formats(reads_right, zarr_format):
    data = write_zarr(np.int16([*VALUES, -9999]), zarr_format, fill_value=-9999)
    reads_right("in.zarr", VALUES)
    assert total_of(data) == pytest.approx(own_total(VALUES))


@pytest.mark.slow
@pytest.mark.parametrize("form", ["csv", "parquet", "nc", "zarr"])
@pytest.mark.parametrize(
    ("marker", "given", "dtype"), [(-999, "-999", "f8"), (-99.9, "x,-99.90", "f4"), (0, "0.0", "i8")]
)
def test_na_values_apply_to_every_format_and_are_remembered(rng, reads_right, summary, form, marker, given, dtype):
    table = pd.DataFrame(rng.normal(20, 3, (40, 2)).astype(dtype), columns=["a", "b"])
    table.iloc[[3, 9], 0] = table.iloc[7, 1] = np.array(marker, dtype)
    expected = table.where(table != np.array(marker, dtype))
    if form in ("csv", "parquet"):
        getattr(table, f"to_{form}")(f"in.{form}", index=False)
    else:
        getattr(table.to_xarray(), {"nc": "to_netcdf", "zarr": "to_zarr"}[form])(f"in.{form}")
    reads_right(f"in.{form} --na-values={given}", expected)
    assert summary(f"score m.nc in.{form} -o s.zarr")["log_likelihood"] == pytest.approx(own_total(expected), rel=1e-6)
    assert bm.log_likelihood(bm.load("m.nc"), table) == pytest.approx(own_total(expected), rel=1e-6)
    assert summary(f"score m.nc in.{form} -o t.zarr --na-values=")["log_likelihood"] < own_total(expected) - 10
    summary(f"ingest in.{form} -o clean.zarr --na-values={given}")
    reads_right("clean.zarr", expected)


@pytest.mark.slow
def test_a_model_reads_a_csv_as_its_fit_did(rng, tmp_path, reads_right, summary, command):
    values = rng.integers(1000, 9999, (40, 2))
    (tmp_path / "in.csv").write_text("a;b\n" + "".join(f"{a / 1000:.3f};{b / 1000:.3f}\n" for a, b in values))
    reads_right("in.csv --thousands . --decimal ,", values)
    pd.DataFrame(values, columns=["a", "b"]).to_parquet("in.parquet")
    pd.DataFrame(values + 0.0, columns=["a", "b"]).to_csv("plain.csv", index=False)
    for i, line in enumerate(["in.csv", "in.parquet", "plain.csv --decimal ."]):
        assert summary(f"score m.nc {line} -o {i}.zarr")["log_likelihood"] == pytest.approx(own_total(values))
    reads_right("in.csv --start-from m.nc", values)
    assert xr.load_dataset("m.nc").bigmix_format_version == 2  # Version 1's reader would ignore the options.
    assert "It was read with a decimal comma" in command("score m.nc plain.csv -o refused.zarr")[2]
    code, _, err = command(f"{THE_FIT} in.parquet --decimal ,")
    assert (code, "--decimal" in err) == (2, True)


@pytest.mark.parametrize(("valid_range", "odd"), [([2, 400], []), ([0.0, 4.0], [-999.0])])
def test_a_store_of_the_first_ingest_keeps_a_true_range_and_not_a_packed_one(reads_right, valid_range, odd):
    data = xr.Dataset({"x": ("row", [*VALUES / 100, *odd], {"valid_range": valid_range})})
    data.assign_attrs(bigmix_format="result", bigmix_version="0.1.0").to_zarr("in.zarr")
    reads_right("in.zarr", VALUES / 100)


@pytest.mark.parametrize(
    ("odd", "attrs"),
    [(-999.9, {"missing_value": -999.9}), (-999, {"missing_value": "-999"}), (-1, {"valid_range": "0, 400"})],
)
def test_marks_of_another_type_than_the_data(reads_right, odd, attrs):
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("row", len(VALUES) + 1)
        file.createVariable("x", "f4", "row")[:] = [*VALUES, odd]
        with warnings.catch_warnings(action="ignore"):
            file["x"].setncatts(attrs)
    reads_right("in.nc", VALUES)


def test_packed_marks_by_either_number_and_in_a_zarr_copy(reads_right):
    write_netcdf("in.nc", "i2", {"scale_factor": 0.1}, [-9999], 2)
    with warnings.catch_warnings(action="ignore"):
        xr.load_dataset("in.nc").to_zarr("in.zarr")
    for line in ("in.nc --na-values=-9999", "in.nc --na-values=-999.9", "in.zarr --na-values=-9999"):
        reads_right(line, VALUES / 10)


@pytest.mark.parametrize("chunks", [None, 20])
def test_the_default_fill_of_real_numbers_outlasts_the_encoding(tmp_path, chunks):
    expected = own_total(write_netcdf(tmp_path / "in.nc", "f4", {}, [], 5))
    with xr.open_dataset(tmp_path / "in.nc", chunks=chunks) as data:
        for copy in (data.x.astype("f8"), data.x - 273, data.x.values, data.to_dataframe()):
            assert total_of(copy) == pytest.approx(expected, rel=1e-6)
