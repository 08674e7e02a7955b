"""The outputs that come with bigmix, in the order in which they are offered."""

import numpy as np

from bigmix.kernels.hmm.messages import stored_width
from bigmix.kernels.memory import Array, Floats
from bigmix.models import HMM, Model
from bigmix.posterior import diagnostics
from bigmix.posterior.imputation import imputed
from bigmix.posterior.outputs.base import Output
from bigmix.posterior.quantities import FILTER_ENTRY, FILTER_STATE, QUANTITIES, Posterior


class Primitive(Output):
    """An output that is the quantity of the same name, as the recursions give it."""

    def __init_subclass__(cls) -> None:
        cls.needs = (cls.name,)
        cls.per = QUANTITIES[cls.name].per
        cls.dtype = QUANTITIES[cls.name].dtype
        super().__init_subclass__()

    def compute(self, posterior: Posterior) -> Array:
        return posterior.quantities[self.name]


class LogDensity(Primitive):
    name = "log_density"
    description = "log-density of the observation"
    description_in_hmm = "log-density of the step, given its past"


class Responsibility(Primitive):
    name = "responsibility"
    description = "posterior probability of the component"
    description_in_hmm = "smoothed probability of the state"


class Label(Primitive):
    name = "label"
    description = "most probable component, or -1"
    description_in_hmm = "state on the Viterbi path, or -1"


class SequenceLogLikelihood(Primitive):
    name = "sequence_log_likelihood"
    description = "log-likelihood of the sequence"


class Filtered(Primitive):
    name = "filtered"
    description = "probability of the state, given the past and present"

    @classmethod
    def is_offered_by(cls, kind: str) -> bool:
        """Only an HMM has this output. In a mixture it would repeat `responsibility`."""
        return kind == "hmm"


class PathLogProbability(Primitive):
    name = "path_log_probability"
    description = "joint log-probability of the Viterbi path and the data"


class LogResponsibility(Primitive):
    name = "log_responsibility"
    description = "log of the responsibility"


class LabelProbability(Output):
    name = "label_probability"
    description = "responsibility of the label"
    needs = ("responsibility", "label")

    def compute(self, posterior: Posterior) -> Floats:
        label = posterior["label"]
        probability = np.take_along_axis(posterior["responsibility"], label[:, None], axis=1)[:, 0]
        return np.where(label < 0, np.nan, probability)


class PValue(Output):
    name = "p_value"
    description = "predicted probability of a value no more probable"
    needs = ("predicted",)

    def check(self, model: Model) -> None:
        diagnostics.require_tail_probabilities(model)

    def compute(self, posterior: Posterior) -> Floats:
        predicted = posterior["predicted"]
        if isinstance(posterior.model, HMM):
            predicted = posterior.model.latent.state_map.to_components(predicted.T).T
        return diagnostics.p_values(posterior.emission, posterior.rows, predicted)

    def identity(self) -> str:
        """Differ from the name, which stands for the average of the classes' own tails in results of 0.2."""
        return "p_value of the prediction"


class Residual(Output):
    name = "residual"
    description = "normal quantile of the value"
    description_in_hmm = "normal quantile of the value, given the past"
    needs = ("predicted",)
    per = "feature"

    def check(self, model: Model) -> None:
        diagnostics.require_distribution(model)

    def compute(self, posterior: Posterior) -> Floats:
        return diagnostics.quantile_residuals(posterior.emission, posterior.rows, posterior["predicted"])


class Entropy(Output):
    name = "entropy"
    description = "entropy of the responsibilities, in nats"
    needs = ("responsibility",)

    def compute(self, posterior: Posterior) -> Floats:
        responsibility = posterior["responsibility"]
        # The floor makes 0 log 0 zero. SciPy's `entr` does the same, and takes twice as long.
        logs = np.maximum(responsibility, np.finfo(float).tiny)
        np.log(logs, out=logs)
        return np.abs(np.einsum("nk,nk->n", responsibility, logs))


class Imputed(Output):
    """What `impute` computes: each feature, with its gaps filled."""

    name = "imputed"
    needs = ("responsibility",)
    per = "feature"
    is_listed = False

    def last_axis(self, model: Model) -> dict[str, int]:
        """Name the axis `imputed_feature`, so that it cannot clash with the input's own `feature` coordinate."""
        return {"imputed_feature": model.emission.n_features}

    def compute(self, posterior: Posterior) -> Floats:
        return imputed(posterior.emission, posterior.rows, posterior["responsibility"])


class FilterState(Primitive):
    """The forward message that leaves each sequence, from which `append` and `Filter` go on."""

    name = FILTER_STATE
    is_listed = False

    def last_axis(self, model: Model) -> dict[str, int]:
        return {FILTER_ENTRY: stored_width(model.n_components)}
