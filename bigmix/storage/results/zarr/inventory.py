"""A Zarr result's inventory: how many chunks each array had at the commit.

Zarr reads a lost chunk as its fill value, so only a count shows the loss. The inventory is a private group, and not
an attribute, since a copy that xarray makes keeps the attributes but has other chunks. It is named for the result's
sizes, so the commit that changes those also chooses it.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping

from bigmix.errors import listing
from bigmix.storage.fingerprint import digest
from bigmix.storage.growth import chunk_position
from bigmix.storage.location import Document, Location
from bigmix.storage.results.format import Damage, Root
from bigmix.storage.results.ledger import PRIVATE
from bigmix.storage.results.zarr.documents import ROOT, arrays_in, is_within_shape, sizes_of

_PREFIX = "inventory_"


def take_inventory(store: Location, root: Root, planned_paths: Iterable[str]) -> dict[str, bytes]:
    """Describe a store that lacks only its root, and give the inventory's file by its path.

    Of the private groups, it lists those in which this commit has planned files.
    """
    file_sizes = store.sizes()
    planned_groups = {_private_group_of(path) for path in planned_paths} - {None}
    private_files = {
        path: size
        for path, size in file_sizes.items()
        if _private_group_of(path) in planned_groups and "/." not in path  # Hidden files are left out.
    }

    attributes = {"chunks": _chunk_counts(file_sizes, _public_arrays(root)), "private_files": private_files}
    document = {"attributes": attributes, "zarr_format": 3, "node_type": "group"}
    return {f"{PRIVATE}/{_inventory_name(root)}/{ROOT}": json.dumps(document, sort_keys=True).encode()}


def find_damage(store: Location, root: Root) -> Damage | None:
    """Check a store against its inventory. A result of an earlier bigmix has none until its next append."""
    document = (store / PRIVATE / _inventory_name(root) / ROOT).read_json()
    if document is None:
        return None
    inventory = document["attributes"]

    file_sizes = store.sizes()
    arrays = _public_arrays(root)
    counts = _chunk_counts(file_sizes, arrays)
    expected = Counter({name: count for name, count in inventory["chunks"].items() if name in arrays})
    lost_chunks = expected - counts
    if lost_chunks:
        return Damage(f"lacks {lost_chunks.total():,} of the chunks of {listing(list(lost_chunks))}")

    lost_files = [path for path, size in inventory["private_files"].items() if file_sizes.get(path) != size]
    if lost_files:
        return Damage(f"lacks all or part of {listing(lost_files)}")
    return None


def remove_other_inventories(store: Location, root: Root) -> None:
    for name in (store / PRIVATE).names():
        if name.startswith(_PREFIX) and name != _inventory_name(root):
            (store / PRIVATE / name).remove()


def _private_group_of(path: str) -> str | None:
    """Name the private group that a file lies in, if any."""
    names = path.split("/")
    return names[1] if names[0] == PRIVATE and len(names) > 2 else None


def _public_arrays(root: Root) -> dict[str, Document]:
    return {path: array for path, array in arrays_in(root).items() if "/" not in path}


def _inventory_name(root: Root) -> str:
    sizes = {str(dim): size for dim, size in sizes_of(_public_arrays(root).values()).items()}
    return f"{_PREFIX}{digest(sizes)[:12]}"


def _chunk_counts(file_sizes: Mapping[str, int], arrays: Mapping[str, Document]) -> Counter[str]:
    """Count each array's chunks. An empty file is none, nor is one that an unfinished append left beyond the shape."""
    counts: Counter[str] = Counter()
    for path, size in file_sizes.items():
        name, _, key = path.partition("/")
        position = chunk_position(key)
        if size and name in arrays and position is not None:
            counts[name] += int(is_within_shape(position, arrays[name]))
    return counts
