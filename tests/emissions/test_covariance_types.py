"""Covariance types of other packages, in the places that tests/extending leaves out."""

import os
import subprocess
import sys
from typing import ClassVar

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import bigmix as bm
from bigmix.emissions import MATRICES, CovarianceType, PooledCovarianceType, StructuredGaussian, parameter
from tests.builders import REPOSITORY, draw, python_blocks, uniform_mixture
from tests.extending.test_covariance_type import TRUTH

(DOCUMENTED,) = [block for block in python_blocks("extending.md") if "(CovarianceType)" in block]
JOB = """
input: in.nc
model: job.nc
fit: {kind: mixture, n_components: 2, covariance_type: equal_volumes}
"""


class EqualDeterminants(CovarianceType):
    name = "my_EVV"
    layout = MATRICES
    dimensions = ("component", "feature", "other_feature")

    def estimate(self, covariances, counts, previous):
        volumes = np.linalg.det(covariances) ** (1 / covariances.shape[1])
        return covariances / volumes[:, None, None] * np.average(volumes, weights=counts)

    def n_free(self, n_components, n_features):
        return 1 + n_components * (n_features * (n_features + 1) // 2 - 1)


class KnownWidth(StructuredGaussian):
    """Its parameters, sums and density are not a Gaussian's, and it has a keyword of its own."""

    family = "known_width"
    covariance_type = "known"
    argument_names = ("means", "width")
    dimensions: ClassVar = {"means": ("component", "feature")}
    fit_options: ClassVar = {"width": 1.0}

    def __init__(self, means, width):
        self.means = parameter("means", means, {"components": None, "features": None})
        self.width = width

    @property
    def expected_values(self):
        return self.means

    @classmethod
    def neutral(cls, values, vocabularies, form):
        return cls(np.tile(values.mean(axis=0), (form.n_components, 1)), form.options["width"])

    def log_density(self, tile, out):
        out[:] = stats.norm.logpdf(tile.values, self.means[..., None], self.width).sum(axis=1)

    def empty_statistics(self):
        return {"counts": np.zeros((self.n_components, 1)), "sums": np.zeros(self.means.shape)}

    def accumulate(self, tile, weights, statistics):
        statistics["counts"] += weights.sum(axis=1, keepdims=True)
        statistics["sums"] += weights @ tile.values.T

    def updated(self, statistics, rules):
        return self.replace(means=statistics["sums"] / statistics["counts"]), []

    def draw(self, labels, rng):
        return rng.normal(self.means[labels], self.width)


@pytest.fixture
def x():
    return draw(uniform_mixture(TRUTH), {"row": 500}).values


def test_a_type_with_the_shape_of_full_does_not_pass_for_it(x):
    model = bm.fit_mixture(x, 2, covariance_type="my_EVV").model
    first, second = np.linalg.det(model.emission.covariances)
    assert first == pytest.approx(second, rel=1e-10)
    assert model.n_parameters == 1 + 4 + 5
    with pytest.raises(bm.BigmixError, match="scikit-learn has no covariance_type 'my_EVV'"):
        bm.to_sklearn(model)
    with pytest.raises(bm.BigmixError, match="standard_errors cannot be used with covariance_type='my_EVV'"):
        bm.standard_errors(model, x)
    assert (bm.standard_errors(model, x, fixed=["covariances"]).means > 0).all()


@pytest.mark.parametrize("family", ["gaussian", "student_t", "gaussian_mixture"])
@pytest.mark.parametrize("name", ["my_EII", "my_EEI", "my_EVI", "my_EVV"])
def test_em_never_falls_with_gaps(x, rng, family, name):
    x = np.where(rng.random(x.shape) < 0.1, np.nan, x)
    start = bm.fit_mixture(x, 2, family=family, covariance_type=name, n_init=1, tol=1e-2).model
    history = bm.refine(start, x, max_iter=8, tol=0, prior=None).history.log_likelihood
    assert (history.diff("iteration") > -1e-8).all()


def test_one_variance_has_its_standard_error(rng):
    x = rng.normal(size=(1000, 3))
    model = bm.fit_mixture(x, 1, covariance_type="my_EII").model
    assert_allclose(
        bm.standard_errors(model, x).covariances, model.emission.covariances * (2 / x.size) ** 0.5, rtol=1e-5
    )


def test_a_type_may_bring_its_own_parameters_and_keywords(x, tmp_path):
    best = bm.select(x, 2, covariance_type=["known", "my_EII"], width=50.0).best
    assert best.model.emission.covariance_type == "my_EII"

    bm.save(bm.fit_mixture(x, 2, covariance_type="known", width=1.5).model, tmp_path / "model.nc")
    emission = bm.load(tmp_path / "model.nc").emission
    assert (type(emission), emission.width) == (KnownWidth, 1.5)
    assert_allclose(emission.means, TRUTH.means, atol=0.3)
    with pytest.raises(bm.BigmixError, match="'known' has parameters of its own"):
        bm.fit_mixture(x, 2, family="student_t", covariance_type="known")


def test_a_pooled_type_cannot_have_another_estimate():
    with pytest.raises(TypeError, match="derive it from CovarianceType"):
        type("Mixed", (PooledCovarianceType,), {"estimate": EqualDeterminants.estimate})


def test_the_manuals_example_prints_what_it_shows(capsys):
    blocks = python_blocks("extending.md")
    exec(DOCUMENTED + blocks[blocks.index(DOCUMENTED) + 1], {"__name__": __name__})
    assert f"```text\n{capsys.readouterr().out}```" in (REPOSITORY / "docs/extending.md").read_text()


@pytest.mark.slow
def test_an_installed_type_works_in_flags_and_job_files(x, tmp_path):
    package = tmp_path / "site" / "volumes-1.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: volumes\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[bigmix.covariance_types]\nequal_volumes = volumes:EqualVolumes\n")
    (package.parent / "volumes.py").write_text(DOCUMENTED)
    xr.Dataset({"a": ("row", x[:, 0]), "b": ("row", x[:, 1])}).to_netcdf(tmp_path / "in.nc")
    (tmp_path / "job.yaml").write_text(JOB)

    def run(line, **settings):
        command = [sys.executable, "-m", "bigmix", *line.split()]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True)

    path = os.pathsep.join([str(package.parent), *sys.path])
    for line in ("fit mixture in.nc -k 2 --covariance-type equal_volumes -o m.nc", "run job.yaml"):
        done = run(line, PYTHONPATH=path)
        assert done.returncode == 0, done.stderr
    assert "equal_volumes covariance" in run("info job.nc", PYTHONPATH=path).stdout
    assert "not 'equal_volumes'" in run("info m.nc").stderr
