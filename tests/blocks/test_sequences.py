"""Every layout and every way across block edges, against the sum over all paths."""

import dask
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bigmix as bm
from tests.builders import (
    blocks_of,
    counted,
    draw,
    parameters,
    random_chunks,
    random_gaussian,
    random_hmm,
    sticky_hmm,
    with_zeros,
)
from tests.oracles import enumerated

EVERYTHING = [
    "log_density",
    "responsibility",
    "label",
    "sequence_log_likelihood",
    "filtered",
    "path_log_probability",
    "entropy",
]


def random_case(seed, n_sequences):
    rng = np.random.default_rng(seed)
    k = int(rng.choice([1, 2, 3, 3, 5, 10]))
    n_steps = {1: 5, 2: 7, 3: 6, 5: 4, 10: 3}[k]
    if seed % 3:
        emission = random_gaussian(rng, k, 1, spread=rng.choice([1.0, 30.0]))
        x = emission.means[rng.integers(k, size=(n_sequences, n_steps))] + rng.normal(size=(n_sequences, n_steps, 1))
    else:
        emission = bm.Categorical(with_zeros(rng, (k, 3), 0.3))
        x = rng.integers(3, size=(n_sequences, n_steps, 1)).astype(float)
    x[rng.random(x.shape) < rng.choice([0, 0.4])] = np.nan
    return rng, random_hmm(rng, emission, rng.choice([0, 0.4])), x


def check(found, expected):
    for name, values in found.items():
        if name != "label":
            assert_allclose(values, expected[name], rtol=1e-10, atol=1e-11, err_msg=name)
        elif not expected["is_tied"]:
            assert_array_equal(values, expected[name])


def check_fit(model, data, expected, method, **layout):
    total = np.nansum([each["sequence_log_likelihood"] for each in expected])
    assert bm.log_likelihood(model, data, method=method, **layout) == pytest.approx(total, rel=1e-11)
    if total == -np.inf:
        with pytest.raises(bm.BigmixError, match="zero likelihood"):
            bm.refine(model, data, max_iter=1, method=method, **layout)
    elif any((each["label"] >= 0).any() for each in expected):
        fitted = bm.refine(model, data, max_iter=1, tol=0, method=method, **layout).model
        moves = sum(each["moves"] for each in expected)
        is_left = moves.sum(axis=1) > 1e-6
        assert_allclose(fitted.transition[is_left], moves[is_left] / moves[is_left].sum(axis=1)[:, None], atol=1e-9)
        assert_allclose(
            fitted.initial, np.nanmean([each["responsibility"][0] for each in expected], axis=0), atol=1e-11
        )


@pytest.fixture(autouse=True)
def _no_threads():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bigmix.BigmixWarning")
@pytest.mark.parametrize("seed", range(48))
def test_arrays(seed):
    rng, model, x = random_case(seed, 18 if seed % 4 < 2 else 2)
    method, expected = ["scaled", "log"][seed % 2], [enumerated(model, each) for each in x]
    data = xr.DataArray(x[..., 0].T, dims=("time", "cell")).chunk(time=random_chunks(rng, x.shape[1]))
    with blocks_of(rng.choice([200, 600, 2000, 1e6])):
        for outputs in (EVERYTHING, ["log_responsibility"], ["filtered", "log_density"], ["path_log_probability"]):
            scores = bm.score(model, data, outputs=outputs, method=method).load()
            for cell, each in enumerate(expected):
                check(scores.isel(cell=cell), each)
        check_fit(model, data, expected, method)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bigmix.BigmixWarning")
@pytest.mark.parametrize("seed", range(30))
def test_long_tables(seed):
    rng, model, x = random_case(seed, 6)
    parts = {f"s{9 - i}": each[: rng.integers(1, len(each) + 1)] for i, each in enumerate(x)}
    method, expected = ["scaled", "log"][seed % 2], [enumerated(model, each) for each in parts.values()]
    ids = np.repeat(list(parts), [len(each) for each in parts.values()])
    table = xr.Dataset({"x": ("row", np.concatenate(list(parts.values()))[:, 0]), "id": ("row", ids)})
    table = table.chunk(row=random_chunks(rng, len(ids)))
    with blocks_of(rng.choice([1, 300, 600, 1e6])):
        for outputs in ([*EVERYTHING, "log_responsibility"], EVERYTHING, ["sequence_log_likelihood"]):
            scores = bm.score(model, table, outputs=outputs, sequence="id", method=method).load()
            for name, each in zip(parts, expected, strict=True):
                check(scores.sel(sequence=name).isel(row=ids == name), each)
        check_fit(model, table, expected, method, sequence="id")


