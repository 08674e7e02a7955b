"""A Zarr result's inventory: how many chunks each array had at the commit.

Zarr reads a lost chunk as its fill value, so only a count shows the loss. The inventory is a private group, and not
an attribute, since a copy that xarray makes keeps the attributes but has other chunks. It is named for the result's
sizes, so the commit that changes those also chooses it.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from bigmix.errors import listing
from bigmix.storage.fingerprint import digest
from bigmix.storage.growth import chunk_position
from bigmix.storage.location import Location
from bigmix.storage.results.format import Damage, Root
from bigmix.storage.results.ledger import PRIVATE
from bigmix.storage.results.zarr.plan import ROOT

_PREFIX = "inventory_"
Document = Mapping[str, Any]


def _arrays(root: Root) -> dict[str, Document]:
    documents = root["consolidated_metadata"]["metadata"]
    return {name: document for name, document in documents.items() if "shape" in document and "/" not in name}


def _name(root: Root) -> str:
    sizes: dict[str, int] = {}
    for array in _arrays(root).values():
        sizes.update(zip(map(str, array.get("dimension_names") or ()), array["shape"], strict=False))
    return f"{_PREFIX}{digest(sizes)[:12]}"


def _chunk_counts(sizes: Mapping[str, int], arrays: Mapping[str, Document]) -> Counter[str]:
    """An empty file is no chunk, and nor is one that an unfinished append has left beyond the array's shape."""
    counts: Counter[str] = Counter()
    for path, size in sizes.items():
        name, _, key = path.partition("/")
        position = chunk_position(key)
        if size and name in arrays and position is not None:
            chunks = arrays[name]["chunk_grid"]["configuration"]["chunk_shape"]
            axes = zip(position, chunks, arrays[name]["shape"], strict=False)
            counts[name] += all(index * chunk < length for index, chunk, length in axes)
    return counts


def inventory(store: Location, root: Root, planned_files: Iterable[str]) -> dict[str, bytes]:
    """The file that describes a store which lacks only its root. Of the private groups, it has this commit's."""
    sizes = store.sizes()
    groups = {path.split("/")[1] for path in planned_files if path.startswith(f"{PRIVATE}/") and path.count("/") > 1}
    prefixes = tuple(f"{PRIVATE}/{group}/" for group in groups)
    private = {path: size for path, size in sizes.items() if path.startswith(prefixes) and "/." not in path}
    attributes = {"chunks": _chunk_counts(sizes, _arrays(root)), "private_files": private}
    document = {"attributes": attributes, "zarr_format": 3, "node_type": "group"}
    return {f"{PRIVATE}/{_name(root)}/{ROOT}": json.dumps(document, sort_keys=True).encode()}


def damage(store: Location, root: Root) -> Damage | None:
    """A result of an earlier bigmix has no inventory until its next append."""
    document = (store / PRIVATE / _name(root) / ROOT).read_json()
    if document is None:
        return None
    sizes = store.sizes()
    arrays = _arrays(root)
    counts = _chunk_counts(sizes, arrays)
    listed = document["attributes"]["chunks"]
    lost = {name: count - counts[name] for name, count in listed.items() if name in arrays and counts[name] < count}
    if lost:
        return Damage(f"lacks {sum(lost.values()):,} of the chunks of {listing(list(lost))}")
    lost_files = [path for path, size in document["attributes"]["private_files"].items() if sizes.get(path) != size]
    return Damage(f"lacks all or part of {listing(lost_files)}") if lost_files else None


def remove_other_inventories(store: Location, root: Root) -> None:
    for name in (store / PRIVATE).names():
        if name.startswith(_PREFIX) and name != _name(root):
            (store / PRIVATE / name).remove()
