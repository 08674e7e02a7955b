"""The passes over a source that suit a model."""

from typing import Any

from bigmix.chunked.hmm.executor import HmmPasses
from bigmix.chunked.mixture import MixturePasses
from bigmix.chunked.source import Source
from bigmix.inference.hmm.forward import is_mixing, require_method
from bigmix.models import HMM, Model
from bigmix.models.spec import ModelSpec


def passes_over(source: Source, subject: Model | ModelSpec, n_components: int, method: str) -> Any:
    """The function that reads the data once, for models like `subject`."""
    require_method(method)
    if subject.kind == "mixture":
        return MixturePasses(source, n_components)
    return HmmPasses(source, n_components, method, not isinstance(subject, HMM) or is_mixing(subject))
