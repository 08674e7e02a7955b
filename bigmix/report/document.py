"""What a report says, and where it may be written."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigmix.data.observations import Observations
from bigmix.data.observe import observe
from bigmix.emissions.base.optional import title_of
from bigmix.errors import BigmixError
from bigmix.groups.array import ModelArray
from bigmix.models import Model
from bigmix.models.base import printout_of
from bigmix.models.printing import Printout
from bigmix.models.serialise import model_hash
from bigmix.plot.canvas import colours, matplotlib
from bigmix.report import figures, markup
from bigmix.report.markup import PageTable
from bigmix.report.matching import MatchedScores, matched, require_made_by, with_scored_layout
from bigmix.report.residuals import some_residuals
from bigmix.report.survey import ScoreSurvey, survey
from bigmix.storage.location import Location
from bigmix.storage.model_file import ModelFile
from bigmix.version import VERSION

_FACT_TITLES = {
    "log_likelihood": "log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
    "stop_reason": "stop reason",
    "n_passes": "passes over the data",
    "n_observations": "observations",
    "n_missing": "missing observations",
    "n_outliers": "outliers set aside",
    "n_impossible": "impossible observations",
    "n_labelled": "labelled observations",
    "n_unlabelled": "missing or impossible observations",
}
_SIGNATURE = re.compile(rb"<p>bigmix [^;<]+; model \w+</p>")
_STOP_WARNINGS = {
    "max_iter": "The fit stopped at max_iter before it converged. Raise max_iter, or refine the model.",
    "decreased": "A step lowered the likelihood, so the fit stopped at the model before that step.",
}


def _is_report(file: Location) -> bool:
    """Whether a file is a report, or empty. A report of any release begins alike, and is signed at its end."""
    if not file.is_file():
        return False
    if not file.size():
        return True
    start = markup.START.encode()
    return file.read(len(start)) == start and _SIGNATURE.search(file.read_end(512)) is not None


def require_writable(target: Location) -> None:
    """Check that matplotlib is there, and that a slip in the path would cost no data."""
    matplotlib("figure")
    target.require_no_file_above()
    if target.is_folder():
        raise BigmixError(f"{target} is a folder. Give the name of a file, such as report.html.")
    if target.exists() and not _is_report(target):
        raise BigmixError(
            f"{target} exists and is not a bigmix report, so it is never replaced. Choose another path, or delete it."
        )


def _frame_of(array: xr.DataArray) -> pd.DataFrame:
    """Lay an array out as a table, by its coordinates. A matrix's last dimension goes across, and all others down."""
    if array.ndim < 2:
        row_shape = array.shape
        frame = pd.DataFrame({"value": array.values.ravel()})
    else:
        row_shape = array.shape[:-1]
        across = array[array.dims[-1]]
        titles = [label if isinstance(label, str) else f"{across.name} {label}" for label in across.values.tolist()]
        frame = pd.DataFrame(array.values.reshape(-1, len(titles)), columns=titles)
    for axis, positions in enumerate(np.indices(row_shape)):
        dim = array.dims[axis]
        frame.insert(axis, dim, array[dim].values[positions.ravel()], allow_duplicates=True)
    return frame


def _class_table(model: Model, printout: Printout) -> PageTable:
    if not printout.is_wide:
        return PageTable(printout.classes.reset_index(), colours=colours(model.n_components), notes=printout.notes)
    by_column = printout.classes.T.add_prefix(f"{model.class_dim} ")
    return PageTable(by_column.reset_index(names=""), notes=printout.notes)


def _parameter_tables(model: Model, errors: xr.Dataset | None) -> Iterator[PageTable]:
    """Tabulate the classes and the slopes, and then, folded away, every parameter and the features."""
    printout = printout_of(model)
    yield _class_table(model, printout)
    for slopes in printout.slopes:
        yield PageTable(slopes)

    parameters = model.to_dataset().drop_vars("expected_value", errors="ignore")
    for name, array in parameters.items():
        yield PageTable(_frame_of(array), folded_under=f"{name}: {' by '.join(map(str, array.dims))}")
        if errors is not None:
            yield PageTable(_frame_of(errors[name]), folded_under=f"standard errors of {name}")

    features = [(i, str(feature), feature.units or "") for i, feature in enumerate(model.features)]
    yield PageTable(pd.DataFrame(features, columns=["feature", "name", "units"]), folded_under="features")


