import numpy as np
from numpy.testing import assert_array_equal

from bigmix.float_labels import rounded, rounded_all, widened, widened_all

LABELS = np.array([0.1, 1 / 3, -50.1, 7.0, 1e-50, 9_999_999.7, 2.0**24 + 1, 1e300, np.inf, np.nan])


def test_a_label_and_an_array_of_them_get_one_answer():
    assert_array_equal(rounded_all(LABELS), [rounded(label) for label in LABELS.tolist()])
    single = LABELS[:7].astype(np.float32)
    assert_array_equal(widened_all(single), [widened(label) for label in single])


def test_a_label_is_the_same_after_float32_but_whole_numbers_stay_apart():
    single = LABELS[:6].astype(np.float32)
    for again in (single, single.astype(float), widened_all(single)):
        assert_array_equal(rounded_all(again), rounded_all(LABELS[:6]))
    assert rounded(2.0**24 + 1) != rounded(2.0**24)
