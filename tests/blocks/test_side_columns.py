"""A side column reaches every tile, beside the observations that it belongs to."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bigmix as bm
from bigmix.blocks.executor import executor_for
from bigmix.blocks.reservoir import draw_reservoir
from bigmix.data.observe import observe
from bigmix.emissions import SideColumn
from bigmix.posterior.outputs import Request
from tests.builders import blocks_of, draw, normals, sticky_hmm, uniform_mixture

OFFSET = SideColumn("offset")


class Shifted(bm.Gaussian):
    def log_density(self, tile, out):
        super().log_density(tile.with_values(tile.values - tile.extras[OFFSET]), out)

    def accumulate(self, tile, weights, statistics):
        super().accumulate(tile.with_values(tile.values - tile.extras[OFFSET]), weights, statistics)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "steps"), [(uniform_mixture, 300), (sticky_hmm, 300), (sticky_hmm, 5)])
def test_a_family_sees_its_side_column(rng, kind, steps):
    plain, offsets = kind(normals(0, 4)), rng.integers(-50, 50, size=(20, 900, 1))
    model = kind(bm.Product({"value": Shifted(plain.emission.means, plain.emission.covariances, "spherical")}))
    x = draw(plain, {"cell": 20, "time": 900}).values
    x[rng.random(x.shape) < 0.1] = np.nan
    outputs, expected = ["label", "log_density"], bm.score(plain, x)
    with blocks_of(steps * 20 * 40):
        source = observe(da.from_array(x + offsets, (20, steps, 1)), {}, plain).source
        executor = executor_for(source.with_extra(OFFSET, da.from_array(offsets, (20, steps, 1))), model, 2, "scaled")
        for name, values in executor.scores(model, Request.named(*outputs)).items():
            assert_allclose(values, expected[name], rtol=1e-10)
        sample = draw_reservoir(executor.blocks, 10**5, 0, [False], model.kind == "hmm").sample(10**5)
        for each in (executor, sample.executor):
            (totals,) = each.totals([model], True)
            assert totals["log_likelihood"] == pytest.approx(float(expected.log_density.sum()), rel=1e-12)
