import html
import re
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import xarray as xr

import bigmix as bm
from bigmix.report.survey import survey
from tests.builders import normals, sticky_hmm, uniform_mixture

NAME = '<script>"$_^$"'


def settings_of_matplotlib():
    """Reading the backend's setting would choose one."""
    return {key: matplotlib.rcParams[key] for key in matplotlib.rcParams if key != "backend"}


def rows_of(page):
    rows = re.findall(r"<tr>(.*?)</tr>", Path(page).read_text())
    return [[html.unescape(cell) for cell in re.findall(r"<t[hd]>(.*?)</t[hd]>", row)] for row in rows]


@pytest.fixture
def counts(command):
    """A model that allows only zeros, and counts with one gap and one impossible value."""
    data = xr.Dataset({NAME: (("y", "x"), [[0, np.nan], [0, 3]], {"units": "<b>"})}, {"x": ["<i>", "<u>"], "y": [5, 6]})
    data.assign_coords(x=data["x"].astype(object)).to_zarr("in.zarr")
    bm.save(uniform_mixture(bm.Poisson([[0], [0]])), "model.nc")
    return data


@pytest.mark.slow
def test_a_report_counts_ranks_and_keeps_names_as_text(counts, summary):
    summary("score model.nc in.zarr -o s.zarr")
    settings = settings_of_matplotlib()
    done = summary("report model.nc s.zarr --input in.zarr -o r.html")
    assert (float(done["log_likelihood"]), done["plots"]) == (
        -np.inf,
        ["components", "label_map", "residual_quantiles"],
    )
    rows, page = rows_of("r.html"), Path("r.html").read_text()
    assert ["missing observations", "1"] in rows
    assert ["impossible observations", "1"] in rows
    assert rows[-4:-2] == [["y", "x", f"{NAME} (<b>)", "label", "log-density"], ["6", "<u>", "3", "-1", "-inf"]]
    assert not re.search(r'<(script|b|i|u)>|(src|href)="(?!data:)', page)
    assert settings == settings_of_matplotlib()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("output", "plots"), [("label", ["sequence"]), ("log_density", []), ("sequence_log_likelihood", [])]
)
def test_scores_may_lack_any_output(summary, output, plots):
    model, data = sticky_hmm(normals(0, 10)), xr.DataArray([0, np.nan, 10], dims="time")
    bm.save(model, "model.nc")
    bm.score(model, data, outputs=output).to_zarr("s.zarr")
    done = summary("report model.nc --scores s.zarr -o r.html")
    assert done["plots"] == ["components", "transitions", *plots]
    assert done["n_missing"] == (1 if output == "log_density" else None)


def test_the_least_likely_are_found_across_chunks(rng):
    values = rng.normal(size=(30, 20))
    values[7], values[20, 3] = np.nan, -np.inf
    counts, least = survey(xr.Dataset({"log_density": (("y", "x"), values)}).chunk(y=2, x=4), None)
    np.testing.assert_array_equal(least["log-density"], np.sort(values, axis=None)[:10])
    np.testing.assert_array_equal(values[least["y (index)"], least["x (index)"]], least["log-density"])
    assert counts == {"log_likelihood": -np.inf, "n_observations": 580, "n_missing": 20, "n_impossible": 1}


def test_refusals_write_nothing(counts, command):
    bm.write(bm.score(uniform_mixture(bm.Poisson([[1]])), counts), "other.zarr")
    bm.write(bm.score(bm.load("model.nc"), counts.isel(y=[0])), "part.zarr")
    Path("notes.txt").write_text("mine")
    for line, message in {
        "other.zarr -o r.html": "another model",
        "in.zarr -o r.html": "not a result",
        "part.zarr --input in.zarr -o r.html": "differ along 'y'",
        "-o model.nc": "the model",
        "part.zarr -o part.zarr/r.html": "the scores",
        "--input in.zarr -o in.zarr/r.html": "the input",
        "-o notes.txt": "never replaced",
    }.items():
        code, _, err = command(f"report model.nc {line}")
        assert code != 0
        assert message in err
    assert not list(Path().rglob("*.html"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bigmix.BigmixWarning")
def test_a_job_ends_with_a_report_of_its_warnings(command, summary, monkeypatch):
    Path("in.csv").write_text("v,w\n" + "1,3\n5,3\n" * 10)
    job = "input: in.csv\nmodel: model.nc\nfit: {n_components: 2}\nscore: {output: s.zarr}\nreport: "
    Path("job.yaml").write_text(job + "in.csv")
    assert "the input" in command("run job.yaml")[2]
    Path("job.yaml").write_text(job + "r.html")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "matplotlib.figure", None)
        assert "'plot' extra" in command("run job.yaml --dry-run")[2]
    assert summary("run job.yaml")["report"] == str(Path("r.html").resolve())
    assert "Components 0, 1 have collapsed" in Path("r.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "labels",
    [
        None,
        [7, 3, 5],
        ["c", "a", "b"],
        xr.date_range("2030", periods=3),
        xr.date_range("2030", periods=3, calendar="noleap"),
    ],
    ids=["none", "numbers", "text", "times", "calendar"],
)
def test_a_table_of_scores_is_matched_with_an_input_of_one_dimension(command, summary, labels):
    data = xr.Dataset({"n": ("station", [0.0, 1.0, 4.0])}, {} if labels is None else {"station": labels})
    data.to_netcdf("in.nc")
    data.isel(station=[0, 1] if labels is None else [2, 1, 0]).to_netcdf("other.nc")
    bm.save(uniform_mixture(bm.Poisson([[1], [3]])), "model.nc")
    Path("job.yaml").write_text(
        "version: 1\ninput: in.nc\nmodel: model.nc\nscore:\n  output: s.parquet\nreport: r.html\n"
    )
    assert Path(summary("run job.yaml")["report"]).exists()
    code, _, error = command("report model.nc s.parquet --input other.nc -o other.html")
    assert (code, "differ along 'station'" in error) == (2, True)
