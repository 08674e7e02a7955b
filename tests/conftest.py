import gc
import json
import os
import uuid
from pathlib import Path

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster

from bigmix.cli.main import main
from tests.builders import THE_FIT, own_total
from tests.rigs import s3_server


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Worker processes and the S3 server take seconds to start."""
    for item in items:
        parameters = getattr(item, "callspec", None)
        is_on_s3 = parameters is not None and parameters.params.get("folder") == "s3"
        if is_on_s3 or {"cluster", "s3"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Searching all that was imported for cycles, again and again, would be a waste."""
    gc.freeze()


@pytest.fixture
def rng():
    return np.random.default_rng(20)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("BIGMIX_TEST_DATA"):
        pytest.skip("BIGMIX_TEST_DATA does not name the folder of real data sets")
    return Path(os.environ["BIGMIX_TEST_DATA"])


@pytest.fixture(scope="module")
def cluster():
    """Two worker processes. Use as `with cluster():`, so that threads stay the default."""
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as local,
        Client(local, set_as_default=False) as client,
    ):
        yield lambda: dask.config.set(scheduler=client)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run the command line in this process, in an empty folder: (exit code, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *map(str, more)])
        return (stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="module")
def s3():
    with s3_server() as bucket:
        yield bucket


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    """An empty folder's path or URL."""
    return str(tmp_path) if request.param == "disk" else f"{request.getfixturevalue('s3')}/{uuid.uuid4().hex}"


@pytest.fixture
def summary(command):
    """Run a command that must succeed, and give its JSON."""

    def run(line, *more):
        code, out, err = command(line, *more, "--json")
        assert code == 0, err
        return json.loads(out)

    return run


@pytest.fixture
def reads_right(summary):
    """Check that a fit of one Gaussian to an input sees these values, and no others."""

    def check(line, values, rel=1e-6):
        fit = summary(f"{THE_FIT} --outliers keep {line}")
        assert fit["log_likelihood"] == pytest.approx(own_total(values), rel=rel)

    return check
