"""What a report says, and where it may be written."""

import math
import re
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigmix.data.observations import Observations
from bigmix.data.observe import observe
from bigmix.data.results.labelling import name_in
from bigmix.data.tabular.table import ROW
from bigmix.emissions.base.optional import title_of
from bigmix.errors import BigmixError
from bigmix.groups.array import ModelArray
from bigmix.models import Model
from bigmix.models.serialise import model_hash
from bigmix.models.slopes import slope_tables
from bigmix.plot.canvas import colours, matplotlib
from bigmix.plot.maps import axis_named
from bigmix.plot.thinning import layout_of
from bigmix.report import figures, markup
from bigmix.report.residuals import some_residuals
from bigmix.report.survey import survey
from bigmix.storage.location import Location
from bigmix.storage.model_file import ModelFile
from bigmix.version import VERSION

_FIGURES = {
    "log_likelihood": "log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
    "stop_reason": "stop reason",
    "n_passes": "passes over the data",
    "n_observations": "observations",
    "n_missing": "missing observations",
    "n_impossible": "impossible observations",
    "n_labelled": "labelled observations",
    "n_unlabelled": "missing or impossible observations",
}
_SIGNATURE = re.compile(rb"<p>bigmix [^;<]+; model \w+</p>")
_STOPS = {
    "max_iter": "The fit stopped at max_iter before it converged. Raise max_iter, or refine the model.",
    "decreased": "A step lowered the likelihood, so the fit stopped at the model before that step.",
}


def _is_report(file: Location) -> bool:
    """Or an empty file. A report of any release begins alike, and is signed at its end."""
    if not file.is_file():
        return False
    if not file.size():
        return True
    start = markup.START.encode()
    return file.read(len(start)) == start and _SIGNATURE.search(file.read_end(512)) is not None


def require_writable(target: Location) -> None:
    """Matplotlib is there, and a slip in the path costs no data."""
    matplotlib("figure")
    target.require_no_file_above()
    if target.is_folder():
        raise BigmixError(f"{target} is a folder. Give the name of a file, such as report.html.")
    if target.exists() and not _is_report(target):
        raise BigmixError(
            f"{target} exists and is not a bigmix report, so it is never replaced. Choose another path, or delete it."
        )


def _require_made_by(model: Model, scores: xr.Dataset) -> None:
    if "bigmix_model_hash" not in scores.attrs:
        raise BigmixError("The scores are not a result of bigmix score. Give the data as the input instead.")
    if scores.attrs["bigmix_model_hash"] != model_hash(model):
        raise BigmixError("The scores were made by another model. Give that model, or score again with this one.")


def _along_the_input(scores: xr.Dataset, data: xr.Dataset, observations: Observations) -> xr.Dataset:
    """A stored table has only rows, and the dimension of an input with one is at most a column of it."""
    if len(observations.dims) > 1 or ROW not in scores.dims or ROW in observations.dims:
        return scores
    (dim,) = observations.dims
    own = name_in(scores.variables, dim)
    if own not in scores.variables:
        return scores.rename_dims({ROW: own})
    scores = scores.assign_coords({own: (ROW, scores[own].values)}).swap_dims({ROW: own})
    labels = data.indexes.get(dim)
    # A table has the dates of another calendar as text.
    is_spelled = labels is not None and labels.dtype == object and list(map(str, labels)) == list(scores[own].values)
    return scores.assign_coords({own: data[dim].values}) if is_spelled else scores


def _differing(scores: xr.Dataset, data: xr.Dataset, observations: Observations) -> Hashable | None:
    """A dimension along which the scores are not those of the input."""
    for dim in observations.dims if set(scores.data_vars) - {"sequence_log_likelihood", "path_log_probability"} else ():
        own = name_in(scores.dims, dim)
        has_both = own in scores.indexes and dim in data.indexes
        if scores.sizes.get(own) != data.sizes[dim] or (has_both and not scores.indexes[own].equals(data.indexes[dim])):
            return dim
    return None


def _with_places(scores: xr.Dataset, data: xr.Dataset, observations: Observations) -> xr.Dataset:
    """With the input's longitudes and latitudes, which scoring keeps only if they are coordinates."""
    dims = {dim for dim in observations.dims if dim in scores.dims}
    lines = {name: a for name, a in data.items() if a.ndim == 1 and a.dims[0] in dims and name not in scores.variables}
    names = [axis_named(lines, axis) for axis in "XY"]
    return scores.assign_coords({name: lines[name].variable for name in names if name is not None})


def _frame_of(array: xr.DataArray) -> pd.DataFrame:
    """A matrix's last dimension goes across, and all others down."""
    if array.ndim < 2:
        down, frame = array.shape, pd.DataFrame({"value": array.values.ravel()})
    else:
        down, n = array.shape[:-1], array.shape[-1]
        frame = pd.DataFrame(array.values.reshape(-1, n), columns=[f"{array.dims[-1]} {i}" for i in range(n)])
    for i, positions in enumerate(np.indices(down)):
        frame.insert(i, array.dims[i], positions.ravel(), allow_duplicates=True)
    return frame