@pytest.mark.slow
@pytest.mark.parametrize(("k", "zeros", "cells"), [(3, 0, 1), (3, 0, 20), (12, 0.6, 1), (37, 0, 2), (4, 0.5, 20)])
def test_long_sequences_do_not_depend_on_blocks_or_method(rng, k, zeros, cells):
    model = random_hmm(rng, random_gaussian(rng, k, 2), zeros)
    data = draw(model, {"time": 20_000 // cells, "cell": cells})
    data = data.where(xr.DataArray(rng.random(data.shape[:2]) > 0.1, dims=("time", "cell")))
    whole, fit = (
        bm.score(model, data, outputs=EVERYTHING, method="log").load(),
        bm.refine(model, data, max_iter=1, method="log"),
    )
    with blocks_of(300_000):
        cut = data.chunk(time=900 // cells * 7)
        parts = bm.score(model, cut, outputs=EVERYTHING).load()
        assert_allclose(parameters(bm.refine(model, cut, max_iter=1).model), parameters(fit.model), atol=1e-10)
    xr.testing.assert_allclose(parts.drop_vars("label"), whole.drop_vars("label"), rtol=1e-11, atol=1e-11)
    is_seen = whole.log_density.notnull()  # Paths through a gap can tie.
    assert_array_equal(parts.label.where(is_seen), whole.label.where(is_seen))


def test_tied_paths_join_into_a_best_path(rng):
    model = bm.HMM([0.5, 0.5], [[0.1, 0.9], [0.9, 0.1]], bm.Categorical([[0.5, 0.5], [0.5, 0.5]]))
    with blocks_of(300):
        assert (np.diff(bm.score(model, rng.integers(2, size=40)).label) != 0).all()


def test_an_id_that_comes_back_is_refused_by_name():
    table = xr.Dataset({"x": ("row", np.zeros(5)), "id": ("row", ["a", "a", "elk", "b", "elk"])}).chunk(row=2)
    with pytest.raises(bm.BigmixError, match="id=elk comes back in row 4"):
        bm.fit_hmm(table, 1, sequence="id")


def test_scoring_is_lazy_and_reads_each_chunk_at_most_twice(rng, tmp_path):
    model = sticky_hmm(random_gaussian(rng, 2, 1))
    data, reads = counted(draw(model, {"time": 400, "cell": 20}).chunk(time=50).to_dataset(), tmp_path / "in.zarr")
    with blocks_of(100_000):
        scores = bm.score(model, data)
        assert not reads
        bm.write(scores, tmp_path / "out.zarr")
    assert (len(reads), max(reads.values())) == (8, 2)
    xr.testing.assert_allclose(xr.open_zarr(tmp_path / "out.zarr"), bm.score(model, data))


@pytest.mark.slow
@pytest.mark.parametrize("cells", [1, 40])
def test_a_cluster_gives_the_bits_of_threads(rng, cluster, tmp_path, cells):
    model = sticky_hmm(random_gaussian(rng, 3, 2))
    draw(model, {"time": 8000 // cells, "cell": cells}).chunk(time=1000 // cells).to_dataset().to_zarr(tmp_path / "in")

    def run():
        data = xr.open_zarr(tmp_path / "in")
        return parameters(bm.fit_hmm(data, 3, max_iter=2).model), bm.score(model, data, outputs=EVERYTHING).load()

    with blocks_of(40_000):
        with dask.config.set(scheduler="threads"):
            fitted, scores = run()
        with cluster():
            other, other_scores = run()
    assert_array_equal(fitted, other)
    xr.testing.assert_identical(scores, other_scores)
