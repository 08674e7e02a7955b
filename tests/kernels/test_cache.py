"""Numba's cache, in processes of their own on a copy of the package."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from llvmlite.binding import get_host_cpu_name as host_cpu_name

from tests.builders import REPOSITORY

pytestmark = pytest.mark.slow

PROGRAM = """
import numpy as np
from bigmix.kernels.normalise import normalise
logs, out = np.tile([[-1.0], [-2.0]], 32), np.zeros((1, 32))
normalise(logs, np.zeros(2), np.ones((1, 32)), out)
print(out.sum() / 32)
"""
RIGHT = pytest.approx(-0.6867383124817772)


@pytest.fixture
def run(tmp_path):
    shutil.copytree(REPOSITORY / "bigmix/kernels", tmp_path / "bigmix/kernels", ignore=lambda *_: ["__pycache__"])

    def run(before="", **settings):
        env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache"), **settings}
        line = [sys.executable, "-c", before + PROGRAM]
        return float(subprocess.run(line, cwd=tmp_path, env=env, check=True, stdout=subprocess.PIPE).stdout)

    (tmp_path / "bigmix/__init__.py").touch()
    return run


def test_a_changed_helper_in_another_file_is_compiled_afresh(run, tmp_path):
    assert run() == RIGHT
    with (tmp_path / "bigmix/kernels/elementary.py").open("a") as file:
        file.write("\n_log = log\n\n@step\ndef log(x):\n    return _log(x) - 1.0\n")
    assert run() + 1 == RIGHT


def test_each_vector_width_has_its_own_cache(run, tmp_path):
    for lanes in ("4", "8"):
        assert run(NUMBA_CPU_NAME="generic", BIGMIX_LANES=lanes) == RIGHT
    assert len(list((tmp_path / "cache").rglob("*.nbi"))) == 2


def test_a_cache_over_its_quota_is_done_without(run, tmp_path):
    assert run("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))") == RIGHT
    assert not list((tmp_path / "cache").rglob("*.nbc"))


def test_only_a_terminal_is_told_of_compiling(run, capfd):
    terminal = "import sys; sys.stderr.isatty = lambda: True"
    notices = []
    for before, lanes in ("", "4"), (terminal, "4"), (terminal, "8"):
        assert run(before, BIGMIX_LANES=lanes) == RIGHT
        notices.append(capfd.readouterr().err.count("compiling"))
    assert notices == [0, 0, 1]


# Holds each process between reading the index and writing it, so that two without a lock would take one file.
SLOW_INDEX = """
import time
from numba.core.caching import IndexDataCacheFile as File
save = File._save_index
File._save_index = lambda *given: time.sleep(3) or save(*given)
"""


def test_first_runs_at_once_each_keep_their_code(run, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(run, SLOW_INDEX, NUMBA_CPU_NAME=name) for name in ("generic", host_cpu_name())]
    assert [each.result() for each in runs] == [RIGHT, RIGHT]
    assert len(list((tmp_path / "cache").rglob("*.nbc"))) == 2


@pytest.mark.parametrize("emptied", ["*.nbi", "*.nbc"])
def test_a_cache_that_a_power_cut_emptied_is_made_again(run, tmp_path, emptied):
    run()
    (file,) = (tmp_path / "cache").rglob(emptied)
    file.write_bytes(b"")
    assert run() == RIGHT
    assert file.stat().st_size
