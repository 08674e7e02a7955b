"""A fit's checkpoint: a folder with what each read of the data gave.

A fit is a function of those results alone. So a rerun replays them and arrives at the same bits,
whatever state the optimiser keeps. Another version of bigmix may read the data otherwise, so it starts again.
"""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bigmix.em.em import Evaluate
from bigmix.emissions.base import Statistics
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Floats
from bigmix.models import Model
from bigmix.storage import records
from bigmix.storage.location import Document, Location
from bigmix.version import VERSION

FORMAT_VERSION = 2
_HEADER = "checkpoint.json"
_ENTRY = re.compile(r"(block-|group-)?\d+\.npz")


class _Pass(NamedTuple):
    """One pass of EM over the data."""

    parameters: Floats
    """The parameters of all the models of the pass, in one vector."""
    totals: list[Statistics]
    state: dict[str, bool]
    """What the executor carries to the next pass."""


def _parameter_vector(models: Sequence[Model]) -> Floats:
    pieces = []
    for model in models:
        parameters, _ = model.encode()
        pieces += [array.values.ravel() for array in parameters.values()]
    return np.concatenate(pieces)


def _is_free(folder: Location, header: Document | None) -> bool:
    """Tell whether a folder is vacant or is a checkpoint, even one whose header cannot be read."""
    if header is not None:  # Other programs have files of that name too.
        return header.get("bigmix_format") == "checkpoint"
    if folder.is_vacant():
        return True

    names = set(folder.names())
    entries = names - {_HEADER}
    if _HEADER not in names or not all(_ENTRY.fullmatch(name) for name in entries):
        return False
    # A header that cannot be read is ours if our entries lie beside it, or if it is empty, as a crash may leave it.
    return bool(entries) or (folder / _HEADER).size() == 0


def _remove_entries(folder: Location) -> None:
    """Remove the stored results, and sync the folder.

    Call this before the header is removed or changed, so that a power cut cannot leave them under another header.
    """
    entries = [name for name in folder.names() if _ENTRY.fullmatch(name)]
    for name in entries:
        (folder / name).remove()
    folder.sync_folders(entries)


def remove_checkpoint(folder: Location) -> None:
    """Remove a checkpoint. What someone else has put into the folder stays, and the folder with it."""
    _remove_entries(folder)
    other_files = set(folder.names()) - {_HEADER}
    if other_files:
        (folder / _HEADER).remove()
    else:
        folder.remove()


def _prepare_folder(folder: Location, fingerprint: str | None) -> None:
    """Make the folder the checkpoint of this fit. The results of another fit, or of another version, are removed."""
    header = {
        "bigmix_format": "checkpoint",
        "bigmix_format_version": FORMAT_VERSION,
        "bigmix_version": VERSION,
        "fingerprint": fingerprint,
    }
    stored_header = (folder / _HEADER).read_json()
    if not _is_free(folder, stored_header):
        raise BigmixError(f"{folder} exists and is not a bigmix checkpoint. Choose another path.")

    folder.make_folder()
    if stored_header != header:
        _remove_entries(folder)
        (folder / _HEADER).write(json.dumps(header).encode())


class Checkpoint:
    """Stores the results of a fit's reads, and gives them to a rerun. With no folder or fingerprint, it keeps none."""

    def __init__(self, folder: Location | None = None, fingerprint: str | None = None) -> None:
        # Only its owner may read the folder, since it holds a sample of the rows.
        self._folder = folder.private() if folder and fingerprint else None
        self._next_entry = 0
        self._is_replaying = True  # It is false from the first result that has to be computed.
        if self._folder is not None:
            _prepare_folder(self._folder, fingerprint)

    def recall(self, label: str, compute: Callable[[], Any], is_valid: Callable[[Any], bool] = lambda _: True) -> Any:
        """Give the next stored result, if it has this label and is valid. Otherwise compute the result, and store it.

        A stored result comes back as `records.loads` gives it. Once one is computed, all later ones are.
        """
        if self._folder is None:
            return compute()

        file = self._folder / f"{self._next_entry}.npz"
        self._next_entry += 1
        stored = records.read(file) if self._is_replaying else None
        if stored is not None:
            stored_label, stored_value = stored
            if stored_label == label and is_valid(stored_value):
                return stored_value

        self._is_replaying = False
        value = compute()
        file.write(records.dumps([label, value]))
        return value

    def first(self, label: str) -> Any:
        """Give the result that `begin_with` stored under this label, or None. It is called before any `recall`."""
        stored = None if self._folder is None else records.read(self._folder / "0.npz")
        if stored is None or stored[0] != label:
            return None
        self._next_entry = 1
        return stored[1]

    def begin_with(self, label: str, value: object) -> None:
        """Begin again, with this as the first result."""
        self._next_entry = 0
        self._is_replaying = False
        self.recall(label, lambda: value)

    def file_for(self, name: str) -> Location | None:
        """Name the file for a result that a worker stores."""
        return None if self._folder is None else self._folder / f"{name}.npz"

    def remembering(self, evaluate: Evaluate, state: dict[str, bool]) -> Evaluate:
        """Wrap an E-step so that each pass is stored, and a rerun recalls it.

        `state` is what the executor carries from one pass to the next. A recalled pass updates it in place.
        """
        if self._folder is None:
            return evaluate

        def evaluate_once(models: Sequence[Model], learn: bool) -> list[Statistics]:
            parameters = _parameter_vector(models)

            def compute() -> _Pass:
                totals = evaluate(models, learn)
                return _Pass(parameters, totals, dict(state))

            def is_of_these_models(stored: Sequence[Any]) -> bool:
                earlier = _Pass(*stored).parameters
                # Another processor rounds an M-step differently, and the totals still serve.
                return earlier.shape == parameters.shape and np.allclose(earlier, parameters, rtol=1e-9, atol=0)

            recalled = _Pass(*self.recall(f"pass {learn}", compute, is_of_these_models))
            state.update(recalled.state)
            return recalled.totals

        return evaluate_once

    def discard(self) -> None:
        if self._folder is not None:
            remove_checkpoint(self._folder)
