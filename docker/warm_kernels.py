"""Fill Numba's cache, by simulating, fitting and scoring a little of everything."""

import itertools
import warnings

import numpy as np

import bigmix as bm
from bigmix.posterior.outputs import OUTPUTS

MEANS = np.array([[1.0, 2.0], [9.0, 7.0]])
EMISSIONS = [
    (bm.Gaussian(MEANS, np.stack([np.eye(2)] * 2)), {"covariance_type": "full"}),
    (bm.Gaussian(MEANS, np.ones((2, 2)), "diag"), {"covariance_type": "diag"}),
    (bm.Poisson(MEANS), {"family": "poisson"}),
]


def exercise(model: bm.Mixture | bm.HMM, dtype: str, options: dict[str, str], method: str) -> None:
    data = bm.sample(model, {"time": 600, "cell": 8})["value"].compute().drop_vars("true_label").astype(dtype)
    data[:5, 0] = np.nan
    outputs = [name for name, output in OUTPUTS.items() if output.is_offered_by(model.kind)]
    # Sequences side by side and a single one take different paths.
    for part in (data.chunk(time=300), data.isel(cell=0).chunk(time=300)):
        if isinstance(model, bm.HMM):
            bm.fit_hmm(part, 2, max_iter=2, method=method, **options)
        else:
            bm.fit_mixture(part, 2, max_iter=2, **options)
        for chosen in (None, outputs):  # The default outputs have kernels of their own.
            bm.score(model, part, outputs=chosen, method=method).compute()


def main() -> None:
    warnings.simplefilter("ignore", bm.BigmixWarning)  # Two steps do not converge.
    for (emission, options), dtype in itertools.product(EMISSIONS, ("float32", "float64")):
        exercise(bm.Mixture([0.5, 0.5], emission), dtype, options, "scaled")
        for method in ("scaled", "log"):
            exercise(bm.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], emission), dtype, options, method)


if __name__ == "__main__":
    main()
