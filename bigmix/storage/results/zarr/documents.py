"""Reading Zarr's JSON documents. A result's root holds a copy of every array's document."""

from collections.abc import Hashable, Iterable

from bigmix.storage.location import Document

ROOT = "zarr.json"
"""The name of the document of a store, and of each group and array in it."""


def documents_in(root: Document) -> dict[str, Document]:
    """Give the documents of the arrays and the groups, by their paths. They are the root's, and not copies."""
    return root["consolidated_metadata"]["metadata"]


def arrays_in(root: Document) -> dict[str, Document]:
    return {path: document for path, document in documents_in(root).items() if "shape" in document}


def dims_of(array: Document) -> tuple[str, ...]:
    return tuple(array.get("dimension_names") or ())


def sizes_of(arrays: Iterable[Document]) -> dict[Hashable, int]:
    """Give the length of every dimension that the arrays have."""
    sizes: dict[Hashable, int] = {}
    for array in arrays:
        sizes.update(zip(dims_of(array), array["shape"], strict=False))
    return sizes


def is_within_shape(position: Iterable[int], array: Document) -> bool:
    """Tell whether the chunk at this position of the grid holds any of the array's values."""
    chunk_shape = array["chunk_grid"]["configuration"]["chunk_shape"]
    axes = zip(position, chunk_shape, array["shape"], strict=False)
    return all(index * chunk < size for index, chunk, size in axes)
