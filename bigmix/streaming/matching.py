"""Opening the result that an append extends, which must have been made as this call would make it."""

from collections.abc import Hashable

from bigmix.data.results.labelling import attributes_of, name_in
from bigmix.errors import listing
from bigmix.posterior.outputs import Request
from bigmix.storage.results.format import Outline, Root, require_extensible
from bigmix.storage.results.stored_result import StoredResult, difference
from bigmix.storage.results.target import Target
from bigmix.streaming.incoming import Incoming


def matching_result(target: Target, root: Root, incoming: Incoming, request: Request) -> StoredResult:
    """The result at `target`. One of another model, layout or outputs is refused."""
    stored_as = require_extensible(target.format)
    outline = stored_as.outline(root)
    result = StoredResult(target.location, stored_as, root, _stored_dim(outline, incoming))

    cause = difference(root["attributes"], attributes_of(incoming.scoring.model, incoming.whole))
    if cause:
        raise result.refusal(f", which was made with {cause}. Use overwrite to start again.")

    if set(outline.variables) != set(request.names) or result.dim not in outline.sizes:
        raise result.refusal(
            f", which was made with the outputs {listing(outline.variables)} on {listing(list(outline.sizes))}: "
            f"this run, along {incoming.dim!r}, gives {listing(request.names)}. Check append_along and outputs, or "
            "use overwrite to start again."
        )

    needed = list(incoming.scoring.keep)
    sequence = incoming.whole.schema.layout.sequence
    if incoming.is_chain and sequence:
        needed.append(sequence)
    lacking = [name for name in needed if name_in(outline.coordinates, name) not in outline.coordinates]
    if lacking:
        raise result.refusal(f", which was made without keeping {listing(lacking)}. Use overwrite to start again.")
    return result


def _stored_dim(outline: Outline, incoming: Incoming) -> Hashable:
    """The result's name for the growing dimension. The rows of a DataFrame and of a file go by different names."""
    dim = name_in(outline.sizes, incoming.dim)
    if dim in outline.sizes or len(incoming.whole.dims) > 1:
        return dim
    accounted_for = (incoming.scoring.model.class_dim, "feature", *incoming.whole.coords.dims)
    candidates = [name for name in outline.sizes if name not in accounted_for]
    return candidates[0] if len(candidates) == 1 else dim
