"""A model for each group, against fits and scores of each group alone."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bigmix as bm
from bigmix.groups import trainer
from tests.builders import blocks_of, counted

FITS = {"mixture": bm.fit_mixture, "hmm": bm.fit_hmm}
OUTPUTS = ["log_density", "responsibility", "label", "p_value", "residual"]


def grid(rng, steps=120, d=2, counts=False):
    """Each cell has its own level and scale, and two states that last."""
    states = np.cumsum(rng.random((steps, 2, 3, 1)) < 0.15, axis=0) % 2
    if counts:
        values = rng.poisson(rng.uniform(1, 9, (2, 3, d)) * (1 + 3 * states)).astype(float)
    else:
        values = (4 * states + rng.normal(size=(steps, 2, 3, d))) * rng.uniform(0.1, 9, (2, 3, d)) + rng.normal(
            0, 50, (2, 3, d)
        )
    coords = {"time": np.arange(steps), "lat": [0.1, 0.2], "lon": [10, 20, 30]}
    return xr.DataArray(values, coords, ("time", "lat", "lon", "feature"), "x")


def table(rng, lengths=(40, 300, 90)):
    parts = [grid(rng, n)[:, 0, 0].to_pandas().set_axis(["a", "b"], axis=1).reset_index() for n in lengths]
    return pd.concat([part.assign(shop=f"s{9 - i}") for i, part in enumerate(parts)], ignore_index=True)


def check_each(fit, data, parts, alone=None, outputs=OUTPUTS, **layout):
    """`parts` gives each group's place, and how to take its rows."""
    scores = bm.score(fit.model, data, outputs=outputs).compute()
    for place, take in parts:
        model, own = fit.model.sel(**place), take(data)
        assert bm.log_likelihood(model, own, **layout) == pytest.approx(float(fit.log_likelihood.sel(place)), rel=1e-10)
        for name, expected in bm.score(model, own, outputs=outputs).items():
            found = take(scores)[name].transpose(*expected.dims)
            assert_allclose(
                found[..., : expected.shape[-1]] if expected.ndim else found,
                expected,
                rtol=1e-8,
                atol=1e-10,
                err_msg=name,
            )
        if alone is not None:
            reference = alone(own)
            assert float(fit.log_likelihood.sel(place)) > reference.log_likelihood - 0.05
            assert int(fit.n_observations.sel(place)) == reference.n_observations
            assert int(fit.n_parameters.sel(place)) == reference.n_parameters
    assert bm.log_likelihood(fit.model, data, **layout) == pytest.approx(float(fit.log_likelihood.sum()))


def cells(*places):
    places = [{"lat": lat, "lon": lon} for lat, lon in places or [(0.1, 10), (0.2, 20), (0.1, 30)]]
    return [(place, lambda each, place=place: each.sel(place)) for place in places]


def shops(data):
    def take(each, rows):
        return each.iloc[rows] if isinstance(each, pd.DataFrame) else each.isel({each["label"].dims[0]: rows})

    return [
        ({"shop": name}, lambda each, rows=rows: take(each, rows))
        for name, rows in data.groupby("shop").indices.items()
    ]


@pytest.mark.slow
@pytest.mark.parametrize("kind", FITS)
@pytest.mark.parametrize("form", ["full", "tied", "diag", "spherical", "poisson"])
def test_each_cell_is_fitted_as_if_alone(rng, kind, form):
    keywords = {"family": form} if form == "poisson" else {"covariance_type": form}
    data = grid(rng, d=5 if form == "full" else 2, counts=form == "poisson")
    data[[0, 50, 51, -1], 0, 0] = np.nan
    fit = FITS[kind](data, 2, by=["lat", "lon"], **keywords)
    assert fit.converged.all()
    outputs = OUTPUTS + ["filtered", "sequence_log_likelihood", "path_log_probability"] * (kind == "hmm")
    check_each(fit, data, cells(), lambda own: FITS[kind](own, 2, **keywords), outputs)
    means = fit.model.parameters["means"]
    assert means.dims[:2] == ("lat", "lon")
    assert (np.diff(means.values[..., 0]) > 0).all()
    assert_allclose(fit.bic, fit.n_parameters * np.log(fit.n_observations) - 2 * fit.log_likelihood)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "keywords"),
    [
        ("mixture", {"family": "student_t"}),
        ("mixture", {"pca": 1}),
        ("mixture", {"reg_covar": 0.01}),
        ("mixture", {"fixed": {"weights": [0.5, 0.5]}}),
        ("mixture", {"covariates": "time", "weight_covariates": "cycle(7)"}),
        ("hmm", {"initial": "stationary"}),
        ("hmm", {"lags": 1, "transition_covariates": "cycle(7)"}),
        ("hmm", {"standardize": True}),
    ],
)
def test_other_families_and_options(rng, tmp_path, kind, keywords):
    data = grid(rng)[:, :1, :2]
    fit = FITS[kind](data, 2, by=["lat", "lon"], n_init=3, **keywords)
    outputs = OUTPUTS[: 4 if "pca" in keywords else 5]
    check_each(fit, data, cells((0.1, 20)), lambda own: FITS[kind](own, 2, n_init=3, **keywords), outputs)
    bm.save(fit, tmp_path / "all.nc")
    assert bm.log_likelihood(bm.load(tmp_path / "all.nc"), data) == bm.log_likelihood(fit.model, data)
    again = bm.refine(
        fit.model, grid(rng)[:, :1].where(data.lon.max() < grid(rng).lon, data.reindex(lon=[10, 20, 30])), max_iter=200
    )
    assert again.model.isel(lat=0, lon=2).n_parameters == fit.model.isel(lat=0, lon=0).n_parameters


