"""A fit whose prior has a model, its *reference*. The two must have the same classes, features and families."""

import numpy as np

from bigmix.emissions.base import Emission, Form
from bigmix.emissions.covariance import covariance_type_named
from bigmix.emissions.covariance.priors import stack_in
from bigmix.emissions.gaussian import Gaussian
from bigmix.emissions.noise import n_clusters_of
from bigmix.emissions.projected import preprocessing_of
from bigmix.emissions.support.parts import parts_of, with_parts
from bigmix.errors import BigmixError
from bigmix.fitting.options import Options
from bigmix.kernels.memory import Floats
from bigmix.models import Model
from bigmix.models.covariate_spec import covariate_spec_of
from bigmix.models.serialise import model_hash
from bigmix.models.spec import ModelSpec, spec_of


def _innermost(model: Model) -> list[Emission]:
    return [part.emission for part in parts_of(model.emission, model.features)]


def _with_covariance_type(emission: Emission, name: str, shares: Floats) -> Emission:
    """Give a Gaussian the nearest covariances of another type. Any other family stays as it is."""
    if type(emission) is not Gaussian or emission.covariance_type == name:
        return emission
    structure = covariance_type_named(name)
    stack = stack_in(structure.layout, emission)
    pooled = structure.unstacked(structure.pooled(stack, shares))
    return Gaussian(emission.means, structure.estimate(stack, shares, pooled), name)


def _require_same_reduction(reference: Model, options: Options) -> None:
    """Refuse `pca` or `standardize` that the reference does not have. If they are left out, it gives them."""
    step = preprocessing_of(reference.emission)
    sizes = [len(axes) for axes in step.principal_axes.values()]
    lacks_axes = options.pca is not None and not sizes
    has_other_axes = type(options.pca) is int and options.pca not in sizes
    lacks_scales = options.standardize and not step.fit_keywords(reference.features).get("standardize")
    if lacks_axes or has_other_axes or lacks_scales:
        raise BigmixError(
            "The fit takes its pca and standardize from the prior's model, which has others. Leave them out, or fit "
            "that model with them."
        )


def start_from(reference: Model, spec: ModelSpec, form: Form, options: Options) -> Model:
    """Give the start of a fresh fit: the reference, in the form that the call asks for."""
    size = n_clusters_of(reference.emission)
    if (reference.kind, size) != (spec.kind, form.n_components):
        raise BigmixError(
            f"The prior's model is a {reference.kind} of size {size}, "
            f"but the fit is of a {spec.kind} of size {form.n_components}."
        )
    if options.align_to is not None and model_hash(options.align_to) != model_hash(reference):
        raise BigmixError("align_to cannot be used with a prior that has another model, which numbers the classes.")
    _require_same_reduction(reference, options)

    shares = reference.latent.component_shares[:size]
    parts = (_with_covariance_type(part, form.covariance_type, shares) for part in _innermost(reference))
    start = reference.of(reference.latent, with_parts(reference.emission, parts), reference.schema)

    its_spec, (its_form,), _ = spec_of(start)
    if its_spec.families(start.features) != spec.families(start.features):
        raise BigmixError(f"The prior's model has family={its_spec.family!r}. Give the fit the same.")
    has_covariances = any(family.traits.covariance_types for family in spec.named_families)
    if has_covariances and its_form.covariance_type != form.covariance_type:
        raise BigmixError(f"The prior's model has covariance_type={its_form.covariance_type!r}. Give the fit the same.")
    return start


def _has_same_preprocessing(model: Model, reference: Model) -> bool:
    step = preprocessing_of(model.emission)
    reference_step = preprocessing_of(reference.emission)
    if type(step) is not type(reference_step):
        return False
    names = getattr(step, "argument_names", ())
    return all(np.array_equal(getattr(step, name), getattr(reference_step, name)) for name in names)


def _families(model: Model) -> list[tuple[str, int]]:
    return [(part.family, part.n_features) for part in _innermost(model)]


def _difference(model: Model, reference: Model) -> str | None:
    """Name the first thing in which the forms of two models differ."""
    if model.kind != reference.kind:
        return "kind"
    if model.n_components != reference.n_components:
        return "number of classes"
    are_named = model.features[0].variable is not None and reference.features[0].variable is not None
    names = list(map(str, model.features))
    reference_names = list(map(str, reference.features))
    if len(names) != len(reference_names) or (are_named and names != reference_names):
        return "features"
    if _families(model) != _families(reference):
        return "families"
    if list(model.emission.vocabularies) != list(reference.emission.vocabularies):
        return "categories"
    if covariate_spec_of(model) != covariate_spec_of(reference):
        return "covariates"
    if not _has_same_preprocessing(model, reference):
        return "pca or standardize"
    return None


def require_same_form(model: Model, reference: Model) -> None:
    """Refuse to refine a model under a reference of another form, such as one with other features or families."""
    difference = _difference(model, reference)
    if difference is not None:
        raise BigmixError(
            f"The model to refine and the prior's model differ in their {difference}. Fit afresh with this prior, or "
            "give another."
        )
