"""The Zarr format. A store's root document is written last, and is the commit."""

import json
import warnings
from collections.abc import Hashable, Mapping
from itertools import takewhile

import xarray as xr

from bigmix.data.tabular.text import Kind
from bigmix.posterior.outputs import per_of_variable
from bigmix.schema import TIME_ZONE
from bigmix.storage import moves
from bigmix.storage.location import Document, Location, Sync
from bigmix.storage.parallel import in_parallel
from bigmix.storage.results.format import Damage, Extensible, Outline, Root
from bigmix.storage.results.ledger import LEDGERS, MARKER, PRIVATE, Ledger
from bigmix.storage.results.plan import Content, WritePlan
from bigmix.storage.results.zarr.documents import ROOT, arrays_in, is_within_shape, sizes_of
from bigmix.storage.results.zarr.extension import plan_extension
from bigmix.storage.results.zarr.inventory import find_damage, remove_other_inventories, take_inventory
from bigmix.storage.results.zarr.plan import plan_zarr


class Zarr(Extensible):
    name = "Zarr"

    # Writing

    def plan(self, content: Content) -> WritePlan:
        return plan_zarr(content)

    def stage(self, target: Location, work: str) -> Ledger:
        """Stage beside the target. Object storage cannot rename, so there a first write goes to the target itself."""
        beside = super().stage(target, work)
        if target.is_local:
            return beside
        # An old result stays until the new one is whole, and a stage that a killed run left is resumed.
        if (target / ROOT).exists() or beside.store.exists():
            return beside

        in_place = Ledger(target, work)
        if not in_place.is_open():
            _claim_and_empty(in_place)
        return in_place

    def finish(self, plan: WritePlan, ledger: Ledger, root: Root) -> Location:
        store = ledger.store
        _write_files(plan.files, store)
        inventory = take_inventory(store, root, plan.files)
        _write_files(inventory, store)
        store.sync_folders([*plan.files, *inventory])
        (store / ROOT).write(json.dumps(root).encode())
        return store

    def upload(self, finished: Location, target: Location, work: str) -> None:
        _claim_and_empty(Ledger(target, f"copy-{work}"))
        moves.copy_folder(finished, target, but=(ROOT, f"{LEDGERS}/", MARKER))
        (target / ROOT).write((finished / ROOT).read())

    def tidy(self, target: Location) -> None:
        super().tidy(target)
        root = self.root(target)
        if root:
            remove_other_inventories(target, root)

    # Appending

    def plan_extension(self, target: Location, root: Root, content: Content, dim: Hashable, offset: int) -> WritePlan:
        return plan_extension(root, content, dim, offset)

    def stage_extension(self, target: Location, work: str) -> Ledger:
        return Ledger(target, work)

    def commit_extension(self, plan: WritePlan, ledger: Ledger, root: Root, target: Location) -> None:
        # The chunks go first, since a reader that passes over the root takes each array's shape from its document.
        ledger.sync_folders()
        self.finish(plan, ledger, root)

    def remove_uncommitted(self, target: Location) -> None:
        root = self.root(target)
        if not root:
            return
        for name, array in arrays_in(root).items():
            if array["shape"]:
                _remove_chunks_beyond_shape(target / name / "c", array)

    # Reading

    def root(self, target: Location) -> Root | None:
        root = (target / ROOT).read_json()
        if root is None or root.get("attributes", {}).get("bigmix_format") != "result":
            return None
        if not root.get("consolidated_metadata"):  # Zarr drops it when the attributes are edited without it.
            root["consolidated_metadata"] = _consolidated(target)
        return root

    def outline(self, root: Root) -> Outline:
        arrays = arrays_in(root)
        sizes = sizes_of(arrays.values())
        coordinates = set(sizes)
        for array in arrays.values():
            coordinates.update(array["attributes"].get("coordinates", "").split())

        outputs: list[Hashable] = [
            name
            for name, array in arrays.items()
            if per_of_variable(name, array["attributes"]) and name not in coordinates
        ]
        return Outline(sizes, variables=outputs, coordinates=[name for name in arrays if name not in outputs])

    def kinds(self, target: Location, root: Root) -> dict[Hashable, Kind]:
        return {name: _kind_of(array) for name, array in arrays_in(root).items()}

    def damage(self, target: Location, root: Root, *, is_quick: bool = False) -> Damage | None:
        return find_damage(target, root)

    def open(self, target: Location) -> xr.Dataset:
        return open_group(target)


def open_group(location: Location, group: str | None = None) -> xr.Dataset:
    """Open a result, or one of its groups. Even the coordinates are lazy, since they are as long as a table."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Failed to open Zarr store with consolidated|Object at .* not recognized")
        store = location.zarr_store(read_only=True)
        consolidated = False if group else None
        return xr.open_zarr(store, group=group, create_default_indexes=False, consolidated=consolidated)


def _claim_and_empty(ledger: Ledger) -> None:
    """Empty a store on object storage. The marker is written first and stays, so the folder stays known as ours."""
    ledger.open()
    (ledger.store / ROOT).remove()
    ledger.store.remove(but=MARKER)


def _write_files(files: Mapping[str, bytes], store: Location) -> None:
    def write(path: str) -> None:
        (store / path).write(files[path], sync=Sync.CONTENT, like=store / ROOT)

    in_parallel(write, list(files))


def _remove_chunks_beyond_shape(folder: Location, array: Document) -> None:
    for key in folder.sizes():
        # A killed writer's draft has no number as its name, and goes by the folders that it is in.
        position = map(int, takewhile(str.isdigit, key.split("/")))
        if not is_within_shape(position, array):
            (folder / key).remove()


def _consolidated(store: Location) -> Document:
    """Gather the arrays' documents, as a root holds them."""
    documents = {name: (store / name / ROOT).read_json() for name in store.names() if name != PRIVATE}
    metadata = {name: document for name, document in documents.items() if document}
    return {"kind": "inline", "must_understand": False, "metadata": metadata}


def _kind_of(array: Document) -> Kind:
    attributes = array["attributes"]
    if " since " in str(attributes.get("units")):
        return Kind.OTHER if TIME_ZONE in attributes else Kind.TIMES_WITH_NO_ZONE
    if array["data_type"] == "string":
        return Kind.TEXT
    if str(array["data_type"]).startswith(("int", "uint")):
        return Kind.WHOLE_NUMBERS
    return Kind.OTHER
