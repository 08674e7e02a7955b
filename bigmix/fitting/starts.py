"""Starting models: seeded k-means++ restarts, compared by EM on a sample."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from bigmix.emissions.contract import Emission, Form, Rules
from bigmix.errors import BigmixError, DegenerateFitError
from bigmix.fitting.em import Ascent, Settings, passes
from bigmix.fitting.sample import Sample
from bigmix.kernels.memory import Floats, Integers
from bigmix.models import HMM, Mixture, Model
from bigmix.models.rows import Rows

_N_RESTARTS = 8


def _seed_labels(points: Floats, n_clusters: int, rng: np.random.Generator) -> Integers:
    """Each point's nearest of `n_clusters` k-means++ seeds."""
    nearest = np.full(len(points), np.inf)
    labels = np.zeros(len(points), np.int64)
    for cluster in range(n_clusters):
        chances = nearest / nearest.sum() if cluster and nearest.any() else None
        distances = ((points - points[rng.choice(len(points), p=chances)]) ** 2).sum(axis=1)
        labels[distances < nearest] = cluster
        nearest = np.minimum(nearest, distances)
    return labels


def _emission_of(neutral: Emission, rows: Rows, labels: Integers) -> Emission:
    """The M-step from hard labels, softened so that no component starts collapsed."""
    statistics = neutral.empty_statistics()
    classes = np.arange(neutral.n_components)[:, None]
    for tile in rows.tiles():
        weights = rows.weights_of(tile).repeat(len(classes), axis=0)
        weights[:, : len(tile.rows)] *= (labels[tile.rows] == classes) + 0.1 / rows.n_rows
        neutral.accumulate(tile, weights, statistics)
    return neutral.updated(statistics, Rules())[0]


def best_start(sample: Sample, family: type[Emission], form: Form, settings: Settings, seed: int) -> Model:
    is_observed = ~np.isnan(sample.values).all(axis=1)
    values, k = sample.values[is_observed], form.n_components
    n_distinct = len(np.unique(values, axis=0))
    if not n_distinct:
        raise BigmixError("There are no observations to fit: the data is empty, or all of it is missing.")
    if n_distinct < k and sample.edges is None:
        raise BigmixError(f"There are more components ({k}) than distinct observations ({n_distinct}). Fit fewer.")
    rng, rows = np.random.default_rng(seed), Rows([values])
    spread = values.std(axis=0)
    points = (values - values.mean(axis=0)) / np.where(spread > 0, spread, 1)
    neutral = family.neutral(values, sample.vocabularies, form)
    finished, failures = [], []
    for restart in range(_N_RESTARTS if k > 1 else 1):
        window = 1 if sample.edges is None else min(8 ** (restart % 4), len(points) // 10 + 1)
        labels = _seed_labels(uniform_filter1d(points, window, axis=0), k, rng)
        emission, shares = _emission_of(neutral, rows, labels), np.bincount(labels, minlength=k) + 1.0
        start: Model = Mixture(shares / shares.sum(), emission)
        if sample.edges is not None:
            moves = np.bincount(labels[:-1] * k + labels[1:], minlength=k * k).reshape(k, k) + 1.0
            start = HMM(shares / shares.sum(), moves / moves.sum(axis=1, keepdims=True), emission)
        ascent = Ascent(start, replace(settings, max_iter=100, tol=1e-6))
        try:
            list(passes([ascent], sample.evaluate))
            finished.append(ascent)
        except DegenerateFitError as error:
            failures.append(error)
    if not finished:
        raise failures[0]
    best = max(finished, key=lambda ascent: (not ascent.has_collapsed, ascent.history[-1])).model
    best = best.take(np.lexsort(best.emission.expected_values.T[::-1].astype(np.float32)))
    return best if sample.is_whole else best.replace(emission=best.emission.softened())
