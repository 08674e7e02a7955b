import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import bigmix as bm


def test_simulate_fit_score_and_info(command, summary):
    command("simulate -o cube.zarr -k 3 --size time=6,lat=20,lon=30 --chunks time=2 --masked 0.25")
    code, out, err = command("fit mixture cube.zarr -k 3 -o model.nc")
    assert code == 0
    assert "Mixture: 3 components" in out
    assert "log-likelihood" in err
    assert "\x1b" not in out + err
    scored = summary("score model.nc cube.zarr -o scores.zarr --outputs label,entropy")
    assert scored["log_likelihood"] == pytest.approx(summary("info model.nc")["log_likelihood"])
    assert summary("info scores.zarr")["log_likelihood"] == scored["log_likelihood"]
    assert summary("info cube.zarr")["sizes"]["lon"] == 30

    scores = xr.open_zarr("scores.zarr").load()
    assert set(scores.data_vars) == {"label", "entropy"}
    assert scored["n_missing"] == (scores.label == -1).sum() == (scores.true_label == -1).sum() > 0
    pairs = np.unique(scores.label + 4 * scores.true_label, return_counts=True)[1]
    assert np.sort(pairs)[-4:].sum() > 0.97 * scores.label.size


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["scipy", "netcdf4"])
def test_netcdf_on_a_local_cluster(summary, rng, engine):
    data = xr.Dataset({name: ("row", rng.normal(size=200)) for name in "abc"})
    data.to_netcdf("in.nc", engine=engine)
    fitted = summary("fit mixture in.nc -k 1 --variables a,b -o model.nc")
    flags = "--workers 2" if engine == "netcdf4" else ""
    scored = summary(f"score model.nc in.nc -o out.zarr {flags}")
    assert scored["log_likelihood"] == pytest.approx(fitted["log_likelihood"])


def test_the_repeats_of_a_flag_add_up(summary, rng):
    columns = {"a": rng.normal(size=60), "b": rng.normal(size=60), "c": rng.poisson(3, 60), "d": rng.normal(size=60)}
    xr.Dataset({name: ("row", values) for name, values in columns.items()}).to_zarr("in.zarr")
    for number, (repeated, at_once) in enumerate(
        [
            ("--family a+b=gaussian --family c=poisson", "--family a+b=gaussian,c=poisson"),
            ("--variables a --covariates b --covariates d", "--variables a --covariates b,d"),
            ("--variables a,b --variables d", "--variables a,b,d"),
        ]
    ):
        summary(f"fit mixture in.zarr -k 1 {repeated} -o repeated{number}.nc")
        summary(f"fit mixture in.zarr -k 1 {at_once} -o once{number}.nc")
        assert str(bm.load(f"repeated{number}.nc")) == str(bm.load(f"once{number}.nc"))

    summary("score once2.nc in.zarr -o out.zarr --outputs label --outputs entropy --keep a --keep c")
    assert {"label", "entropy", "a", "c"} <= set(xr.open_zarr("out.zarr").variables)


def test_repeated_sizes_add_up(command, summary):
    simulated = summary("simulate -o cube.zarr --size time=6 --size lat=8 --chunks time=2 --chunks lat=4")
    assert (simulated["sizes"]["time"], simulated["sizes"]["lat"]) == (6, 8)
    assert xr.open_zarr("cube.zarr").true_label.data.chunksize == (2, 4)
    select = "select cube.zarr --covariance-type diag"
    assert command(f"{select} -k 1 -k 2")[:2] == command(f"{select} -k 1,2")[:2]


def test_a_missing_extra_says_what_to_install(command, monkeypatch):
    xr.Dataset({"a": ("row", [1.0])}).to_netcdf("in.nc", engine="netcdf4")
    monkeypatch.setitem(sys.modules, "netCDF4", None)
    assert "'netcdf' extra" in command("info in.nc")[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit mixture absent.zarr -k 2 -o out", "no input at"),
        ("fit mixture in.zarr -k 0 -o out", "n_components"),
        ("fit mixture in.zarr -k 2 -o out --variables q", "no variable 'q'"),
        ("fit mixture in.zarr -k 2 -o out", "row=2 is inf"),
        ("fit mixture in.zarr -k 2 -o in.zarr/zarr.json", "the input"),
        ("score model.nc in.zarr -o out", "row=2 is inf"),
        ("score model.nc in.zarr -o in.zarr --overwrite", "the input"),
        ("score in.zarr in.zarr -o out", "no model file"),
        ("score model.nc . -o ../out", "not a finished Zarr store"),
        ("simulate -o out --size many", "--size takes"),
        ("simulate -o out --size 10,20", "two lengths"),
    ],
)
def test_bad_input_gives_one_message_and_no_output(command, tmp_path, line, message):
    xr.Dataset({"a": ("row", [1.0, 2, np.inf])}).to_zarr("in.zarr")
    bm.save(bm.fit_mixture([1.0, 2], 1), "model.nc")
    code, out, err = command(line)
    assert (code, out) == (2, "")
    assert err.count("error: ") == 1
    assert message in err
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_program_shows_no_traceback(tmp_path):
    run = subprocess.run([sys.executable, "-m", "bigmix", "info", tmp_path / "absent"], capture_output=True, text=True)
    assert run.returncode == 2
    assert len(run.stderr.splitlines()) == 1


def test_sea_surface_temperatures(summary, real_data):
    path = real_data / "oisst_reduced.nc"
    fitted = summary("fit mixture -k 3 --variables sst,anom --tol 1e-10 -o model.nc", path)
    assert fitted["log_likelihood"] > -47494.004
    summary("score model.nc -o classes.zarr", path)
    label = xr.open_zarr("classes.zarr").label.squeeze()
    assert (label.shape, label.dtype.kind, int((label >= 0).sum())) == ((90, 180), "i", 11752)
