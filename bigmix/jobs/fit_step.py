"""Fitting an input into a model file."""

from contextlib import suppress
from functools import cached_property, partial
from typing import Any, cast

import xarray as xr

from bigmix.api.fit import warn_of
from bigmix.api.model_files import load, open_model_file
from bigmix.api.standard_errors import standard_errors
from bigmix.em.fit import Fit
from bigmix.errors import BigmixError
from bigmix.fitting.options import Callback
from bigmix.groups.trainer import GroupTrainer, trainer_for
from bigmix.jobs import spec
from bigmix.models import Model
from bigmix.models.serialise import model_hash
from bigmix.models.spec import ModelSpec
from bigmix.storage.checkpoint import Checkpoint, remove_checkpoint
from bigmix.storage.location import Location
from bigmix.storage.lock import Confirm
from bigmix.storage.model_file import ModelFile, require_model_path, write_model_file

# A model file's fingerprint has these layout keys even if they are not given, and any other only if it is.
_ALWAYS_HASHED = ("variables", "feature_dim", "time", "sequence", "step", "sample_weight")


def earlier_model(path: str | None, output: Location | None) -> Model | None:
    """The first run of a job that builds on its own output has no model yet."""
    return None if path is None or (Location.of(path) == output and not Location.of(path).exists()) else load(path)


def fitting_keywords(options: Any, output: Location | None, data: xr.Dataset) -> dict[str, Any]:
    keywords = {**options.keywords(spec.FitOptions), **options.keywords(spec.ChainOptions)}
    if isinstance(family := options.family, dict):
        groups = {
            key: tuple(map(str.strip, key.split("+"))) for key in family if "+" in key and key not in data.variables
        }
        keywords["family"] = {groups.get(key, key): name for key, name in family.items()}
    return {**keywords, "align_to": earlier_model(options.align_to, output)}


class FitStep:
    """The checked plan for one model file. Making it reads no observation and writes nothing."""

    def __init__(
        self,
        data: xr.Dataset,
        layout: dict[str, Any],
        options: spec.FitSection,
        output: str,
        callback: Callback | None = None,
    ) -> None:
        self._target = Location.of(output)
        self._errors_of: Any = (
            partial(standard_errors, data=data, method=options.method, **layout) if options.standard_errors else None
        )
        require_model_path(self._target)
        keywords = {
            **fitting_keywords(options, self._target, data),
            **layout,
            "fixed": options.fixed,
            "callback": callback,
        }
        family, start = keywords.pop("family"), earlier_model(options.start_from, self._target)
        if start is None:
            keywords["fixed"] = None if options.start_from else options.fixed
            self.trainer = trainer_for(
                ModelSpec(options.kind, family), data, [(options.size, options.covariance_type)], keywords
            )
        elif (start.kind, start.n_components) != (options.kind, options.size):
            raise BigmixError(
                f"start_from is a {start.kind} of size {start.n_components}, "
                f"but the fit is of a {options.kind} of size {options.size}."
            )
        else:
            self.trainer = trainer_for(start, data, [], keywords)
        if options.standard_errors and isinstance(self.trainer, GroupTrainer):
            raise BigmixError("standard_errors cannot be used with by. Choose a group with .sel, in Python.")
        # The last model is this job's own output, so it must not make a finished job look changed.
        earlier = (options.start_from, start), (options.align_to, keywords["align_to"])
        models = [model for path, model in earlier if path and Location.of(path) != self._target]
        given = {key: value for key, value in layout.items() if value is not None}
        layout = dict.fromkeys(_ALWAYS_HASHED) | given
        facts = (
            options.model_dump(exclude_defaults=True),
            layout,
            [model and model_hash(model.scorer) for model in models],
        )
        # The model is to remember these, even if the input holds none.
        na_values = self.trainer.problem.observations.schema.reading.get("na_values", ())
        self._facts = facts, sorted(map(str, self.trainer.problem.observations.features)), *na_values

    @cached_property
    def _identity(self) -> str | None:
        return self.trainer.identity(self._facts)

    @cached_property
    def _stored(self) -> ModelFile | None:
        with suppress(BigmixError):  # No model, or a damaged one, is made again.
            return open_model_file(self._target)
        return None

    @property
    def replaces_a_model(self) -> bool:
        return self._stored is not None and (self._identity is None or self._stored.fingerprint != self._identity)

    def run(self, confirm: Confirm) -> tuple[Model, dict[str, Any]]:
        folder = self._target.beside("checkpoint")
        stored = self._stored
        was_done = stored is not None and not self.replaces_a_model
        if stored is None or not was_done:
            checkpoint = Checkpoint(folder, self.trainer.fingerprint())
            with self.trainer.snapshot.watching(checkpoint.discard):
                fit = warn_of(cast(Fit, self.trainer.run(checkpoint)[0]))
                errors = self._errors_of(fit) if self._errors_of else None
            confirm()
            write_model_file(fit, self._target, self._identity, errors)
            stored = open_model_file(self._target)
        remove_checkpoint(folder)
        summary = {**(stored.fit or {}), "model_hash": model_hash(stored.model.scorer), "output": str(self._target)}
        return stored.model, {**summary, **stored.errors_as_lists, "status": "already done" if was_done else "written"}
