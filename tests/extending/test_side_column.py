"""A family with a side column that is defined here, with no change to the package."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import bigmix as bm
from bigmix.emissions import Emission, SideColumn, parameter
from tests.builders import blocks_of, sticky_hmm, uniform_mixture

EXPOSURE = SideColumn("exposure", default=1.0)
RATES = np.array([[0.5], [4.0]])


class Incidence(Emission):
    family = "incidence"
    argument_names = ("rates",)
    dimensions = {"rates": ("component", "feature")}  # noqa: RUF012
    side_columns = (EXPOSURE,)

    def __init__(self, rates):
        self.rates = parameter("rates", rates, {"components": None, "features": None}, positive=True)

    @property
    def expected_values(self):
        return self.rates

    @classmethod
    def neutral(cls, values, vocabularies, form):
        return cls(np.ones((form.n_components, values.shape[1])))

    def log_density(self, tile, out):
        means = self.rates[..., None] * tile.extras[EXPOSURE]
        out[:] = np.nansum(stats.poisson.logpmf(tile.values, means), axis=1)

    def empty_statistics(self):
        return {"counts": np.zeros(self.rates.shape), "exposures": np.zeros(self.rates.shape)}

    def accumulate(self, tile, weights, statistics):
        statistics["counts"] += weights @ np.nan_to_num(tile.values).T
        statistics["exposures"] += weights @ (tile.extras[EXPOSURE] * ~np.isnan(tile.values)).T

    def updated(self, statistics, rules):
        counts = statistics["counts"]
        return Incidence(np.divide(counts, statistics["exposures"], out=self.rates.copy(), where=counts > 1e-250)), []

    def draw(self, labels, rng):
        return rng.poisson(self.rates[labels])

    def estimates(self, tile, weights):
        return self.rates.T @ weights * tile.extras[EXPOSURE]

    def conditioned_on(self, extras, rows):
        return Exposed(self.rates, extras[EXPOSURE].T)


class Exposed:
    def __init__(self, rates, exposures):
        self.rates = rates
        self.exposures = exposures

    def draw(self, labels, rng):
        return rng.poisson(self.rates[labels] * self.exposures)

    def distribution(self, values):
        counts = stats.poisson(self.rates[..., None] * self.exposures.T)
        below = counts.cdf(values) - counts.pmf(values) / 2
        return below, 1 - below


@pytest.fixture(params=[uniform_mixture, sticky_hmm])
def truth(request):
    return request.param(Incidence(RATES))


@pytest.fixture
def data(truth, rng):
    """Counts, of which some lack their exposure."""
    exposure = xr.DataArray(rng.uniform(1, 9, (2, 400)), dims=("site", "time"), name="exposure")
    drawn = bm.sample(truth, exposure.sizes, covariates=exposure).value.values[..., 0]
    counts = {"count": (exposure.dims, drawn), "exposure": exposure.where(rng.random(exposure.shape) > 0.05)}
    return xr.Dataset(counts, {"site": ["a", "b"], "time": np.arange(400)})


def fresh_fit(truth, data, **options):
    return (bm.fit_hmm if isinstance(truth, bm.HMM) else bm.fit_mixture)(data, 2, family="incidence", **options)


def log_densities(model, data):
    """By SciPy, and for an HMM by the forward recursion. They are NaN where the exposure is."""
    means = data.exposure.values[..., None] * model.emission.rates[:, 0]
    by_class = stats.poisson.logpmf(data["count"].values[..., None], means)
    if isinstance(model, bm.Mixture):
        return logsumexp(by_class + np.log(model.weights), axis=-1)
    predicted = model.initial
    steps = []
    for step in np.moveaxis(np.nan_to_num(by_class), -2, 0):
        joint = predicted * np.exp(step)
        steps.append(np.log(joint.sum(axis=-1)))
        predicted = joint / joint.sum(axis=-1, keepdims=True) @ model.transition
    return np.where(data.exposure.isnull(), np.nan, np.stack(steps, axis=-1))


@pytest.mark.slow
def test_a_fresh_fit_across_chunks_is_saved_and_scores(truth, data, tmp_path):
    with blocks_of(8000):
        fit = fresh_fit(truth, data.chunk(time=150), checkpoint=tmp_path / "checkpoint")
        bm.save(fit, tmp_path / "model.nc")
        scores = bm.score(bm.load(tmp_path / "model.nc"), data.chunk(time=150)).log_density
        assert len(scores.chunksizes["time"]) > 1
        assert_allclose(scores, log_densities(fit.model, data))
    assert_allclose(fit.model.emission.rates, RATES, rtol=0.1)
    assert fit.log_likelihood == pytest.approx(np.nansum(log_densities(fit.model, data)))
    assert fit.n_observations == data.exposure.count()


def test_a_step_of_refine_divides_the_counts_by_the_exposures(truth, data):
    weights = bm.score(truth, data).responsibility.where(data.exposure.notnull())
    counts, exposures = ((weights * data[name]).sum(["site", "time"]) for name in ("count", "exposure"))
    table = data.to_dataframe().reset_index().sample(frac=1, random_state=0)
    layout = {"sequence": "site"} if isinstance(truth, bm.HMM) else {}
    fit = bm.refine(truth, table, variables="count", max_iter=1, **layout)
    assert_allclose(fit.model.emission.rates[:, 0], counts / exposures)


@pytest.mark.slow
def test_it_works_with_by(truth, data, tmp_path):
    bm.save(fresh_fit(truth, data, by="site"), tmp_path / "models.nc")
    models = bm.load(tmp_path / "models.nc")
    scores = bm.score(models, data).log_density
    for site in "ab":
        assert_allclose(models.sel(site=site).emission.rates, RATES, rtol=0.2)
        assert_allclose(scores.sel(site=site), log_densities(models.sel(site=site), data.sel(site=site)))


@pytest.mark.slow
def test_an_append_goes_on_and_notices_a_changed_exposure(truth, data, tmp_path):
    for steps in (slice(150), slice(400)):
        bm.append(truth, data.isel(time=steps), tmp_path / "scores.zarr", outputs="log_density")
    assert_allclose(xr.open_zarr(tmp_path / "scores.zarr").log_density, log_densities(truth, data))
    with pytest.raises(bm.BigmixError):
        bm.append(truth, data.assign(exposure=2 * data.exposure), tmp_path / "scores.zarr", outputs="log_density")


def test_a_forecast_takes_the_exposures_or_their_default():
    model = sticky_hmm(Incidence(RATES))
    past = xr.Dataset({"count": ("time", [1, 9, 8]), "exposure": ("time", [2.0, 2.0, 2.0])})
    at_default = bm.forecast(model, past, 2)
    assert_allclose(at_default.expected_count, at_default.probability.values @ RATES[:, 0])
    exposed = bm.forecast(model, past, 2, covariates={"exposure": [3, 5]})
    assert_allclose(exposed.expected_count, at_default.expected_count * [3, 5])


def test_residuals_go_by_the_exposure(data):
    model = uniform_mixture(Incidence(RATES[:1]))
    counts = stats.poisson(RATES[0, 0] * data.exposure)
    below = counts.cdf(data["count"]) - counts.pmf(data["count"]) / 2
    residuals = bm.score(model, data, outputs="residual").residual.squeeze().values
    assert_allclose(stats.norm.cdf(residuals), below, atol=1e-9)


def test_what_it_cannot_give_is_refused(truth, data):
    with pytest.raises(bm.BigmixError, match="'exposure' is not in the data"):
        bm.score(truth, data.drop_vars("exposure"))
    with pytest.raises(bm.BigmixError, match="must define tail_probabilities"):
        bm.score(truth, data, outputs="p_value").compute()

    class Unconditioned(bm.Poisson):
        side_columns = (EXPOSURE,)

    with pytest.raises(bm.BigmixError, match="must define conditioned_on"):
        bm.sample(uniform_mixture(Unconditioned(RATES)), 10).compute()
