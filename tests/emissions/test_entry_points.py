import os
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from tests.builders import python_blocks


@pytest.mark.slow
def test_an_installed_family_works_from_the_command_line_and_on_workers(rng, tmp_path):
    (package := tmp_path / "site" / "waits-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: waits\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[bigmix.families]\nexponential = waits:Exponential\n")
    (package.parent / "waits.py").write_text(python_blocks("extending.md")[0])
    xr.Dataset({"x": ("row", rng.exponential(np.tile([1, 30], 300)))}).to_netcdf(tmp_path / "in.nc")

    def run(line, **settings):
        command = [sys.executable, "-m", "bigmix", *line.split()]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True)

    for line in ("fit mixture in.nc -k 2 --family exponential -o m.nc", "score m.nc in.nc -o out.csv --workers 1"):
        assert (done := run(line, PYTHONPATH=str(package.parent))).returncode == 0, done.stderr
    assert "waits" not in str((tmp_path / "m.nc").read_bytes())
    refusal = run("info m.nc").stderr
    assert "'exponential': it is not installed" in refusal
    assert "damaged" not in refusal