def _titled_facts(totals: dict[str, Any]) -> dict[str, object]:
    return {name: totals[key] for key, name in _FACT_TITLES.items() if totals.get(key) is not None}


def _warnings(fit: dict[str, Any], counts: dict[str, Any]) -> list[str]:
    texts = list(fit.get("warnings", []))
    if fit.get("stop_reason") in _STOP_WARNINGS:
        texts.append(_STOP_WARNINGS[fit["stop_reason"]])
    if counts.get("n_impossible"):
        texts.append(f"The model gives zero likelihood to {counts['n_impossible']:,} of the scored observations.")
    return texts


def _title(model: Model) -> str:
    noun = f"{model.class_dim}s" if model.n_components > 1 else model.class_dim
    return f"{type(model.representative).__name__} with {model.n_components} {noun}"


def _model_section(file: ModelFile, observations: Observations | None) -> markup.ModelSection:
    model = file.model.scorer
    representative = model.representative
    facts: dict[str, object] = {
        "emission": title_of(representative.emission),
        "features": len(representative.features),
        "free parameters": representative.n_parameters,
    }
    if isinstance(file.model, ModelArray):
        facts["groups"] = file.model.index.size
        facts["by"] = ", ".join(file.model.by)
        facts.update((file.fit or {}).get("stop_reasons", {}))
        pictures = figures.of_groups(file.model, file.arrays.get("stop_reason"))
        return markup.ModelSection(facts, list(pictures), tables=[])

    pictures = figures.of_model(model, observations)
    return markup.ModelSection(facts, list(pictures), list(_parameter_tables(model, file.standard_errors)))


def _scores_section(model: Model, scored: MatchedScores, findings: ScoreSurvey) -> markup.ScoresSection:
    least_likely = findings.least_likely
    return markup.ScoresSection(
        sizes=", ".join(f"{dim}: {size:,}" for dim, size in scored.scores.sizes.items()),
        facts=_titled_facts(findings.counts),
        pictures=list(figures.of_scores(model, scored.scores, scored.observations)),
        least_likely=None if least_likely is None else PageTable(least_likely),
        has_impossible_steps=model.kind == "hmm" and findings.counts.get("log_likelihood") == -math.inf,
    )


def write_report(
    file: ModelFile,
    scores: xr.Dataset | None,
    data: xr.Dataset | None,
    layout: dict[str, Any],
    target: Location,
    is_growing: bool = False,
) -> dict[str, Any]:
    """Replace the page in one step, and give its figures. If the scores are growing, the data may be a part."""
    require_writable(target)
    model = file.model.scorer
    fit = file.fit or {}

    scored = None
    if scores is not None:
        require_made_by(model, scores)
        layout = with_scored_layout(layout, scores)
        scored = MatchedScores(scores)

    observations = None
    if data is not None:
        unseen = "missing" if isinstance(file.model, ModelArray) else "error"
        observations = observe(data, layout, model, unseen=unseen)  # type: ignore[arg-type]
        if scores is not None:
            scored = matched(scores, data, observations, is_growing)

    counts = {}
    scores_section = None
    if scored is not None:
        findings = survey(scored.scores, scored.observations)
        counts = findings.counts
        scores_section = _scores_section(model, scored, findings)

    residuals = some_residuals(model, scored.scores if scored else None, observations)
    page = markup.Page(
        title=_title(model),
        warnings=_warnings(fit, counts),
        model=_model_section(file, observations),
        scores=scores_section,
        residual_pictures=list(figures.of_residuals(model, residuals)),
        fit_facts=_titled_facts(fit),
        fit_pictures=list(figures.of_history(file.history)),
        signature=f"bigmix {VERSION}; model {model_hash(model)}",
    )
    target.write(page.html().encode(errors="replace"))

    totals = fit if scores is None else counts
    return {
        **{key: totals.get(key) for key in ("log_likelihood", "n_observations", "n_missing", "n_impossible")},
        "plots": page.plot_names(),
        "warnings": page.warnings,
        "model_hash": model_hash(model),
        "output": str(target),
    }
