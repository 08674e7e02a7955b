import mpmath
import numba
import numpy as np

from bigmix.kernels.elementary import EXP_CUTOFF, exp, log
from bigmix.kernels.loads import load, store
from bigmix.kernels.simd import LANES


def on_lanes(function):
    @numba.njit
    def apply(values):
        for column in range(0, values.shape[1], LANES):
            store(values, 0, column, function(load(values, 0, column)))

    def call(x):
        values = np.resize(np.asarray(x, float), (1, 8 * len(x)))
        apply(values)
        return values[0, : len(x)]

    return call


lanes_exp, lanes_log = on_lanes(exp), on_lanes(log)


def worst_ulp(computed, exact_function, x):
    with mpmath.workdps(40):
        return max(
            abs(mpmath.mpf(c) - exact_function(v)) / np.spacing(abs(c)) for c, v in zip(computed, x, strict=True)
        )


def test_exp_is_within_two_ulp(rng):
    x = np.concatenate([rng.uniform(EXP_CUTOFF, 709, 2000), rng.uniform(-1, 1, 2000), [EXP_CUTOFF, 709, 1e-300]])
    assert worst_ulp(lanes_exp(x), mpmath.exp, x) <= 2


def test_exp_of_special_values():
    subnormal_result = -720.0
    result = lanes_exp([0, -np.inf, -1e300, subnormal_result, np.nan])
    np.testing.assert_array_equal(result, [1, 0, 0, 0, np.nan])


def test_log_is_within_two_ulp(rng):
    x = np.concatenate([np.exp(rng.uniform(-700, 700, 2000)), rng.uniform(0.5, 2, 2000), [1 + 1e-15, 1 - 1e-15]])
    assert worst_ulp(lanes_log(x), mpmath.log, x) <= 2
    np.testing.assert_array_equal(lanes_log([1, 0]), [0, -np.inf])
