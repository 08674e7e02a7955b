"""One fit, from data to `Fit`."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from bigmix.chunked.sampling import draw_sample
from bigmix.emissions.contract import Form, Rules
from bigmix.emissions.covariance import covariance_type_named
from bigmix.errors import BigmixWarning
from bigmix.fitting.em import DEFAULT_MAX_ITER, DEFAULT_TOL, Ascent, Settings, passes, require_number
from bigmix.fitting.fit import Fit, outcome
from bigmix.fitting.starts import best_start
from bigmix.labelled.containers import Data
from bigmix.labelled.observations import Blank, Observations, observe
from bigmix.labelled.scoring import passes_over
from bigmix.models import Model
from bigmix.models.encoding import model_hash
from bigmix.storage.checkpoint import Checkpoint
from bigmix.storage.identity import fingerprint

Callback = Callable[[Fit], object]

_SAMPLE_SIZE = {"mixture": 20_000, "hmm": 50_000}


@dataclass(frozen=True)
class Trainer:
    subject: Model | Blank
    observations: Observations
    form: Form
    settings: Settings
    seed: int
    method: str

    @classmethod
    def of(cls, kind: Any, data: Data, size: int, keywords: Mapping[str, Any]) -> "Trainer":
        rest = dict(keywords)
        settings = Settings(
            rest.pop("max_iter", DEFAULT_MAX_ITER), rest.pop("tol", DEFAULT_TOL), Rules(rest.pop("reg_covar", None))
        )
        form, seed, method = (
            Form(size, rest.pop("covariance_type", "full")),
            rest.pop("seed", 0),
            rest.pop("method", "scaled"),
        )
        require_number("n_states" if kind == "hmm" else "n_components", size, 1, whole=True)
        require_number("seed", seed, 0, whole=True)
        covariance_type_named(form.covariance_type)
        subject = kind if isinstance(kind, Model) else Blank(kind, rest.pop("family", "gaussian"))
        return cls(subject, observe(data, rest, subject), form, settings, seed, method)  # type: ignore[arg-type]

    @property
    def kind(self) -> str:
        return self.subject.kind

    def fingerprint(self) -> str | None:
        subject = model_hash(self.subject) if isinstance(self.subject, Model) else asdict(self.subject)
        facts = (
            subject,
            asdict(self.observations.schema),
            asdict(self.form),
            asdict(self.settings),
            self.seed,
            self.method,
        )
        return fingerprint(self.observations.source.inputs, facts)

    def run(self, callback: Callback | None, checkpoint: Checkpoint) -> Fit:
        source, subject = self.observations.source, self.subject
        with source.places.naming_faults():
            evaluate = passes_over(source, subject, self.form.n_components, self.method)
            evaluate.blocks.keep_if_small()
            start: Any = subject
            if isinstance(subject, Blank):
                families = subject.families(self.observations.schema.features)

                def choose() -> Model:
                    sample = draw_sample(
                        evaluate.blocks, _SAMPLE_SIZE[subject.kind], self.seed, families, subject.kind == "hmm"
                    )
                    return best_start(sample, families[0], self.form, self.settings, self.seed)

                start = checkpoint.recall("start", choose)
            ascent = Ascent(start.replace(schema=self.observations.schema), self.settings)
            for _ in passes([ascent], checkpoint.remembering(evaluate)):
                if callback is not None:
                    callback(outcome(ascent, start is not subject))
        fit = outcome(ascent, start is not subject)
        for text in fit.warnings:
            warnings.warn(text, BigmixWarning, stacklevel=4)
        return fit
