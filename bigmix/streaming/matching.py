"""Opening the result that an append extends, which must have been made as this call would make it."""

from collections.abc import Hashable

from bigmix.data.results.labelling import attributes_of, name_in
from bigmix.data.time.step import BY_ROW, UNKNOWN, step_text
from bigmix.errors import listing
from bigmix.posterior.outputs import Request
from bigmix.storage.results.format import Outline, Root, require_extensible
from bigmix.storage.results.stored_result import StoredResult, difference
from bigmix.storage.results.target import Target
from bigmix.streaming.incoming import Incoming


def matching_result(target: Target, root: Root, incoming: Incoming, request: Request) -> StoredResult:
    """Open the result at `target`, and refuse it unless it was made as this call would make it."""
    result_format = require_extensible(target.format)
    dim = _stored_dim(result_format.outline(root), incoming)
    result = StoredResult(target.location, result_format, root, dim)

    _require_same_model_and_layout(result, incoming)
    _require_same_outputs(result, incoming, request)
    _require_kept_columns(result, incoming)
    return result


def _other_step(result: StoredResult, incoming: Incoming) -> str | None:
    """Say how the step that the call gives differs from the stored one, if both are known."""
    step = step_text(incoming.keywords.get("step"))
    stored_step = result.step or BY_ROW
    if incoming.scoring.model.kind != "hmm" or stored_step == UNKNOWN or step in (None, stored_step):
        return None
    return f"another layout (step={stored_step!r}, not {step!r})"


def _require_same_model_and_layout(result: StoredResult, incoming: Incoming) -> None:
    attributes = attributes_of(incoming.scoring.model, incoming.whole)
    cause = difference(result.root["attributes"], attributes, but="step") or _other_step(result, incoming)
    if cause:
        raise result.unsuitable(f"was made with {cause}. Use overwrite to start again.")


def _require_same_outputs(result: StoredResult, incoming: Incoming, request: Request) -> None:
    outline = result.outline
    if set(outline.variables) != set(request.names) or result.dim not in outline.sizes:
        raise result.unsuitable(
            f"was made with the outputs {listing(outline.variables)} on {listing(list(outline.sizes))}: "
            f"this run, along {incoming.dim!r}, gives {listing(request.names)}. Check the outputs and "
            "--append-along (in Python, along), or use overwrite to start again."
        )


def _require_kept_columns(result: StoredResult, incoming: Incoming) -> None:
    """Refuse a result that lacks a column of `keep`, or the ids of an HMM's sequences."""
    needed = list(incoming.scoring.keep)
    sequence = incoming.whole.schema.layout.sequence
    if incoming.is_chain and sequence:
        needed.append(sequence)

    stored_names = result.outline.coordinates
    lacking = [name for name in needed if name_in(stored_names, name) not in stored_names]
    if lacking:
        raise result.unsuitable(f"was made without keeping {listing(lacking)}. Use overwrite to start again.")


def _stored_dim(outline: Outline, incoming: Incoming) -> Hashable:
    """Find the result's name for the growing dimension."""
    dim = name_in(outline.sizes, incoming.dim)
    if dim in outline.sizes or len(incoming.whole.dims) > 1:
        return dim

    # The rows of a DataFrame and of a file go by different names. The result's rows are its one unexplained dimension.
    accounted_for = (incoming.scoring.model.class_dim, "feature", *incoming.whole.coords.dims)
    candidates = [name for name in outline.sizes if name not in accounted_for]
    return candidates[0] if len(candidates) == 1 else dim
