"""In a table, a result along `feature` has a column for each feature, under that feature's name."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bigmix as bm
from bigmix.data.results import table as tables
from bigmix.report.residuals import some_residuals
from bigmix.storage.results.writer import open_result


@pytest.fixture
def table(rng):
    return pd.DataFrame(rng.normal(size=(60, 3)), columns=["volts", "amps", "residual_sugar"]).assign(time=range(60))


@pytest.fixture
def model(table):
    return bm.fit_hmm(table, 1, variables=["volts", "amps"], time="time", covariance_type="diag").model


def standardised(table):
    values = table[["volts", "amps"]]
    return ((values - values.mean()) / values.std(ddof=0)).to_numpy()


def test_each_column_holds_the_feature_that_it_names(table, model):
    scores = bm.to_table(bm.score(model, table[["amps", "time", "volts"]], outputs="residual"))
    assert_allclose(scores[["residual_volts", "residual_amps"]], standardised(table), atol=1e-3)


def test_features_without_names_are_numbered(rng):
    values = rng.normal(size=(30, 2))
    scores = bm.score(bm.fit_mixture(values, 1).model, values, outputs="residual")
    assert list(bm.to_table(scores)) == ["residual_0", "residual_1"]


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_report_finds_them_beside_a_kept_column_of_a_like_name(table, model, tmp_path, suffix):
    path = tmp_path / f"scores.{suffix}"
    bm.write(bm.score(model, table, outputs="residual", keep="residual_sugar"), path)
    assert_allclose(some_residuals(model, open_result(path), None), standardised(table), atol=1e-3)


def test_a_stored_result_keeps_its_numbered_columns(table, model, tmp_path, monkeypatch):
    path = tmp_path / "scores.parquet"
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(tables, "_feature_suffixes", lambda features: list(map(str, range(len(features)))))
        bm.append(model, table[:40], path, outputs="residual")
    bm.append(model, table[40:], path, outputs="residual")
    stored = pd.read_parquet(path)
    assert "residual_volts" not in stored
    assert_allclose(stored[["residual_0", "residual_1"]], standardised(table), atol=1e-3)
    assert np.allclose(some_residuals(model, open_result(path), None), standardised(table), atol=1e-3)
