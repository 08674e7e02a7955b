"""Results as a Zarr store. Its root document is written last, and is the commit."""

import json
import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import xarray as xr

from bigmix.data.tabular.text import Kind
from bigmix.posterior.outputs import per_of_variable
from bigmix.schema import TIME_ZONE
from bigmix.storage.location import Location, Sync, in_parallel
from bigmix.storage.results.format import Damage, Extensible, Outline, Root
from bigmix.storage.results.ledger import PRIVATE, Ledger
from bigmix.storage.results.plan import Content, WritePlan
from bigmix.storage.results.zarr import inventory as zarr_parts
from bigmix.storage.results.zarr.extension import plan_extension
from bigmix.storage.results.zarr.plan import ROOT, plan_zarr


def open_group(location: Location, group: str | None = None) -> xr.Dataset:
    """Lazily, even the coordinates, which are as long as a table."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Failed to open Zarr store with consolidated|Object at .* not recognized")
        store = location.zarr_store(read_only=True)
        consolidated = False if group else None
        return xr.open_zarr(store, group=group, create_default_indexes=False, consolidated=consolidated)


def _empty(ledger: Ledger) -> None:
    """On object storage. Write the marker, delete the root, then the rest: the folder stays known as ours."""
    ledger.open()
    (ledger.store / ROOT).remove()
    ledger.store.remove(but=f"{PRIVATE}/writing.json")


def _write_files(files: Mapping[str, bytes], store: Location) -> None:
    in_parallel(lambda key: (store / key).write(files[key], sync=Sync.CONTENT, like=store / ROOT), list(files))


def _kind_of(array: Mapping[str, Any]) -> Kind:
    """From its metadata."""
    if " since " in str(array["attributes"].get("units")):
        return Kind.OTHER if TIME_ZONE in array["attributes"] else Kind.TIMES_WITH_NO_ZONE
    if array["data_type"] == "string":
        return Kind.TEXT
    return Kind.WHOLE_NUMBERS if str(array["data_type"]).startswith(("int", "uint")) else Kind.OTHER


def _chunks_beyond(folder: Location, array: Mapping[str, Any]) -> list[str]:
    """The keys of those that lie wholly outside the shape which its metadata gives."""
    steps = array["chunk_grid"]["configuration"]["chunk_shape"]

    def is_beyond(key: str) -> bool:
        places = zip(key.split("/"), steps, array["shape"], strict=False)
        return any(number.isdigit() and int(number) * step >= size for number, step, size in places)

    return [key for key in folder.sizes() if is_beyond(key)]


class Zarr(Extensible):
    name = "Zarr"

    def plan(self, content: Content) -> WritePlan:
        return plan_zarr(content)

    def plan_extension(self, target: Location, root: Root, content: Content, dim: Hashable, offset: int) -> WritePlan:
        return plan_extension(root, content, dim, offset)

    def root(self, target: Location) -> Root | None:
        root = (target / ROOT).read_json()
        if root is None or root.get("attributes", {}).get("bigmix_format") != "result":
            return None
        if not root.get("consolidated_metadata"):  # Zarr drops it when the attributes are edited without it.
            arrays = {name: (target / name / ROOT).read_json() for name in target.names() if name != PRIVATE}
            documents = {name: document for name, document in arrays.items() if document}
            root["consolidated_metadata"] = {"kind": "inline", "must_understand": False, "metadata": documents}
        return root

    def outline(self, root: Root) -> Outline:
        arrays = {name: each for name, each in root["consolidated_metadata"]["metadata"].items() if "shape" in each}
        pairs = (zip(each.get("dimension_names") or (), each["shape"], strict=False) for each in arrays.values())
        coordinates = {word for each in arrays.values() for word in each["attributes"].get("coordinates", "").split()}
        sizes = {dim: size for own in pairs for dim, size in own}
        outputs = [name for name, array in arrays.items() if per_of_variable(name, array["attributes"])]
        variables = [name for name in outputs if name not in {*coordinates, *sizes}]
        return Outline(sizes, variables, [name for name in arrays if name not in variables])

    def kinds(self, target: Location, root: Root) -> dict[Hashable, Kind]:
        documents = root["consolidated_metadata"]["metadata"]
        return {name: _kind_of(document) for name, document in documents.items() if "shape" in document}

    def stage(self, target: Location, work: str) -> Ledger:
        """Object storage cannot rename, so there a stage is used only to spare an old result."""
        staged = super().stage(target, work)
        if target.is_local or (target / ROOT).exists() or staged.store.exists():
            return staged
        ledger = Ledger(target, work)
        if not ledger.is_open():
            _empty(ledger)
        return ledger

    def stage_extension(self, target: Location, work: str) -> Ledger:
        return Ledger(target, work)

    def finish(self, plan: WritePlan, ledger: Ledger, root: Root) -> Location:
        store = ledger.store
        _write_files(plan.files, store)
        inventory = zarr_parts.inventory(store, root, plan.files)
        _write_files(inventory, store)
        store.sync_folders([*plan.files, *inventory])
        (store / ROOT).write(json.dumps(root).encode())
        return store

    def commit_extension(self, plan: WritePlan, ledger: Ledger, root: Root, target: Location) -> None:
        # The chunks go first, since a reader that passes over the root takes each array's shape from its own document.
        ledger.sync_folders()
        self.finish(plan, ledger, root)

    def remove_uncommitted(self, target: Location) -> None:
        root = self.root(target)
        documents = root["consolidated_metadata"]["metadata"] if root else {}
        for name, document in documents.items():
            if document.get("shape"):
                for key in _chunks_beyond(target / name / "c", document):
                    (target / name / "c" / key).remove()

    def damage(self, target: Location, root: Root, *, is_quick: bool = False) -> Damage | None:
        return zarr_parts.damage(target, root)

    def tidy(self, target: Location) -> None:
        super().tidy(target)
        if root := self.root(target):
            zarr_parts.remove_other_inventories(target, root)

    def open(self, target: Location) -> xr.Dataset:
        return open_group(target)

    def upload(self, finished: Location, target: Location, work: str) -> None:
        _empty(Ledger(target, f"copy-{work}"))
        finished.copy_to(target, but=(ROOT, f"{PRIVATE}/ledger/", f"{PRIVATE}/writing.json"))
        (target / ROOT).write((finished / ROOT).read())
