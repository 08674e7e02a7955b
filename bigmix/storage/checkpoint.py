"""A fit's checkpoint: a folder with what each read of the data gave.

A fit is a function of those results alone. So a rerun replays them and arrives at the same bits,
whatever state the optimiser keeps. Another version of bigmix may read the data otherwise, so it starts again.
"""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bigmix.em.em import Evaluate
from bigmix.emissions.base import Statistics
from bigmix.errors import BigmixError
from bigmix.models import Model
from bigmix.storage import records
from bigmix.storage.location import Location
from bigmix.version import VERSION

FORMAT_VERSION = 2
_HEADER = "checkpoint.json"
_ENTRY = re.compile(r"(block-|group-)?\d+\.npz")


def _parameters(models: Sequence[Model]) -> np.ndarray:
    return np.concatenate([array.values.ravel() for model in models for array in model.encode()[0].values()])


def _is_free(folder: Location, header: dict[str, Any] | None) -> bool:
    """Whether a folder is vacant or is a checkpoint, even one whose header cannot be read."""
    if header is not None:  # Other programs have files of that name too.
        return header.get("bigmix_format") == "checkpoint"
    if folder.is_vacant():
        return True
    names = set(folder.names())
    entries = names - {_HEADER}
    if _HEADER not in names or not all(_ENTRY.fullmatch(name) for name in entries):
        return False
    return bool(entries) or not (folder / _HEADER).size()


def _empty(folder: Location) -> None:
    """The header goes or changes only after this, so that what a power cut leaves is still under its own."""
    entries = [name for name in folder.names() if _ENTRY.fullmatch(name)]
    for name in entries:
        (folder / name).remove()
    folder.sync_folders(entries)


def remove_checkpoint(folder: Location) -> None:
    """What someone else has put into the folder stays, and the folder with it."""
    _empty(folder)
    has_other_files = bool(set(folder.names()) - {_HEADER})
    (folder / _HEADER if has_other_files else folder).remove()


class Checkpoint:
    """With no folder or no fingerprint, it keeps nothing."""

    def __init__(self, folder: Location | None = None, fingerprint: str | None = None) -> None:
        self._folder = folder.private() if folder and fingerprint else None  # It holds a sample of the rows.
        self._count = 0
        self._is_replaying = True
        if self._folder is None:
            return
        header = {
            "bigmix_format": "checkpoint",
            "bigmix_format_version": FORMAT_VERSION,
            "bigmix_version": VERSION,
            "fingerprint": fingerprint,
        }
        stored_header = (self._folder / _HEADER).read_json()
        if not _is_free(self._folder, stored_header):
            raise BigmixError(f"{folder} exists and is not a bigmix checkpoint. Choose another path.")
        self._folder.make_folder()
        if stored_header != header:
            _empty(self._folder)
            (self._folder / _HEADER).write(json.dumps(header).encode())

    def recall(self, label: str, compute: Callable[[], Any], holds: Callable[[Any], bool] = lambda _: True) -> Any:
        """The next stored result if it is this one and `holds`; otherwise compute it, and store it."""
        if self._folder is None:
            return compute()
        file = self._folder / f"{self._count}.npz"
        self._count += 1
        stored = records.read(file) if self._is_replaying else None
        if stored is not None:
            stored_label, value = stored
            if stored_label == label and holds(value):
                return value
        self._is_replaying = False
        value = compute()
        file.write(records.dumps([label, value]))
        return value

    def file_for(self, name: str) -> Location | None:
        """For a result that a worker stores."""
        return None if self._folder is None else self._folder / f"{name}.npz"

    def remembering(self, evaluate: Evaluate, state: dict[str, bool]) -> Evaluate:
        """`state` is what `evaluate` carries from one pass to the next."""

        def evaluate_once(models: Sequence[Model], learn: bool) -> list[Statistics]:
            asked = _parameters(models)

            def holds(stored: Any) -> bool:
                # Another processor rounds an M-step differently, and the totals still serve.
                return stored[0].shape == asked.shape and np.allclose(stored[0], asked, rtol=1e-9, atol=0)

            def compute() -> list[Any]:
                return [asked, evaluate(models, learn), dict(state)]

            _, totals, left = self.recall(f"pass {learn}", compute, holds)
            state.update(left)
            return totals

        return evaluate if self._folder is None else evaluate_once

    def discard(self) -> None:
        if self._folder is not None:
            remove_checkpoint(self._folder)
