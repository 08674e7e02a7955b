"""The executor that runs a model on a source, by Dask."""

import dask.array as da

from bigmix.blocks.hmm.executor import HmmExecutor
from bigmix.blocks.mixture import MixtureExecutor
from bigmix.blocks.source import Source
from bigmix.models import HMM, Model
from bigmix.models.spec import ModelSpec
from bigmix.posterior.hmm.forward import is_mixing, require_method


def executor_for(
    source: Source, subject: Model | ModelSpec, size: int, method: str, first_messages: da.Array | None = None
) -> MixtureExecutor | HmmExecutor:
    """Make the executor for models like `subject`, of up to `size` classes."""
    require_method(method)
    if subject.kind == "mixture":
        return MixtureExecutor(source, size)

    # A chain that is still to be fitted is taken to forget its start.
    mixes = is_mixing(subject) if isinstance(subject, HMM) else True
    return HmmExecutor(source, size, method, mixes, first_messages)
