"""Fitting an input into a model file."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import xarray as xr

from bigmix.errors import BigmixError
from bigmix.fitting.fit import Fit
from bigmix.jobs import spec
from bigmix.models import Model
from bigmix.models.encoding import model_hash
from bigmix.storage.checkpoint import Checkpoint
from bigmix.storage.location import Location
from bigmix.storage.lock import Confirm
from bigmix.storage.model_file import read_model_file, require_file_path, write_model_file
from bigmix.training.trainer import Trainer


class Fitting:
    """The checked plan for one model file. Making it reads no observation and writes nothing."""

    def __init__(self, data: xr.Dataset, layout: dict[str, Any], options: spec.Fit, output: str) -> None:
        self._target = Location.of(output)
        require_file_path(self._target)
        keywords = {**options.keywords(spec.Fitting), **options.keywords(spec.Method), **layout}
        self.trainer = Trainer.of(options.kind, data, options.size, keywords)

    def run(self, confirm: Confirm, callback: Callable[[Fit], object]) -> tuple[Model, dict[str, Any]]:
        fingerprint, folder, stored = self.trainer.fingerprint(), self._target.beside("checkpoint"), None
        with suppress(BigmixError):  # No model, or a damaged one, is made again.
            stored = read_model_file(self._target)
        was_done = stored is not None and fingerprint is not None and stored.fingerprint == fingerprint
        if stored is None or not was_done:
            fit = self.trainer.run(callback, Checkpoint(folder, fingerprint))
            confirm()
            write_model_file(fit, self._target, fingerprint)
            stored = read_model_file(self._target)
        folder.remove()
        summary = {**(stored.fit or {}), "model_hash": model_hash(stored.model), "output": self._target.url}
        return stored.model, {**summary, "status": "already done" if was_done else "written"}
