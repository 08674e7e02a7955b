import sys

import numpy as np
import pytest

from benchmarks.power_cuts import TASKS, Trials, make_inputs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The rig reads /proc")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    make_inputs(folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("task", ["fit", "overwrite", "append", "table to Parquet", "score to Parquet"])
def test_a_power_cut_loses_and_doubles_nothing(inputs, tmp_path, rng, task):
    trials = Trials(TASKS[task], inputs, tmp_path)
    trials.cut(int(rng.uniform(0.3, 0.7) * trials.n_moments), rng, undone_share=0.5)
    assert trials.cut(2 * trials.n_moments, rng, undone_share=1.0) == "new"


@pytest.mark.parametrize("undone_share", [0.0, 1.0])
def test_the_rig_catches_a_run_without_syncs(inputs, tmp_path, undone_share):
    trials = Trials(TASKS["table to Parquet"], inputs, tmp_path)
    with pytest.raises((AssertionError, ValueError), match=r"its result is gone|size is 0 bytes"):
        trials.cut(2 * trials.n_moments, np.random.default_rng(0), undone_share, hears_syncs=False)