@pytest.mark.slow
@pytest.mark.parametrize("kind", FITS)
def test_gaps_weights_and_sequences_within_a_group(rng, kind):
    data, weights = grid(rng), xr.DataArray([0.5, 3.0], dims="lat")
    data[rng.random(120) < 0.1, 0, 1, 0] = np.nan
    fit = FITS[kind](data, 2, by="lon", sample_weight=weights)
    parts = [({"lon": lon}, lambda each, lon=lon: each.sel(lon=lon)) for lon in (10, 20)]
    check_each(fit, data, parts, lambda own: FITS[kind](own, 2, sample_weight=weights), sample_weight=weights)
    assert_allclose(bm.impute(fit.model, data).sel(lon=20), bm.impute(fit.model.sel(lon=20), data.sel(lon=20)))


@pytest.mark.slow
@pytest.mark.parametrize("kind", FITS)
def test_a_table_in_any_order_and_any_chunks(rng, kind):
    data = table(rng).sort_values("time", kind="stable").reset_index(drop=True)
    fit = FITS[kind](data, 2, by="shop", time="time")
    assert list(fit.log_likelihood["shop"]) == ["s7", "s8", "s9"]
    check_each(fit, data, shops(data), lambda own: FITS[kind](own.drop(columns="shop"), 2, time="time"))
    assert "shop" in bm.to_table(bm.score(fit.model, data))
    with blocks_of(4000):
        for other in (data, data.sort_values("shop", kind="stable", ascending=False)):
            lazy = FITS[kind](dd.from_pandas(other.reset_index(drop=True), 5), 2, by="shop", time="time")
            xr.testing.assert_identical(lazy.model.parameters, fit.model.parameters)


