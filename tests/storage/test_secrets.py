import functools
import http.server
import shlex
import threading
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bigmix as bm
from bigmix.redaction import redacted
from bigmix.storage.location import Location
from tests.builders import normals, uniform_mixture

SHOWN = {
    "https://ann:HUSH@host/a.csv": "https://host/a.csv",
    "https://HUSH@host:8080/a.csv?sig=HUSH&x=HUSH": "https://host:8080/a.csv",
    "http://host/a.csv?HUSH": "http://host/a.csv",
    "http://host/a.csv?HUSH.HUSH": "http://host/a.csv",
    "http://host/a?to=HUSH@HUSH/HUSH": "http://host/a",
    "ftp://ann:HUSH/HUSH?@host/a": "ftp://host/a",
    "ftp://ann:HUSH@HUSH@host/a": "ftp://host/a",
    "zip://in.zarr::https://ann:HUSH@host/a.zip?HUSH": "zip://in.zarr::https://host/a.zip",
    "simplecache::s3://key:HUSH@bucket/a?versionId=HUSH": "simplecache::s3://bucket/a",
}
HARMLESS = [
    "s3://bucket/day-??.nc",
    "s3://bucket/ann@work/a.zarr",
    "http://host:80/ann@work",
    "http://[::1]:80/a",
    "abfs://container@account.dfs.core.windows.net/a",
    "/data/what?a=b@c",
]


@pytest.mark.parametrize(("url", "shown"), [*SHOWN.items(), *zip(HARMLESS, HARMLESS, strict=True)])
def test_a_location_is_shown_without_credentials(url, shown):
    location = Location.of(url)
    assert (location.url, f"{location}") == (url, shown)
    assert "HUSH" not in repr([location])
    assert redacted(f"404, url='{url}', at {url}: gone") == f"404, url='{shown}', at {shown}: gone"


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def host(tmp_path):
    (tmp_path / "served").mkdir()
    pd.DataFrame({"x": np.arange(30) % 7 + 0.5}).to_csv(tmp_path / "served/in.csv", index=False)
    (tmp_path / "served/broken.nc").write_bytes(b"\x89HDF and no more")
    bm.save(uniform_mixture(normals(1, 5)), tmp_path / "served/model.nc")
    handler = functools.partial(Quiet, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("form", ["http://ann:HUSH@{}/{}", "http://{}/{}?token=HUSH"])
def test_nothing_printed_or_stored_holds_a_secret(command, host, form):
    url = functools.partial(form.format, host)
    Path("job.yaml").write_text(f"input: {url('in.csv')}\nmodel: {url('model.nc')}\nscore: {{output: job.parquet}}")
    codes = {
        f"fit mixture {url('in.csv')} -k 1 -o fit.nc": 0,
        f"score {url('model.nc')} {url('in.csv')} -o out.zarr": 0,
        f"ingest {url('in.csv')} -o in.zarr --json": 0,
        "run job.yaml --json": 0,
        f"info {url('gone.csv')}": 2,
        f"info {url('broken.nc')}": 2,
        f"info fit.nc {url('in.csv')}": 2,
    }
    for line, expected in codes.items():
        code, out, err = command(line)
        assert code == expected, err
        assert "HUSH" not in out + err
    stored = [file for file in Path().rglob("*") if file.is_file() and file.name != "job.yaml"]
    assert not [file for file in stored if b"HUSH" in file.read_bytes()]


def test_the_traceback_of_a_defect_holds_no_secret(command, monkeypatch):
    url = "https://ann:HUSH@host/a?HUSH"

    def fail(*_, **__):
        raise KeyError(url) from OSError(url)

    monkeypatch.setattr("bigmix.storage.results.writer.open_result", fail)
    code, _, err = command("info a")
    assert (code, err.count("https://host/a"), "Traceback" in err, "HUSH" in err) == (1, 2, True, False)


def test_odd_names_are_saved_and_suggested_as_they_are(command):
    Path("-x.csv").write_text("x\n1.5\n2.5\n4.0\n")
    suggestion = command("fit mixture -k 1 -o ~draft.nc -- -x.csv")[1].split("Next: ")[1]
    assert Path("./~draft.nc").exists()
    assert command("", *shlex.split(suggestion)[1:])[0] == 0


def test_a_traceback_in_python_holds_no_secret(host):
    url = f"http://{host}/broken.nc?HUSH"
    with pytest.raises(bm.BigmixError) as refusal:
        bm.open_data(url)
    assert "HUSH" not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
def test_a_plain_web_server_gives_inputs_and_results(summary, host):
    data = pd.read_csv("served/in.csv")
    data.to_xarray().to_zarr("served/in.zarr")
    data.to_xarray().to_netcdf("served/in.nc", engine="h5netcdf")
    expected = bm.log_likelihood(bm.load("served/model.nc"), data)
    for name in ("in.zarr", "in.nc"):
        summary(f"score served/model.nc http://{host}/{name} -o served/out.zarr --overwrite")
        assert summary(f"info http://{host}/out.zarr")["log_likelihood"] == pytest.approx(expected)
