"""Starting models: seeded k-means++ restarts, compared by EM on a sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bigmix.emissions.contract import Emission, Form, Rules, Statistics, Vocabulary
from bigmix.errors import BigmixError, DegenerateFitError
from bigmix.fitting.em import Ascent, Settings, passes
from bigmix.kernels.memory import Floats, Integers
from bigmix.models import Mixture, Model, responsibilities
from bigmix.models.rows import Rows

_N_RESTARTS = 8


@dataclass(frozen=True)
class Sample:
    """Observed rows (rows, features) that stand for the whole data."""

    values: Floats
    vocabularies: Sequence[Vocabulary]


def _seed_labels(points: Floats, n_clusters: int, rng: np.random.Generator) -> Integers:
    """Each point's nearest of `n_clusters` k-means++ seeds."""
    nearest = np.full(len(points), np.inf)
    labels = np.zeros(len(points), np.int64)
    for cluster in range(n_clusters):
        chances = nearest / nearest.sum() if cluster else None
        distances = ((points - points[rng.choice(len(points), p=chances)]) ** 2).sum(axis=1)
        labels[distances < nearest] = cluster
        nearest = np.minimum(nearest, distances)
    return labels


def _emission_of(neutral: Emission, rows: Rows, labels: Integers) -> Emission:
    """The M-step from hard labels, softened so that no component starts collapsed."""
    statistics = neutral.empty_statistics()
    classes = np.arange(neutral.n_components)[:, None]
    for tile in rows.tiles(neutral):
        weights = rows.weights_of(tile).repeat(len(classes), axis=0)
        weights[:, : len(tile.rows)] *= (labels[tile.rows] == classes) + 0.1 / rows.n_rows
        neutral.accumulate(tile, weights, statistics)
    return neutral.updated(statistics, Rules())[0]


def best_mixture(sample: Sample, family: type[Emission], form: Form, settings: Settings, seed: int) -> Model:
    values = sample.values
    n_distinct = len(np.unique(values, axis=0))
    if not n_distinct:
        raise BigmixError("There are no observations to fit: the data is empty, or all of it is missing.")
    if n_distinct < form.n_components:
        raise BigmixError(
            f"There are more components ({form.n_components}) than distinct observations ({n_distinct}). Fit fewer."
        )
    rows = Rows([values])

    def evaluate(models: Sequence[Model], learn: bool) -> list[Statistics]:
        return [responsibilities.totals(model, rows, learn) for model in models]  # type: ignore[arg-type]

    rng = np.random.default_rng(seed)
    spread = values.std(axis=0)
    points = (values - values.mean(axis=0)) / np.where(spread > 0, spread, 1)
    neutral = family.neutral(values, sample.vocabularies, form)
    finished, failures = [], []
    for _ in range(_N_RESTARTS if form.n_components > 1 else 1):
        labels = _seed_labels(points, form.n_components, rng)
        start = Mixture(np.bincount(labels) / len(labels), _emission_of(neutral, rows, labels))
        ascent = Ascent(start, replace(settings, max_iter=100, tol=1e-5))
        try:
            list(passes([ascent], evaluate))
            finished.append(ascent)
        except DegenerateFitError as error:
            failures.append(error)
    if not finished:
        raise failures[0]
    best = max(finished, key=lambda ascent: (not ascent.has_collapsed, ascent.history[-1]))
    return best.model.take(np.argsort(-best.model.weights, kind="stable"))  # type: ignore[attr-defined]
