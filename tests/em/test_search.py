"""What the search spends."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import bigmix as bm
from bigmix.em.initialise import Initialiser


@pytest.fixture
def starts(monkeypatch):
    numbers, start = [], Initialiser.start
    monkeypatch.setattr(Initialiser, "start", lambda self, *given: numbers.append(given[1]) or start(self, *given))
    return numbers


def test_starts_end_once_the_best_is_found_again_and_again(rng, starts):
    noise, classes = rng.normal(size=(300, 2)), np.arange(300)[:, None] % 2
    counts = []
    for distance, n_init in (12, None), (1, None), (12, 50), (12, 1):
        starts.clear()
        bm.fit_mixture(noise + distance * classes, 2, n_init=n_init)
        counts.append(len(starts))
    assert counts == [18, 36, 50, 1]


def test_one_start_finds_many_clusters_in_many_dimensions(rng):
    labels = rng.integers(32, size=8000)
    x = rng.normal(0, 1.5, (32, 64))[labels] + rng.normal(size=(8000, 64))
    assert adjusted_rand_score(labels, bm.fit_mixture(x, 32, covariance_type="diag", n_init=1).model.predict(x)) == 1


@pytest.mark.parametrize("n_init", [None, 1])
def test_a_constant_feature_changes_no_label(rng, n_init):
    x = rng.normal(size=(300, 2)) + np.arange(300)[:, None] % 3 * 8
    wider = np.column_stack([x, np.full(300, 5.0)])
    with pytest.warns(bm.BigmixWarning, match="collapsed"):
        model = bm.fit_mixture(wider, 3, n_init=n_init).model
    assert (model.predict(wider) == np.arange(300) % 3).all()
