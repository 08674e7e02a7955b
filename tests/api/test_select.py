import numpy as np
import pandas as pd
import pytest

import bigmix as bm
from tests.builders import blocks_of, counted, draw, normals, random_mixture, sticky_hmm


@pytest.mark.slow
def test_bic_picks_the_published_model_of_old_faithful(real_data, summary):
    chosen = summary("select -k 1-6 -o best.nc", real_data / "faithful.csv")
    assert (chosen["n_components"], chosen["covariance_type"], len(chosen["candidates"])) == (3, "tied", 24)
    assert bm.load("best.nc").emission.covariance_type == "tied"


@pytest.mark.slow
def test_candidates_share_their_reads(rng, tmp_path):
    data, reads = counted(
        draw(random_mixture(rng, 3, 2, "diag", 4), 3000).chunk(observation=1000).to_dataset(), tmp_path / "in"
    )
    with blocks_of(10_000):
        selection = bm.select(data, range(1, 6), covariance_type=["diag", "full"])
    assert max(reads.values()) == selection["n_passes"].max()
    assert selection.best.model is selection["model"].sel(n_components=3, covariance_type="diag").item()


@pytest.mark.parametrize("kind", ["mixture", "hmm"])
def test_held_out_likelihood(kind):
    data, other = (draw(sticky_hmm(normals(0, 5)), {"cell": 20, "time": 30}, seed) for seed in (0, 1))
    options = {"kind": kind, "covariance_type": "diag", "criterion": "held_out"}
    by_share = bm.select(data.chunk(cell=7), [1, 2], **options)
    assert by_share.best.model.n_components == 2
    assert by_share.best.log_likelihood + by_share["held_out"].max() == pytest.approx(
        bm.log_likelihood(by_share.best.model, data)
    )
    given = bm.select(data, [1, 2], held_out=other, **options)
    assert given["held_out"].max() == pytest.approx(bm.log_likelihood(given.best.model, other))


@pytest.mark.parametrize("by", [None, "group"])
def test_a_collapsed_fit_has_no_criterion_and_is_not_chosen(by):
    rows = pd.DataFrame({"x": np.random.default_rng(0).normal(size=12), "group": "a"})
    selection = bm.select(rows, [1, 6], covariance_type="full", variables="x", prior=None, by=by)
    assert selection.table.collapsed.values.ravel().tolist() == [False, True]
    assert np.isnan(selection.table.bic.values.ravel()).tolist() == [False, True]
    assert np.ravel(selection.best.bic) == pytest.approx(selection.table.bic.min().item())
