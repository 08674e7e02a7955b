"""Covariates: a whole fit against statsmodels, a pass against the plain one, and memory."""

import time
from collections.abc import Iterator
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr

import bigmix as bm
from benchmarks.harness import best_times, overlapping_mixture, peak_mebibytes, print_table, sticky_hmm, threads

NAMES, N_ROWS, STEPS = list("abcd"), 1_000_000, 10


def _fit_rows() -> Iterator[list[str]]:
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    x = np.random.default_rng(0).normal(size=100_000)
    emission = bm.Regression(bm.Gaussian([[0], [1.5]], [1, 0.5], "spherical"), bm.Effects([[[1]], [[-0.5]]], "x"))
    data = bm.sample(bm.HMM("stationary", [[0.95, 0.05], [0.1, 0.9]], emission), len(x), covariates={"x": x}).compute()
    start = time.perf_counter()
    peer = MarkovRegression(data["value"].values[:, 0], 2, exog=x, switching_variance=True).fit()
    theirs = time.perf_counter() - start
    for initial in ("stationary", "free"):

        def fit(initial: str = initial) -> bm.Fit:
            return bm.fit_hmm(data, 2, covariates="x", initial=initial)

        above, (ours,) = fit().log_likelihood - peer.llf, best_times(fit)
        yield [initial, f"{ours:.2f} s", f"{theirs:.1f} s", f"{theirs / ours:.0f}x", f"{above:+.4f}"]


def _with_slopes(model: bm.HMM | bm.Mixture, where: str) -> bm.HMM | bm.Mixture:
    k, rng = model.n_components, np.random.default_rng(0)
    if where == "emission":
        effects = bm.Effects(rng.normal(size=(k, model.emission.n_features, 4)) / 10, NAMES)
        return model.replace(emission=bm.Regression(model.emission, effects))
    is_free = 1 - np.eye(k) if model.kind == "hmm" else np.arange(k) > 0
    return model.replace(effects=bm.Effects(rng.normal(size=(*is_free.shape, 4)) * is_free[..., None] / 4, NAMES))


def _pass_rows() -> Iterator[list[str]]:
    counts = sticky_hmm(4, 1).replace(emission=bm.Poisson([[2], [5], [9], [14]]))
    cases = [
        ("HMM, diag, D=1, sequences of 500", sticky_hmm(4, 1), 500),
        ("HMM, diag, D=4, sequences of 500", sticky_hmm(4, 4), 500),
        ("HMM, diag, D=4, one sequence", sticky_hmm(4, 4), N_ROWS),
        ("HMM, Poisson, D=1, sequences of 500", counts, 500),
        ("mixture, full, D=4", overlapping_mixture(4, 4), N_ROWS),
    ]
    for name, plain, length in cases:
        size = {"cell": N_ROWS // length, "time": length}
        models = [_with_slopes(plain, w) for w in ("emission", "classes")]
        given = xr.Dataset(
            {n: (list(size), np.random.default_rng(i).normal(size=[*size.values()])) for i, n in enumerate(NAMES)}
        )
        pairs = [(plain, bm.sample(plain, size).compute())]
        pairs += [(model, bm.sample(model, size, covariates=given).compute()) for model in models]
        calls = [lambda pair=pair: bm.refine(*pair, max_iter=STEPS, tol=0) for pair in pairs]
        # The pass that measures the covariates is charged to the steps.
        base, *others = (
            t / len(call().history["iteration"]) for t, call in zip(best_times(*calls), calls, strict=True)
        )
        yield [name, f"{base * 1000:.0f} ms", *(f"{seconds / base:.2f}" for seconds in others)]


def _memory_rows(folder: Path) -> Iterator[list[str]]:
    truth = _with_slopes(sticky_hmm(2, 1), "emission")
    keywords = f"covariates={NAMES}, lags=1, transition_covariates='a', max_iter=3"
    for name, cells, chunk in ("one sequence", 1, 2_000_000), ("a grid, with covariates in time alone", 5000, 400):
        peaks = []
        for n_rows in (10**7, 10**8):
            size, path = {"cell": cells, "time": n_rows // cells}, folder / "steps.zarr"
            draw = da.random.default_rng(0).standard_normal
            given = xr.Dataset({n: ("time", draw(size["time"], chunks=chunk)) for n in NAMES})
            data = bm.sample(truth, size, chunks={"time": chunk, "cell": cells}, covariates=given)
            with threads(2):
                data.drop_vars("true_label").reset_coords().astype(np.float32).to_zarr(path, mode="w")
            fit = f"model = bm.fit_hmm(data := xr.open_zarr('{path}'), 2, {keywords}).model"
            score = f"bm.write(bm.score(model, data), '{folder / 'scores.zarr'}', overwrite=True)"
            peaks.append(f"{peak_mebibytes(f'{fit}; {score}'):.0f}")
        yield [name, *peaks]


def run(folder: Path) -> None:
    with threads(1):
        header = ["Start", "bigmix", "statsmodels", "Speed-up", "Nats above"]
        print_table("A whole fit of a switching regression of 100,000 steps, on one core", header, _fit_rows())
        header = ["Model, K=4", "A plain pass", "With 4 in the emission", "With 4 in the transitions or weights"]
        print_table(f"EM on {N_ROWS:,} rows, on one core", header, _pass_rows())
    print_table("The peak of a fit and its scores, in MiB", ["Data", "10M steps", "100M steps"], _memory_rows(folder))
