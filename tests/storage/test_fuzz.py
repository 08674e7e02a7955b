"""Our own parsers, given damaged input, succeed or raise `BigmixError`."""

import datetime
import json
import random
from contextlib import suppress

import pytest
import xarray as xr

import bigmix as bm
from bigmix.data.time.step import Step
from bigmix.jobs.job_file import read_job
from bigmix.models.serialise import checksum
from bigmix.storage.inputs.opening import open_input
from tests.builders import REPOSITORY

pytestmark = pytest.mark.filterwarnings("ignore::bigmix.BigmixWarning")

PIECES = [
    *(bytes([code]) for code in b",;|\t \n\r\"'#-.:{}[]$%&*!?\\=0\0\xff"),
    *b"1e999 nan inf -0 9999999999999999999999 Total 2021-02-30 01/02/03 {date:%Q} ~nobody/ null \xef\xbb\xbf".split(),
]


def damaged(content, rng):
    for _ in range(rng.randint(1, 4)):
        start = rng.randint(0, len(content))
        stop = start + rng.choice([0, 0, 1, 3, 20, len(content)])
        content = content[:start] + rng.choice([b"", rng.choice(PIECES), content[start:stop] * 2]) + content[stop:]
    return content


@pytest.mark.slow
def test_csv(tmp_path):
    rng, text = random.Random(0), b"Title\n\nsite,day,x,n\n" + b"a,2021-03-04,1.5,1\nb,2021-03-25,,2\n" * 3
    text = text.replace(b"n\n", b"n\n,,[m],[s]\n", 1) + b"Total,,4.5,9\n\nx: a note\n"
    options = [{}, {}, {"header_line": 0}, {"header_line": 3}, {"decimal": ","}, {"separator": " "}, {"thousands": "."}]
    for _ in range(400):
        (tmp_path / "in.csv").write_bytes(damaged(text.replace(b",", rng.choice([b",", b";", b" "])), rng))
        cause = None
        try:
            open_input(tmp_path / "in.csv", **rng.choice(options))
        except bm.BigmixError as error:
            cause = error.__cause__
        assert cause is None  # No other exception was merely wrapped.


def test_step():
    rng = random.Random(1)
    for _ in range(3000):
        text = damaged(rng.choice([b"15min", b"1 month", b"0.5", b"2B", b"1e3 s", b"1W"]), rng).decode("latin-1")
        with suppress(bm.BigmixError):
            step = Step.of(text)
            assert str(Step.of(str(step))) == str(step)


@pytest.mark.slow
def test_job_files(tmp_path, monkeypatch):
    rng, texts = random.Random(2), [path.read_bytes() for path in sorted((REPOSITORY / "configs").iterdir())]
    for name in ("DATA", "BUCKET", "SCHEDULER", "WORKERS"):
        monkeypatch.setenv(name, "2")
    n_read = 0
    for _ in range(1500):
        (tmp_path / "job.yaml").write_bytes(damaged(rng.choice(texts), rng))
        with suppress(bm.BigmixError):
            n_read += bool(read_job(str(tmp_path / "job.yaml"), datetime.date(2026, 1, 1)))
    assert 50 < n_read < 1400


def with_another_value(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.8:
        value, key = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = with_another_value(value[key], rng)
        return value
    return rng.choice([None, "x", -1, 10**30, 1e999, [], {}, [[]], [[1, 2]], {"a": 1}, True])


@pytest.mark.slow
def test_model_files(tmp_path):
    rng, path = random.Random(3), tmp_path / "m.nc"
    for original in sorted((REPOSITORY / "tests/release/v1").glob("*.nc")):
        dataset = xr.load_dataset(original)
        for _ in range(40):
            path.write_bytes(damaged(original.read_bytes(), rng))
            with suppress(bm.BigmixError):
                assert repr(bm.load(path)) == repr(bm.load(original))
            description = with_another_value(json.loads(dataset.description), rng)
            resigned = dataset.assign_attrs(description=json.dumps(description), sha256=checksum(dataset, description))
            resigned.to_netcdf(path, engine="scipy")
            with suppress(bm.BigmixError):
                assert repr(bm.load(path))
