"""The public call `select`."""

from collections.abc import Iterable, Mapping
from itertools import islice, product
from typing import Unpack, cast

from bigmix import limits
from bigmix.api.fit import warn_of
from bigmix.data.containers import Data
from bigmix.data.observations import LayoutKeywords
from bigmix.errors import BigmixError
from bigmix.fitting.contest import Contest
from bigmix.fitting.options import FitKeywords, Options
from bigmix.fitting.selection import CRITERIA, Selection
from bigmix.groups.trainer import trainer_for
from bigmix.keywords import shows_keywords
from bigmix.models.prior import reference_of
from bigmix.models.spec import Family, ModelSpec

_DEFAULT_HELD_OUT = 0.2


@shows_keywords(Options)
def select(
    data: Data,
    n_components: int | Iterable[int],
    *,
    kind: str = "mixture",
    family: Family = "gaussian",
    covariance_type: str | Iterable[str] | None = None,
    criterion: str = "bic",
    held_out: Data | float | None = None,
    **keywords: Unpack[FitKeywords],
) -> Selection:
    """Fit every size with every covariance type, sharing each read of the data, and compare them.

    Parameters
    ----------
    n_components : the sizes, such as range(1, 7)
    kind : "mixture" or "hmm"
    covariance_type : the types; by default all four, if the family has covariances
    criterion : "bic", "aic", or "held_out" for the log-likelihood of data left out of the fits
    held_out : that data, or the share of observations (for an HMM, of sequences) to leave out; by default 0.2

    The other keywords are those of `fit_mixture` and `fit_hmm`.
    """
    if criterion not in CRITERIA:
        raise BigmixError(f"criterion must be bic, aic or held_out, not {criterion!r}.")
    spec = ModelSpec(kind, family)
    sizes = _sizes(n_components)
    types = _covariance_types(covariance_type, spec)
    if not sizes or not types:
        raise BigmixError("select needs at least one size and one covariance type.")
    if held_out is None and criterion == "held_out":
        held_out = _DEFAULT_HELD_OUT
    if reference_of(keywords.get("prior")) is not None:
        raise BigmixError("select cannot be used with a prior that has a model, which fixes the classes.")

    trainer = trainer_for(spec, data, list(product(sizes, types)), keywords)
    selection = trainer.select(Contest(sizes, types, criterion, held_out, _layout_without_weights(keywords)))
    warn_of(selection.best)
    return selection


def _sizes(n_components: int | Iterable[int]) -> list[int]:
    if not isinstance(n_components, Iterable):
        return [n_components]
    # An endless iterable is read only until it has passed the limit.
    sizes = list(islice(n_components, limits.COMPONENTS.most + 1))
    limits.COMPONENTS.require(len(sizes))
    return list(dict.fromkeys(sizes))


def _covariance_types(covariance_type: str | Iterable[str] | None, spec: ModelSpec) -> list[str]:
    if covariance_type is None:
        defaults = [name for family in spec.named_families for name in family.traits.covariance_types]
        return list(dict.fromkeys(defaults)) or ["full"]
    if isinstance(covariance_type, str):
        return [covariance_type]
    return list(dict.fromkeys(covariance_type))


def _layout_without_weights(keywords: Mapping[str, object]) -> LayoutKeywords:
    """Give the fit's layout for held-out data. The weights are left out, since they belong to the fit's rows."""
    names = [name for name in LayoutKeywords.__annotations__ if name != "sample_weight"]
    return cast(LayoutKeywords, {name: keywords.get(name) for name in names})
