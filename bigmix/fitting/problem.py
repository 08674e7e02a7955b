"""What a fitting call asks for, checked before any observation is read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self, cast

from numpy.typing import ArrayLike

from bigmix import limits
from bigmix.data.containers import Data
from bigmix.data.features.matching import match_features
from bigmix.data.observations import LayoutKeywords, Observations
from bigmix.data.observe import observe
from bigmix.data.side_columns.known_labels import label_columns
from bigmix.em.em import require_number
from bigmix.emissions.base import Form
from bigmix.emissions.base.side_columns import SideColumn
from bigmix.emissions.covariance import covariance_fit_options
from bigmix.emissions.noise import has_noise, require_box
from bigmix.errors import BigmixError, listing
from bigmix.fitting.covariates import covariates_asked_for, require_same_covariates
from bigmix.fitting.options import Options
from bigmix.fitting.reduction import NO_REDUCTION, Reduction
from bigmix.fitting.reference import require_same_form, start_from
from bigmix.keywords import require_known
from bigmix.models import HMM, Model
from bigmix.models.prior import prior_of, reference_of
from bigmix.models.spec import ModelSpec
from bigmix.parameters import names_of
from bigmix.schema import Schema

_LAYOUT_NAMES = tuple(LayoutKeywords.__annotations__)
_OPTION_NAMES = tuple(field.name for field in fields(Options))


@dataclass(frozen=True)
class FitProblem:
    """The data, the options, and the models to fit."""

    subject: Model | ModelSpec
    """A model to refine, or the description of those to fit afresh."""
    observations: Observations
    options: Options
    forms: Sequence[Form] = ()
    """The size and covariance type of each model to fit afresh."""
    sample_weight: ArrayLike | None = None
    """The keyword as it was given. The `observations` hold the weights that it stands for."""
    are_variables_chosen: bool = True
    """Whether the call or its model names the features. If not, they are whatever the data holds."""

    @classmethod
    def of(
        cls,
        subject: Model | ModelSpec,
        data: Data,
        sizes_and_types: Sequence[tuple[int, str]],
        keywords: Mapping[str, Any],
        side_columns: Sequence[SideColumn] = (),
    ) -> Self:
        """Check a call's arguments. Each keyword belongs to the layout, to the `Options`, or to a family.

        `side_columns` are those that the caller needs, beside the model's own.
        """
        family_defaults = subject.fit_options if isinstance(subject, ModelSpec) else {}
        for _, covariance_type in sizes_and_types:
            family_defaults = {**family_defaults, **covariance_fit_options(covariance_type)}
        require_known(keywords, [*_LAYOUT_NAMES, *_OPTION_NAMES, *family_defaults])
        layout = cast(LayoutKeywords, _among(keywords, _LAYOUT_NAMES))
        if isinstance(subject, Model) and "prior" not in keywords:
            keywords = {**keywords, "prior": prior_of(subject)}
        options = Options(**_among(keywords, _OPTION_NAMES))
        if options.outliers is None:
            options = replace(options, outliers=_default_outliers(subject))
        family_options = family_defaults | _among(keywords, family_defaults)

        for size, _ in sizes_and_types:
            require_number("n_states" if subject.kind == "hmm" else "n_components", size, 1, whole=True)
            limits.COMPONENTS.require(size)
        forms = [Form(int(size), name, options.n_mix, family_options) for size, name in sizes_and_types]

        reference = reference_of(options.prior)
        if reference is not None:
            if isinstance(subject, ModelSpec):
                subject = start_from(reference, subject, forms[0], options)
                forms = []
            require_same_form(subject, reference)
        subject = _with_options(subject, options)
        columns = [*label_columns(options.labels), *side_columns]
        observations = observe(data, layout, subject, side_columns=columns, is_fit=True)
        observations.require_classes(_largest_size(subject, forms))
        are_chosen = isinstance(subject, Model) or subject.variables is not None or layout.get("variables") is not None
        return cls(subject, observations, options, forms, layout.get("sample_weight"), are_chosen)

    def __post_init__(self) -> None:
        if isinstance(self.subject, Model):
            return
        self.reduction  # noqa: B018  Making it checks its options.
        if self.options.fixed_names and not self.options.fixed_values:
            raise BigmixError("A fresh fit has no values to hold. Give fixed as {name: values}, or use refine.")
        if self.options.align_to is not None:
            match_features(self.options.align_to.features, self.observations.features)

    @property
    def kind(self) -> str:
        return self.subject.kind

    @property
    def largest_size(self) -> int:
        """The most classes that any of the models has."""
        return _largest_size(self.subject, self.forms)

    @property
    def possible_counters(self) -> dict[int, str]:
        """The named columns that are features only by default, by their positions. One class takes any feature."""
        if self.are_variables_chosen or self.largest_size == 1:
            return {}
        features = enumerate(self.observations.features)
        return {i: feature.variable for i, feature in features if feature.variable and feature.index is None}

    def schema_for(self, n_classes: int) -> Schema:
        """Give all that a fitted model of this size remembers."""
        schema = self.observations.schema.for_size(n_classes)
        return replace(schema, prior=self.options.prior_record, sets_outliers_aside=self.options.sets_outliers_aside)

    @cached_property
    def reduction(self) -> Reduction:
        """Which variables a fresh fit is to standardise, and which to replace by principal components."""
        if isinstance(self.subject, Model):
            return NO_REDUCTION
        features = self.observations.features
        is_real = [family.traits.is_continuous for family in self.subject.families(features)]
        return Reduction.of(features, is_real, self.options.reduction)


def _among(keywords: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: keywords[name] for name in names if name in keywords}


def _default_outliers(subject: Model | ModelSpec) -> str:
    """A fresh fit sets wild rows aside. A model goes on as it was fitted, so a hand-built one has plain EM."""
    if isinstance(subject, ModelSpec) or (subject.schema is not None and subject.schema.sets_outliers_aside):
        return "set_aside"
    return "keep"


def _largest_size(subject: Model | ModelSpec, forms: Sequence[Form]) -> int:
    if isinstance(subject, Model):
        return subject.n_components
    return max(form.n_components for form in forms)


def _require_room_for_noise(subject: Model | ModelSpec) -> None:
    if subject.kind != "mixture":
        raise BigmixError('noise cannot be used with an HMM. For stray values, try family="student_t".')
    if isinstance(subject, ModelSpec):
        require_box(subject.named_families)
    elif not has_noise(subject.emission):
        raise BigmixError("noise cannot be used with a model to start from that has none. Fit that model with noise.")


def _with_options(subject: Model | ModelSpec, options: Options) -> Model | ModelSpec:
    """Apply the options that belong to the model itself."""
    if options.initial is not None and subject.kind != "hmm":
        raise BigmixError("initial is the start of an HMM, and a mixture has none.")
    if options.noise:
        _require_room_for_noise(subject)
    if isinstance(subject, ModelSpec):
        return replace(
            subject,
            feature_limit=options.reduction.feature_limit,
            covariate_spec=covariates_asked_for(options, subject.kind),
        )

    require_same_covariates(subject, options)
    return with_initial(subject, options)


def with_initial(model: Model, options: Options) -> Model:
    """Give an HMM the kind of start that the option `initial` asks for."""
    if options.initial is None or not isinstance(model, HMM):
        return model
    if options.initial == "free":
        return model.replace(initial=model.initial)  # Probabilities in the place of a tie's name undo the tie.
    return model.replace(initial=options.initial)


def require_parameters(model: Model, options: Options) -> None:
    """Refuse a name in `fixed` that is no parameter of the model."""
    known = {name for path in model.parameter_counts for name in names_of(path)}
    unknown = sorted(options.fixed_names - known)
    if unknown:
        raise BigmixError(
            f"fixed names {listing(unknown)}, but the parameters are {listing(list(model.parameter_counts))}."
        )
