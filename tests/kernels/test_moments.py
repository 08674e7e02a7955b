import numpy as np
import pytest

from bigmix.kernels.gaussian.moments import diagonal_moments, full_moments


@pytest.mark.parametrize("d", [1, 2, 3, 4, 5, 6, 7, 10, 17])
@pytest.mark.parametrize("share", [1.0, 0.4, 0.05, 0.0])
def test_moments_equal_their_numpy_twin(rng, d, share):
    k, n, p = 3, 672, -(-d // 4) * 4
    x, centres = rng.normal(size=(d, n)), rng.normal(size=(k, d))
    weights = rng.random((k, n)) * (rng.random((k, n)) < share)
    offsets = x - centres[:, :, None]
    products = np.einsum("kn,kin,kjn->kij", weights, offsets, offsets)
    for kernel, second in ((full_moments, np.zeros((k, p, p))), (diagonal_moments, np.zeros((k, d)))):
        counts, first = np.zeros(k), np.zeros((k, d))
        kernel(x, weights, centres, counts, first, second)
        np.testing.assert_allclose(counts, weights.sum(axis=1))
        np.testing.assert_allclose(first, np.einsum("kn,kin->ki", weights, offsets), atol=1e-11)
        if kernel is full_moments:
            np.testing.assert_allclose(np.tril(second[:, :d, :d]), np.tril(products), atol=1e-11)
        else:
            np.testing.assert_allclose(second, np.einsum("kii->ki", products))
