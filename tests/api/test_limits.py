import numpy as np
import pandas as pd
import pytest

import bigmix as bm
from tests.builders import draw, two_components, two_states

X = draw(two_components(), 200).values


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        lambda: bm.fit_mixture(pd.DataFrame(np.zeros((20, 16_385))), 1),
        lambda: bm.select(X, range(1, 10**9)),
        lambda: bm.select(X, iter(lambda: 1, 0)),
        lambda: bm.fit_hmm(X, 2, family="gaussian_mixture", n_mix=10**7),
        lambda: bm.forecast(two_states(), X, 10**9),
        lambda: bm.sample(two_states(), 10**18),
        lambda: bm.sample(two_states(), 10**9, chunks={"time": 1}),
    ],
)
def test_a_size_past_its_limit_is_refused(call):
    with pytest.raises(bm.BigmixError, match="limit"):
        call()


def test_so_is_a_number_of_workers(command):
    assert command("fit mixture in.zarr -k 1 -o m.nc --workers 1000000")[2].count("workers") == 1


def test_select_says_if_the_best_size_is_its_largest():
    assert "largest" in repr(bm.select(X, [1, 2], covariance_type="tied"))
    assert "largest" not in repr(bm.select(X, [1, 2, 3], covariance_type="tied"))


def test_a_product_says_that_its_parts_are_independent(rng):
    table = pd.DataFrame(rng.normal(size=(50, 2)), columns=["a", "b"])
    assert "independent" in repr(bm.fit_mixture(table, 1, family={"a": "gaussian", "b": "gaussian"}))
