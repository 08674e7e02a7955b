"""A fit's checkpoint: a folder with what each read of the data gave.

A fit is a function of those results alone. So a rerun replays them and arrives at the same bits,
whatever state the optimiser keeps.
"""

import json
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bigmix.emissions.base import Statistics
from bigmix.errors import BigmixError
from bigmix.fitting.em import Evaluate
from bigmix.models import Model
from bigmix.models.serialise import encode
from bigmix.storage import records
from bigmix.storage.location import Location

FORMAT_VERSION = 1
_HEADER = "checkpoint.json"
# What the files call each part of an executor's state.
_STATE_KEYS = {"tries_boundaries": "tries_seams"}


def _parameters(models: Sequence[Model]) -> np.ndarray:
    return np.concatenate([array.values.ravel() for model in models for array in encode(model)[0].values()])


class Checkpoint:
    """With no folder or no fingerprint, it keeps nothing."""

    def __init__(self, folder: Location | None = None, fingerprint: str | None = None) -> None:
        self._folder = folder if fingerprint else None
        self._count, self._is_replaying = 0, True
        if self._folder is None:
            return
        header = {"bigmix_format": "checkpoint", "bigmix_format_version": FORMAT_VERSION, "fingerprint": fingerprint}
        found = (self._folder / _HEADER).read_json()
        if found == header:
            return
        if found is None and not self._folder.is_vacant():
            raise BigmixError(f"{folder} exists and is not a bigmix checkpoint. Choose another path.")
        self._empty()
        (self._folder / _HEADER).write(json.dumps(header).encode())

    def _empty(self) -> None:
        assert self._folder is not None
        for name in set(self._folder.names()) - {_HEADER}:
            (self._folder / name).remove()

    def recall(self, label: str, compute: Callable[[], Any], holds: Callable[[Any], bool] = lambda _: True) -> Any:
        """The next stored result if it is this one and `holds`; otherwise compute it, and store it."""
        if self._folder is None:
            return compute()
        file, self._count = self._folder / f"{self._count}.npz", self._count + 1
        if self._is_replaying:
            try:
                stored_label, value = records.loads(file.read())
                if stored_label == label and holds(value):
                    return value
            except (FileNotFoundError, EOFError, zipfile.BadZipFile):
                pass
        self._is_replaying, value = False, compute()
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
                return [asked, evaluate(models, learn), {_STATE_KEYS[name]: value for name, value in state.items()}]

            _, totals, left = self.recall(f"pass {learn}", compute, holds)
            state.update({name: left[_STATE_KEYS[name]] for name in state})
            return totals

        return evaluate if self._folder is None else evaluate_once

    def discard(self) -> None:
        if self._folder is not None:
            self._empty()  # The header goes last, so that what is left is always known as ours.
            self._folder.remove()
