"""A frequency of pandas is a step."""

import numpy as np
import pandas as pd
import pytest

import bigmix as bm
from tests.builders import two_states

NAMES = ["W", "2W", "W-WED", "QE", "2QS-FEB", "YS", "YE-JUN", "BME", "BQS", "WOM-3FRI", "B", "3B", "C", "90min", "5us"]


@pytest.mark.parametrize("frequency", [*NAMES, "1h30min", pd.DateOffset(months=2), pd.DateOffset(days=3, hours=1)])
def test_rows_that_are_left_out_are_missing_steps(rng, frequency):
    table = pd.DataFrame({"x": rng.normal(size=30)}, pd.date_range("2000-01-03", periods=30, freq=frequency))
    is_kept = ~np.isin(np.arange(30), [4, 5, 17])
    expected = bm.log_likelihood(two_states(), np.where(is_kept, table.x, np.nan))
    for step in (frequency, table.index.freq, table.index.freqstr if isinstance(frequency, str) else frequency):
        assert bm.log_likelihood(two_states(), table[is_kept], step=step) == pytest.approx(expected)


@pytest.mark.parametrize(
    "step", ["SME", "bh", pd.offsets.CDay(holidays=["2000-01-05"]), pd.DateOffset(months=1, days=1)]
)
def test_a_frequency_that_cannot_be_counted_is_refused(step):
    table = pd.DataFrame({"x": np.zeros(5)}, pd.date_range("2000-01-03", periods=5, freq=step))
    with pytest.raises(bm.BigmixError, match="step must be"):
        bm.log_likelihood(two_states(), table, step=step)