@pytest.mark.slow
def test_sequences_categories_and_labels_within_ids(rng):
    data = table(rng, (60, 80)).assign(visit=np.arange(140) // 20).drop(columns="b").sample(frac=1, random_state=0)
    data["c"] = np.where(data["shop"] == "s9", rng.choice(["x", "y"], 140), rng.choice(["y", "z"], 140))
    data["known"] = np.where(data["a"] == data.groupby("shop")["a"].transform("max"), "high", "")
    keywords = {"family": {"a": "gaussian", "c": "categorical"}, "sequence": "visit", "n_init": 2}
    fit = bm.fit_hmm(data, 2, by="shop", **keywords)
    check_each(fit, data, shops(data), outputs=OUTPUTS[:3])
    # Its 80 rows never show "x", and the prior supposes that they hold a hundredth of one.
    assert_allclose(fit.model.sel(shop="s8").emission.parts["c"].probabilities[:, 0], 0.01 / 80, rtol=0.05)
    with blocks_of(2000):
        lazy = bm.fit_hmm(dd.from_pandas(data.reset_index(drop=True), 3), 2, by="shop", **keywords)
    assert_allclose(lazy.log_likelihood, fit.log_likelihood, atol=1e-3)
    named = bm.fit_hmm(data, 2, by="shop", labels="known", **keywords).model.sel(shop="s9")
    assert named.schema.names[0] == "high"
    assert named.emission.expected_values[0, 0] > named.emission.expected_values[1, 0]
    with pytest.raises(bm.BigmixError, match="visit=.* lies in more than one group"):
        bm.fit_hmm(data.assign(visit=data["visit"] // 2), 2, by="shop", step=1, **keywords)


@pytest.mark.slow
@pytest.mark.parametrize("kind", FITS)
def test_bad_cells_say_why_and_change_no_other(rng, kind):
    data = grid(rng).astype(np.float32)
    clean, spoilt = FITS[kind](data, 2, by=["lat", "lon"]), data.copy()
    spoilt[:, 0, 0], spoilt[:, 0, 1], spoilt[1:, 0, 2], spoilt[7, 1, 0, 1] = np.nan, 3.0, np.nan, np.inf
    for each in (spoilt, spoilt.chunk(time=1), spoilt.chunk(time=50, lon=2), spoilt.transpose("lon", ...).chunk(lat=1)):
        with (
            blocks_of(2000),
            pytest.warns(bm.BigmixWarning, match="Of 6 groups, 1 are empty .*lat=0.1, lon=10") as caught,
        ):
            fit = FITS[kind](each, 2, by=["lat", "lon"])
        assert len(caught) == 1
        assert fit.stop_reason.values.ravel().tolist() == [
            "empty",
            "constant",
            "too_few",
            "infinite",
            *["converged"] * 2,
        ]
        xr.testing.assert_identical(*(one.model.parameters.isel(lat=1, lon=[1, 2]) for one in (fit, clean)))
        assert fit.model.parameters["means"][0].isnull().all()
        with blocks_of(2000):
            scores = bm.score(fit.model, each).compute()
        assert_array_equal(scores["log_density"].notnull().any("time").transpose("lat", ...), fit.converged)
        assert_allclose(scores["log_density"].sum("time").sel(lat=0.2, lon=30), fit.log_likelihood[1, 2])
    with pytest.raises(bm.BigmixError, match="lat=0.1, lon=10 has no model"):
        fit.model.sel(lat=0.1, lon=10)


@pytest.mark.slow
def test_collapsed_invalid_and_unfinished_groups(rng):
    data = grid(rng, d=1)
    data[:, 0, 0, 0] = np.arange(120) % 2
    assert bm.fit_mixture(data, 2, by=["lat", "lon"]).stop_reason[0, 0] == "converged"
    data = grid(rng, d=2)
    data[:, 0, 0, 1] = 3.0
    with pytest.warns(bm.BigmixWarning, match="1 have a component that collapsed"):
        assert bm.fit_mixture(data, 2, by=["lat", "lon"]).stop_reason[0, 0] == "collapsed"
    data = grid(rng, counts=True)
    data[5, 1, 1] = -2
    with pytest.warns(bm.BigmixWarning, match="5 stopped at max_iter.*At lat=0.2, lon=20: a value is -2"):
        assert (
            bm.fit_mixture(data, 2, family="poisson", by=["lat", "lon"], tol=0, max_iter=2).stop_reason[1, 1]
            == "invalid"
        )
    with pytest.raises(bm.BigmixError, match="No group could be fitted.*fixed names 'nothing'"):
        bm.fit_mixture(data[:, 0], 2, by="lon", fixed={"nothing": 1}, n_init=1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", FITS)
def test_refine_is_plain_em_in_each_group(rng, kind):
    data = grid(rng)
    data = (data - data.mean("time")) / data.std("time")
    pooled, later = FITS[kind](data, 2).model, data.isel(lon=[2, 0], time=slice(60, None)) + 0.1
    first = bm.refine(pooled, data, by=["lat", "lon"])
    with pytest.warns(bm.BigmixWarning, match="4 stopped at max_iter"):
        second = bm.refine(first.model, later, max_iter=3, tol=0)
    for place, take in cells((0.1, 10), (0.2, 30)):
        xr.testing.assert_allclose(
            first.model.sel(place).to_dataset(), bm.refine(pooled, take(data)).model.to_dataset(), rtol=1e-6
        )
        expected = bm.refine(first.model.sel(place), take(later), max_iter=3, tol=0)
        assert float(second.log_likelihood.sel(place)) == pytest.approx(expected.log_likelihood, abs=1e-6)


def test_a_new_group_is_fitted_in_the_form_of_the_others(rng):
    table = pd.DataFrame({"shop": np.repeat(["a", "b"], 90), "x": rng.normal(size=180) + np.arange(180) % 3 * 9})
    first = bm.fit_mixture(table[:90], 1, by="shop", family="gaussian_mixture", n_mix=3, covariance_type="diag")
    new = bm.refine(first.model, table).model.sel(shop="b").emission
    assert (new.covariance_type, np.sort(new.means.ravel() / 9).round().tolist()) == ("diag", [0, 1, 2])


def test_groups_are_matched_by_coordinate_or_id(rng):
    data = grid(rng)
    model = bm.fit_mixture(data, 2, by=["lat", "lon"]).model
    expected = bm.score(model, data)["log_density"].compute()
    turned = data.isel(lon=[2, 0]).assign_coords(lat=data.lat.astype(np.float32)).transpose("lon", ...)
    assert_allclose(bm.score(model, turned)["log_density"].transpose(*expected.dims), expected.isel(lon=[2, 0]))
    assert_allclose(bm.score(model, data.sel(lat=0.2))["log_density"], expected.sel(lat=0.2))
    assert_allclose(bm.score(model, data.drop_vars("lon"))["log_density"], expected)
    moved = data.assign_coords(lon=[10, 20, 35])
    with pytest.raises(bm.BigmixError, match="no group lon=35"):
        bm.score(model, moved)
    assert_allclose(bm.score(model, moved, unseen="missing")["log_density"], expected.where(data.lon < 30))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["zarr", "parquet"])
def test_nights_of_each_ids_own_hmm(rng, tmp_path, suffix):
    data = table(rng, (60, 80, 50)).sample(frac=0.85, random_state=0).sort_values("time")
    model, path = bm.fit_hmm(data, 2, by="shop", step=1).model, tmp_path / f"scores.{suffix}"
    for _, night in data.groupby(data["time"] // 9):
        bm.append(model, night, path)
    stored = pd.read_parquet(path) if suffix == "parquet" else bm.to_table(xr.open_zarr(path))
    for name, own in data.groupby("shop"):
        expected = bm.score(model.sel(shop=name), own)["log_density"]
        assert_allclose(stored.loc[stored["shop"] == name, "log_density"], expected)
    with pytest.raises(bm.BigmixError, match="no group shop=new"):
        bm.append(model, night.assign(shop="new"), path)


def test_days_of_each_cells_own_hmm(rng, tmp_path):
    data = grid(rng).drop_sel(time=[100, 101])
    model = bm.fit_hmm(data, 2, by=["lat", "lon"], step=1).model
    for span in (slice(100), slice(100, None)):
        bm.append(model, data.isel(time=span), tmp_path / "out.zarr")
    assert_allclose(xr.open_zarr(tmp_path / "out.zarr")["log_density"], bm.score(model, data)["log_density"])


def test_the_best_size_for_each_group(rng, tmp_path):
    data = grid(rng, 200)
    data[:, 0, 0] = rng.normal(size=(200, 2))
    choice = bm.select(data, [1, 2], by=["lat", "lon"])
    assert choice.best.n_components.values.ravel().tolist() == [1, 2, 2, 2, 2, 2]
    assert_allclose(choice.best.bic, choice.table["bic"].min(["n_components", "covariance_type"]))
    check_each(choice.best, data, cells())
    bm.save(choice.best, tmp_path / "best.nc")
    assert bm.load(tmp_path / "best.nc").isel(lat=0, lon=0).n_components == 1
    assert_allclose(bm.refine(choice.best.model, data).log_likelihood, choice.best.log_likelihood, atol=0.01)
    chains = bm.select(data, [1, 2], kind="hmm", covariance_type="diag", by=["lat", "lon"]).best
    check_each(chains, data, cells())


@pytest.mark.parametrize(
    "ids", [[2**60, 2**60 + 1, 5], ["é", "b c", "7"], pd.to_datetime(["2001", "2002", "2003"]), [0.5, 1, 2]]
)
def test_a_file_keeps_ids_and_opens_as_maps(rng, tmp_path, ids):
    data = table(rng).drop(columns="time")
    data["state"] = pd.Index(ids)[pd.factorize(data.pop("shop"))[0]]
    bm.save(fit := bm.fit_mixture(data, 2, by="state"), tmp_path / "all.nc")
    loaded, plain = bm.load(tmp_path / "all.nc"), xr.load_dataset(tmp_path / "all.nc")
    xr.testing.assert_equal(loaded.parameters, fit.model.parameters)
    assert bm.log_likelihood(loaded, data) == pytest.approx(float(plain["log_likelihood"].sum()))
    assert plain["means"].dims == ("input_state", "component", "feature")
    assert loaded.sel(state=ids[1]).n_components == 2


def test_the_data_is_read_once_and_a_killed_fit_resumes(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "_MOST_COMPILED_FITS", 2)
    monkeypatch.setattr(trainer, "_MOST_ORDINARY_FITS", 2)
    data, reads = counted(grid(rng).chunk(time=10).to_dataset(), tmp_path / "in.zarr")
    heard = []
    with blocks_of(3000):
        expected = bm.fit_hmm(data, 2, by=["lat", "lon"], callback=heard.append)
    assert [n for key, n in reads.items() if key.startswith("x/")] == [1] * 12
    assert heard[-1] == (6, 6)
    data, keywords = xr.open_zarr(tmp_path / "in.zarr"), {"by": ["lat", "lon"], "checkpoint": tmp_path / "kept"}

    def stop(progress):
        if progress.n_done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bm.fit_hmm(data, 2, callback=stop, **keywords)
    heard.clear()
    xr.testing.assert_identical(
        bm.fit_hmm(data, 2, callback=heard.append, **keywords).model.parameters, expected.model.parameters
    )
    assert not heard or heard[0].n_done > 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", FITS)
def test_a_large_group_takes_the_ordinary_fit(rng, monkeypatch, kind):
    rows, cube = table(rng).sort_values("time", kind="stable"), grid(rng)[:, 0]
    cases = [(rows, "shop"), (dd.from_pandas(rows.reset_index(drop=True), 3), "shop"), (cube.chunk(time=50), "lon")]
    expected = [FITS[kind](data, 2, by=by, time="time").log_likelihood for data, by in cases]
    monkeypatch.setattr(trainer, "_LEAST_ROW_CAPACITY", 100)
    for (data, by), each in zip(cases, expected, strict=True):
        with blocks_of(5000):
            assert_allclose(FITS[kind](data, 2, by=by, time="time").log_likelihood, each, atol=0.05)


@pytest.mark.parametrize("family", ["gaussian", "categorical"])
def test_a_large_group_stops_for_the_reason_of_its_error(rng, monkeypatch, family):
    data = grid(rng, counts=True)[:, 0]
    data[:, 0] = np.nan
    data[7, 1, 0] = np.inf
    monkeypatch.setattr(trainer, "_LEAST_ROW_CAPACITY", 100)
    with blocks_of(5000), pytest.warns(bm.BigmixWarning, match="Of 3 groups"):
        fit = bm.fit_mixture(data.chunk(time=50), 1, family=family, by="lon")
    assert fit.stop_reason.values.tolist() == ["empty", "infinite", "converged"]


@pytest.mark.slow
def test_a_grid_from_the_command_line_on_workers(rng, summary, command, tmp_path):
    data = grid(rng)
    data[:, 0, 0] = np.nan
    data.chunk(time=1).to_zarr("in.zarr")
    found = summary("fit hmm in.zarr -k 2 --by lat,lon -o all.nc --workers 2")
    assert found["stop_reasons"] == {"converged": 5, "empty": 1}
    assert summary("fit hmm in.zarr -k 2 --by lat,lon -o all.nc")["status"] == "already done"
    assert summary("score all.nc in.zarr -o out.zarr --workers 2")["log_likelihood"] == pytest.approx(
        found["log_likelihood"]
    )
    assert summary("fit hmm in.zarr -k 2 --start-from all.nc -o next.nc")["n_groups"] == 6
    assert {"stop_reason", "parameters"} <= {*summary("report all.nc out.zarr --input in.zarr -o page.html")["plots"]}
    assert "lat: 2, lon: 3" in command("info all.nc")[1]
    table(rng).to_csv("rows.csv", index=False)
    assert summary("select rows.csv -k 1-2 --by shop --variables a,b -o best.nc")["groups_by_size"] == {"2": 3}
    (tmp_path / "job.yaml").write_text(
        "{input: rows.csv, model: m.nc, time: time, fit: {n_components: 2, by: [shop]}, "
        "score: {output: s.csv}, report: r.html}"
    )
    assert summary("run job.yaml --dry-run")["fit"]["n_blocks"] == 1
    assert summary("run job.yaml")["log_likelihood"] == pytest.approx(pd.read_csv("s.csv")["log_density"].sum())


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda data: bm.fit_hmm(data, 2, by="time"), "along which the chain runs"),
        (lambda data: bm.fit_hmm(data, 2, by="depth"), "by names 'depth'"),
        (lambda data: bm.select(data, [1, 2], by="lat", criterion="held_out"), "held_out cannot be used with by"),
        (lambda data: bm.forecast(bm.fit_hmm(data, 1, by="lat").model, data, 2), "cannot be used with by"),
        (lambda data: bm.standard_errors(bm.fit_hmm(data, 1, by="lat"), data), "cannot be used with by"),
        (lambda data: bm.fit_hmm(data, 1, by="lat").model.sel(lat=5), "no group 'lat=5'"),
        (
            lambda data: bm.score(bm.fit_hmm(data, 1, by="lat").model, data[:, 0].drop_vars("lat")),
            "2 groups along 'lat'",
        ),
    ],
)
def test_refusals(rng, call, words):
    with pytest.raises(bm.BigmixError, match=words):
        call(grid(rng))


def with_ids(rng, ids):
    return pd.DataFrame({"id": pd.Series(ids).repeat(60).array, "x": rng.normal(4 * (np.arange(60 * len(ids)) % 2))})


@pytest.mark.parametrize(
    ("ids", "shift"), [([1e9, 2e9], 25), ([20240101.0, 20240201.0], -1), ([2**62, 2**62 + 1], 0.0)]
)
def test_an_id_that_is_only_near_is_unseen(rng, ids, shift):
    rows = with_ids(rng, ids)
    model, near = bm.fit_mixture(rows, 2, by="id").model, rows.assign(id=rows.id + shift)
    with pytest.raises(bm.BigmixError, match="no group"):
        model.predict(near)
    assert bm.log_likelihood(model, near, unseen="missing") == 0


@pytest.mark.parametrize(
    "ids",
    [
        pd.interval_range(0, 2),
        pd.period_range("2030-01", periods=2, freq="M"),
        pd.date_range("2030", periods=2).date,
        [1, "1", "a"],
    ],
)
def test_unusual_ids(rng, ids):
    rows = with_ids(rng, ids)
    fit, own = bm.fit_mixture(rows, 2, by="id"), rows[rows.id == ids[-1]]
    assert_allclose(fit.model.sel(id=ids[-1]).score_samples(own[["x"]]), fit.model.score_samples(own))


@pytest.mark.parametrize("name", ["height", "name", "weights", "state"])
def test_stations_in_another_order_are_refused(rng, tmp_path, name):
    coords = {"height": [1.1, 2, 3], "name": list("abc"), "weights": [1.0, 2, 3], "state": list("xyz")}
    data = (
        grid(rng)[:, 0]
        .rename(lon="station")
        .drop_vars(["station", "lat"])
        .assign_coords({name: ("station", coords[name])})
    )
    bm.save(fit := bm.fit_mixture(data, 2, by="station"), tmp_path / "model.nc")
    model = bm.load(tmp_path / "model.nc")
    assert bm.log_likelihood(model, data) == pytest.approx(fit.log_likelihood.sum())
    with pytest.raises(bm.BigmixError, match=f"{name!r} differs"):
        bm.score(model, data[:, ::-1])


def test_bad_groups_are_named(rng, command):
    with pytest.raises(bm.BigmixError, match="by names 'ident'"):
        bm.fit_mixture(with_ids(rng, ["a", "b"]), 2, by="ident")
    with pytest.raises(bm.BigmixError, match="are missing"):
        bm.fit_mixture(grid(rng).assign_coords(lat=[1, np.nan]), 2, by=["lat", "lon"])
    with_ids(rng, ["1.1", "1.10"]).to_csv("in.csv", index=False)
    assert command("fit mixture in.csv -k 2 --by id -o model.nc")[0] == 0
    assert xr.load_dataset("model.nc")["id"].values.tolist() == ["1.1", "1.10"]
    counts = grid(rng, counts=True) * xr.DataArray([0, 1], dims="lat")
    with pytest.warns(bm.BigmixWarning, match="constant"):
        assert (bm.fit_mixture(counts, 2, family="poisson", by=["lat", "lon"]).stop_reason[0] == "constant").all()


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after"), [("stationary", "free"), ("uniform", "free"), ("free", "stationary")])
def test_refine_gives_each_group_the_start_that_is_asked_for(rng, before, after):
    data = grid(rng)
    first = bm.fit_hmm(data, 2, by=["lat", "lon"], initial=before)
    second = bm.refine(first.model, data, initial=after)
    for place, take in cells():
        expected = bm.refine(first.model.sel(place), take(data), initial=after)
        model = second.model.sel(place)
        assert model.latent.settings == expected.model.latent.settings
        assert_allclose(model.initial, expected.model.initial, atol=1e-4)
        assert second.n_parameters.sel(place) == expected.model.n_parameters
        assert float(second.log_likelihood.sel(place)) == pytest.approx(expected.log_likelihood, abs=1e-4)