def _parameters(model: Model, errors: xr.Dataset | None) -> Iterator[str]:
    yield markup.table(model.table().reset_index(), colours(model.n_components))
    for slopes in slope_tables(model.latent, model.emission, model.features, model.class_dim):
        yield markup.table(slopes)
    for name, array in model.encode()[0].items():
        yield markup.folded(f"{name}: {' by '.join(map(str, array.dims))}", markup.table(_frame_of(array)))
        if errors is not None:
            yield markup.folded(f"standard errors of {name}", markup.table(_frame_of(errors[name])))
    features = pd.DataFrame([(i, str(f), f.units or "") for i, f in enumerate(model.features)])
    yield markup.folded("features", markup.table(features.set_axis(["feature", "name", "units"], axis=1)))


def _figures_of(values: dict[str, Any]) -> str:
    return markup.facts({text: values.get(key) for key, text in _FIGURES.items()})


def _warnings(fit: dict[str, Any], counts: dict[str, Any]) -> list[str]:
    texts = [*fit.get("warnings", []), *[_STOPS[key] for key in _STOPS if key == fit.get("stop_reason")]]
    if counts.get("n_impossible"):
        texts.append(f"The model gives zero likelihood to {counts['n_impossible']:,} of the scored observations.")
    return texts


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
    model, fit = file.model.scorer, file.fit or {}
    array = file.model if isinstance(file.model, ModelArray) else None
    if scores is not None:
        _require_made_by(model, scores)
        used = {key: layout_of(scores).get(key) for key in ("feature_dim", "time", "sequence")}
        layout = layout | {key: name for key, name in used.items() if layout.get(key) is None}
    observations = None if data is None else observe(data, layout, model, unseen="missing" if array else "error")  # type: ignore[arg-type]
    scored = None
    if scores is not None and data is not None and observations is not None:
        scores = scores if is_growing else _along_the_input(scores, data, observations)
        dim, is_table = _differing(scores, data, observations), len(observations.dims) == 1
        if dim is None and not (is_growing and is_table):  # Appended rows need not be in the input's order.
            scores, scored = _with_places(scores, data, observations), observations
        elif not is_growing and (is_table or ROW not in scores.dims):
            raise BigmixError(f"The input and the scores differ along {dim!r}. Give the input that was scored.")
    counts, least = ({}, None) if scores is None else survey(scores, scored)
    of_model = list(
        figures.of_groups(array, file.arrays.get("stop_reason")) if array else figures.of_model(model, observations)
    )
    of_fit = list(figures.of_history(file.history))
    of_scores = [] if scores is None else list(figures.of_scores(model, scores, scored))
    of_residuals = list(figures.of_residuals(model, some_residuals(model, scores, observations)))

    texts = _warnings(fit, counts)
    parts = [markup.heading("Warnings"), markup.warnings(texts)] if texts else []
    like = model.representative
    about = {"emission": title_of(like.emission), "features": len(like.features), "free parameters": like.n_parameters}
    about |= {"groups": array.index.size, "by": ", ".join(array.by), **fit.get("stop_reasons", {})} if array else {}
    parts += [markup.heading("Model"), markup.facts(about), markup.pictures(of_model)]
    parts += [] if array else [markup.heading("Parameters"), *_parameters(model, file.standard_errors)]
    if scores is not None:
        sizes = ", ".join(f"{dim}: {size:,}" for dim, size in scores.sizes.items())
        parts += [markup.heading("Scores"), markup.note(sizes), _figures_of(counts), markup.pictures(of_scores)]
        parts.append(markup.heading("Least likely observations"))
        if least is None:
            parts.append(markup.note("The scores hold no log_density to rank observations by."))
        else:
            parts.append(markup.table(least))
            if model.kind == "hmm" and counts["log_likelihood"] == -math.inf:
                parts.append(
                    markup.note("After a sequence's first impossible step, every later one is impossible too.")
                )
    if of_residuals:
        parts += [markup.heading("Residuals"), markup.pictures(of_residuals)]
    if fit:
        calm = [] if texts else [markup.note("The fit gave no warnings.")]
        parts += [markup.heading("Fit"), _figures_of(fit), *calm, markup.pictures(of_fit)]
    parts.append(markup.note(f"bigmix {VERSION}; model {model_hash(model)}"))
    title = f"{type(like).__name__} with {model.n_components} {model.class_dim}{'s' * (model.n_components > 1)}"
    target.write(markup.page(title, parts).encode(errors="replace"))
    totals = fit if scores is None else counts
    return {
        "log_likelihood": totals.get("log_likelihood"),
        **{key: totals.get(key) for key in ("n_observations", "n_missing", "n_impossible")},
        "plots": list(dict.fromkeys(picture.name for picture in (*of_model, *of_scores, *of_residuals, *of_fit))),
        "warnings": texts,
        "model_hash": model_hash(model),
        "output": str(target),
    }
