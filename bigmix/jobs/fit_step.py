"""Fitting an input into a model file."""

from functools import cached_property
from typing import Any, cast

import xarray as xr

from bigmix.api.fit import warn_of
from bigmix.api.model_files import load, open_model_file
from bigmix.api.standard_errors import standard_errors
from bigmix.em.fit import Fit
from bigmix.emissions.noise import n_clusters_of
from bigmix.errors import BigmixError
from bigmix.fitting.options import Callback
from bigmix.groups.trainer import trainer_for
from bigmix.jobs import spec
from bigmix.models import Model
from bigmix.models.prior import Prior, PriorKeyword, reference_of
from bigmix.models.serialise import model_hash
from bigmix.models.spec import ModelSpec
from bigmix.storage.checkpoint import Checkpoint, remove_checkpoint
from bigmix.storage.location import Location
from bigmix.storage.lock import Confirm
from bigmix.storage.model_file import ModelFile, require_model_path, write_model_file

# A model file's fingerprint has these layout keys even if they are not given, and any other only if it is.
_ALWAYS_HASHED = ("variables", "feature_dim", "time", "sequence", "step", "sample_weight")


def earlier_model(path: str | None, output: Location | None) -> Model | None:
    """Load a model that a fit builds on. The first run of a job that builds on its own output has none yet."""
    if path is None:
        return None
    location = Location.of(path)
    if location == output and not location.exists():
        return None
    return load(path)


def _variables_in(key: str, data: xr.Dataset) -> str | tuple[str, ...]:
    """Read `a+b` as two variables that share a family, unless one variable has that name."""
    if "+" not in key or key in data.variables:
        return key
    return tuple(name.strip() for name in key.split("+"))


def _prior_keywords(options: spec.FitOptions, output: Location | None) -> dict[str, PriorKeyword]:
    """Make the keyword `prior` of two options, or leave it to its default."""
    if isinstance(options.prior, str):
        if options.prior_model is not None:
            raise BigmixError("prior_model needs the number of observations that it gives, as prior.")
        words: dict[str, PriorKeyword] = {"weak": "weak", "none": None}
        return {"prior": words[options.prior]} if options.prior in words else {}

    reference = earlier_model(options.prior_model, output)
    if reference is None and options.prior_model is not None:  # A job's first run has no model to draw towards yet.
        return {}
    return {"prior": Prior(options.prior, reference)}


def fitting_keywords(
    options: spec.FitSection | spec.Select, output: Location | None, data: xr.Dataset
) -> dict[str, Any]:
    """Turn the options that a fit and a selection share into keywords of the library."""
    keywords = {**options.keywords(spec.FitOptions), **options.keywords(spec.ChainOptions)}
    if isinstance(options.family, dict):
        keywords["family"] = {_variables_in(key, data): family for key, family in options.family.items()}
    keywords["align_to"] = earlier_model(options.align_to, output)
    del keywords["prior"], keywords["prior_model"]
    return keywords | _prior_keywords(options, output)


def _require_same_kind_and_size(start: Model, options: spec.FitSection) -> None:
    size = n_clusters_of(start.representative.emission)
    if start.kind != options.kind or size != options.size:
        raise BigmixError(
            f"start_from is a {start.kind} of size {size}, but the fit is of a {options.kind} of size {options.size}."
        )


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
        self._data = data
        self._layout = layout
        self._options = options
        self._target = Location.of(output)
        require_model_path(self._target)

        keywords = fitting_keywords(options, self._target, data)
        keywords.update(layout, fixed=options.fixed, callback=callback)
        family = keywords.pop("family")
        self._reference: Model | None = keywords["align_to"]
        self._start = earlier_model(options.start_from, self._target)

        if self._start is not None:
            _require_same_kind_and_size(self._start, options)
            self.trainer = trainer_for(self._start, data, [], keywords)
        else:
            if options.start_from:
                keywords["fixed"] = None  # A job's first run has no parameters to hold yet.
            forms = [(options.size, options.covariance_type)]
            self.trainer = trainer_for(ModelSpec(options.kind, family), data, forms, keywords)

        if options.standard_errors:
            self.trainer.require_one_model("standard_errors", "Choose a group with .sel, in Python.")

    def _hashes_of_earlier_models(self) -> list[str]:
        """Hash the models that the fit builds on. Its own output is left out, or a finished job would look changed."""
        hashes = []
        earlier_models = (
            (self._options.start_from, self._start),
            (self._options.align_to, self._reference),
            (self._options.prior_model, reference_of(self.trainer.problem.options.prior)),
        )
        for path, model in earlier_models:
            if path and model is not None and Location.of(path) != self._target:
                hashes.append(model_hash(model.scorer))
        return hashes

    @cached_property
    def _identity(self) -> str | None:
        """The fingerprint that the model file stores. The nesting and order of its facts are file format."""
        layout = dict.fromkeys(_ALWAYS_HASHED)
        layout.update({key: value for key, value in self._layout.items() if value is not None})
        request = (self._options.model_dump(exclude_defaults=True), layout, self._hashes_of_earlier_models())

        observations = self.trainer.problem.observations
        features = sorted(map(str, observations.features))
        # The model remembers its na_values, so they count even if no cell of the input matches them.
        na_values = observations.schema.reading.get("na_values", ())
        return self.trainer.identity((request, features, *na_values))

    @cached_property
    def _stored(self) -> ModelFile | None:
        """The model file as it was before this run. It is None if that is missing or damaged, and the fit then runs."""
        try:
            return open_model_file(self._target)
        except BigmixError:
            return None

    @property
    def replaces_a_model(self) -> bool:
        if self._stored is None:
            return False
        return self._identity is None or self._stored.fingerprint != self._identity

    def _fit_and_save(self, checkpoint_folder: Location, confirm: Confirm) -> ModelFile:
        checkpoint = Checkpoint(checkpoint_folder, self.trainer.fingerprint())
        errors = None
        with self.trainer.snapshot.watching(checkpoint.discard):
            fit = warn_of(cast(Fit, self.trainer.run(checkpoint)[0]))
            if self._options.standard_errors:
                errors = standard_errors(fit, data=self._data, method=self._options.method, **self._layout)
        confirm()
        write_model_file(fit, self._target, self._identity, errors)
        return open_model_file(self._target)

    def run(self, confirm: Confirm) -> tuple[Model, dict[str, Any]]:
        """Fit, unless the file already holds this fit. Give the model and its summary."""
        checkpoint_folder = self._target.beside("checkpoint")
        if self._stored is not None and not self.replaces_a_model:
            file = self._stored
            status = "already done"
        else:
            file = self._fit_and_save(checkpoint_folder, confirm)
            status = "written"
        remove_checkpoint(checkpoint_folder)

        summary = {
            **(file.fit or {}),
            "model_hash": model_hash(file.model.scorer),
            "output": str(self._target),
            **file.errors_as_lists,
            "status": status,
        }
        return file.model, summary
