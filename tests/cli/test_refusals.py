"""An empty input and a malformed range of sizes each end in one clear message."""

import numpy as np
import pytest
import xarray as xr

from bigmix.cli.main import main
from bigmix.jobs.option_text import parse_sizes


def refusal_of(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    message = capsys.readouterr().err
    assert stop.value.code
    assert "Traceback" not in message
    return message


@pytest.mark.parametrize("last_dim", ["feature", "depth"])
def test_ingest_refuses_an_array_without_values(tmp_path, capsys, last_dim):
    xr.Dataset({"x": (("time", last_dim), np.empty((0, 3)))}).to_netcdf(tmp_path / "empty.nc")

    message = refusal_of(capsys, "ingest", tmp_path / "empty.nc", "-o", tmp_path / "out.zarr")

    assert "holds no values" in message
    assert "time" in message
    assert not (tmp_path / "out.zarr").exists()


@pytest.mark.parametrize("sizes", ["1-9-3", "2,5-3", "1..2..3", "1-2..3", "3-", "1...3", "two"])
def test_select_refuses_a_malformed_range(tmp_path, capsys, sizes):
    assert "rising range" in refusal_of(capsys, "select", tmp_path / "data.csv", "-k", sizes)


@pytest.mark.parametrize(("text", "sizes"), [("1-3,5", [1, 2, 3, 5]), ("2..3, 2", [2, 3]), ("4 - 4", [4])])
def test_sizes_and_rising_ranges_are_read(text, sizes):
    assert parse_sizes(text) == sizes
