import numpy as np
from numpy.testing import assert_allclose

from bigmix.kernels import anderson


def guesses(step, start, count):
    rows, point, size = anderson.new_mixers(2, len(start))[anderson.ROWS :], start, len(start)
    for _ in range(count):
        rows[anderson.POINT, :size], rows[anderson.NEXT_POINT, :size] = point, step(point)
        anderson.mix(rows, 0)
        point = rows[anderson.GUESS if rows[anderson.STATE, anderson.HAS_GUESS] else anderson.NEXT_POINT, :size].copy()
        yield point


def test_a_slow_linear_map_is_solved_in_about_as_many_steps_as_it_has_dimensions(rng):
    axes = np.linalg.qr(rng.normal(size=(5, 5)))[0]
    matrix, fixed = axes * [0.99, 0.95, 0.9, 0.6, 0.2] @ axes.T, rng.normal(0, 0.1, 5)
    *_, last = guesses(lambda x: fixed + matrix @ (x - fixed), np.zeros(5), 16)
    assert_allclose(last, fixed, atol=1e-6)


def test_a_saddle_is_left_in_doubling_strides_up_to_the_longest_jump():
    path = np.ravel(list(guesses(lambda x: 1.01 * x, np.array([1.0]), 9)))
    jumps = path[1:] - 1.01 * path[:-1]
    assert_allclose(jumps, np.minimum(2.0 ** np.arange(1, 9) * 0.01 * path[:-1], anderson.LONGEST_JUMP))
