"""Every option of the commands and of job files, declared once."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from bigmix.errors import BigmixError
from bigmix.jobs.option_text import parse_dims, parse_names, parse_pairs, parse_pca, parse_prior, parse_sizes
from bigmix.keywords import DEFAULT_MAX_ITER, DEFAULT_TOL

FORMAT_VERSION = 1
_MOST_FAULTS = 5

Names = Annotated[list[str] | None, BeforeValidator(parse_names)]
Dims = Annotated[str | list[str] | None, BeforeValidator(parse_dims)]


def option(default: object, description: str, **bounds: Any) -> Any:
    """Declare an option. Its description is the help of its flag."""
    return Field(default, description=description, **bounds)


class Section(BaseModel):
    """Options that belong together. A command's options inherit from several sections."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def keywords(self, section: type["Section"]) -> dict[str, Any]:
        """Give the values of one section's options, as keywords of the library."""
        return {name: getattr(self, name) for name in section.model_fields}


class LayoutOptions(Section):
    variables: Names = option(None, "The variables that are features, as a,b.")
    feature_dim: Dims = option(None, "The dimension that holds the features, or several, as lat,lon.")
    time: str | None = option(None, "HMM: the dimension of time, or the variable that orders a table.")
    sequence: str | None = option(None, "HMM: the variable that names each row's sequence.")
    step: str | None = option(None, "HMM: the time between steps, such as 1h, or row; by default the times give it.")
    sample_weight: str | None = option(None, "The variable that holds frequency weights.")


class ReadingOptions(Section):
    na_values: Names = option(None, "More words or numbers that mean a missing value, as a,b.")
    group: str | None = option(None, "NetCDF and Zarr: the group that holds the variables.")
    units: Annotated[dict[str, str] | None, BeforeValidator(parse_pairs)] = option(
        None, "The units of variables whose file gives none, as wind=degrees."
    )
    absent_chunks: Literal["missing", "data"] | None = option(
        None, "Zarr: missing or data, for what a chunk that is not there means."
    )
    separator: str | None = option(None, "CSV: the character between cells, or tab or space.")
    header_line: int | None = option(None, "CSV: the line that holds the names, or 0 if none does.", ge=0)
    encoding: str | None = option(None, "CSV: the encoding, if it is not UTF-8.")
    decimal: Literal[".", ","] | None = option(None, "CSV: the decimal mark.")
    thousands: str | None = option(None, "CSV: the mark between groups of digits.")
    date_order: Literal["dmy", "mdy"] | None = option(None, "CSV: dmy if the day comes first, or mdy.")
    date_format: str | None = option(None, "CSV: the form of dates, such as %d.%m.%y.")
    text_columns: Names = option(None, "CSV: columns to keep as text, as a,b.")


class IngestOptions(Section):
    variables: Names = option(None, "The variables to keep, as a,b.")
    feature_dim: Dims = option(None, "The dimensions to keep whole in each chunk, as a,b.")
    time: str | None = option(None, "Sort a long table by this variable, within each sequence.")
    sequence: str | None = option(None, "Sort a long table by this variable first.")
    overwrite: bool = option(False, "Replace an earlier bigmix result.")
    scratch: str | None = option(None, "The folder for the sort's files; by default the output's.")


class Ingest(IngestOptions, ReadingOptions):
    input: str
    output: str

    @property
    def sort_keys(self) -> list[str]:
        """The variables to sort a long table by, in order."""
        return [key for key in (self.sequence, self.time) if key is not None]


class Input(LayoutOptions, ReadingOptions):
    input: str


class StartOptions(Section):
    covariance_type: str = option("full", "full, tied, diag, spherical, or an installed type.")
    start_from: str | None = option(None, "Refine this model instead of starting afresh. It may be the output.")
    fixed: Names = option(None, "The parameters of that model to hold, as a,b.")


class FitOptions(Section):
    family: Annotated[str | dict[str, str], BeforeValidator(parse_pairs)] = option(
        "gaussian",
        "gaussian, student_t, gaussian_mixture, gamma, von_mises, poisson, negative_binomial, bernoulli, categorical "
        "or an installed one; or by variable, as a+b=gaussian,c=poisson.",
    )
    by: Names = option(None, "Fit each group by itself: dimensions, as lat,lon, or one variable of a table.")
    labels: str | None = option(None, "The variable that holds the components or states that are known.")
    covariates: Names = option(None, "What Gaussian means and Poisson rates depend on, as 'price,cycle(1 year)'.")
    lags: int = option(0, "HMM: the earlier steps that Gaussian means depend on.", ge=0)
    transition_covariates: Names = option(None, "HMM: what the transitions depend on, as a,b.")
    weight_covariates: Names = option(None, "Mixture: what the weights depend on, as a,b.")
    n_mix: int = option(2, "The Gaussians in each component of gaussian_mixture.", ge=1)
    standardize: bool = option(False, "Give each real feature zero mean and unit variance first.")
    pca: Annotated[int | float | dict[str, int | float] | None, BeforeValidator(parse_pca)] = option(
        None, "The principal components, or the share of variance, to keep of each variable; or as temp=5,salt=3."
    )
    align_to: str | None = option(None, "Number the components as this model does. It may be the output.")
    prior: Annotated[Literal["auto", "weak", "none"] | float, BeforeValidator(parse_prior)] = option(
        "auto", "weak; none, for plain maximum likelihood; or a strength. auto is weak, or as in --start-from."
    )
    prior_model: str | None = option(None, "The model that gives the observations of --prior. It may be the output.")
    outliers: Literal["set_aside", "keep"] | None = option(
        None,
        "set_aside leaves isolated wild rows out, and keep fits them. By default set_aside, or as in --start-from.",
    )
    noise: bool = option(False, "Mixture: add a last component that is uniform on the box of the data.")
    pseudo_count: float = option(0.0, "Add this to the count of each category and transition.", ge=0)
    n_init: int | None = option(None, "The number of starts; by default bigmix chooses.", ge=1)
    seed: int = option(0, "The seed of every random choice.", ge=0)
    max_iter: int = option(DEFAULT_MAX_ITER, "The most EM steps on the whole data.", ge=0)
    tol: float = option(DEFAULT_TOL, "Stop at this change in log-likelihood per observation.", ge=0)
    reg_covar: float | None = option(
        None, "Add this to each variance. By default a floor follows the data's scale.", ge=0
    )


class MethodOptions(Section):
    method: Literal["scaled", "log"] = option("scaled", "HMM: scaled or log; both are exact.")


class ChainOptions(MethodOptions):
    initial: Literal["free", "stationary", "uniform"] | None = option(
        None, "HMM: the start is free, stationary or uniform. By default it is free, or as in --start-from."
    )


class SelectOptions(Section):
    kind: Literal["mixture", "hmm"] = option("mixture", "mixture or hmm.")
    covariance_type: Names = option(None, "The types to compare, as a,b; by default all four.")
    criterion: Literal["bic", "aic", "held_out"] = option("bic", "bic, aic or held_out.")
    held_out: float | None = option(None, "The share of observations, or of sequences, to leave out.", gt=0, lt=1)


class Select(Input, SelectOptions, FitOptions, ChainOptions):
    n_components: Annotated[list[int], BeforeValidator(parse_sizes)]


class InferenceOptions(Section):
    standard_errors: bool = option(False, "Store the parameters' standard errors with the model, in one more pass.")


class FitSection(StartOptions, FitOptions, ChainOptions, InferenceOptions):
    kind: Literal["mixture", "hmm"] = "mixture"
    n_components: int | None = Field(None, ge=1)
    n_states: int | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _has_one_size(self) -> Self:
        if self.kind == "hmm":
            wanted = "n_states"
            other = "n_components"
        else:
            wanted = "n_components"
            other = "n_states"
        if getattr(self, wanted) is None or getattr(self, other) is not None:
            raise ValueError(f"kind {self.kind} needs {wanted}, and takes no {other}")
        return self

    @property
    def size(self) -> int:
        return self.n_components or self.n_states or 0


class ScoreOptions(MethodOptions):
    outputs: Names = option(None, "The result variables, as a,b.")
    keep: Names = option(None, "Variables of the input to carry into the results, as a,b.")
    dtype: Literal["float32", "float64"] = option("float64", "float32 or float64: the type of real outputs.")
    unseen: Literal["error", "missing"] = option("error", "error or missing: what a category that the model lacks is.")
    overwrite: bool = option(False, "Replace an earlier bigmix result, even one that could be appended to.")
    append_along: str | None = option(
        None, "Score only what the input has gained along this dimension; row, in a table."
    )
    min_mean_log_density: float | None = option(None, "Publish nothing if the batch's mean log-density is lower.")
    max_missing_share: float | None = option(
        None, "Publish nothing if a larger share of the batch is missing.", ge=0, le=1
    )


class ScoreSection(ScoreOptions):
    output: str


class Cluster(Section):
    workers: int | None = option(None, "Start a local cluster of this many processes.", ge=1, le=1024)
    memory_limit: str | None = option(None, "The memory of each local worker, such as 2GiB.")
    scheduler: str | None = option(None, "Join the Dask cluster at this address.")
    scheduler_file: str | None = option(None, "Join the Dask cluster that this file describes.")
    wait: float = option(10.0, "Seconds to wait for the scheduler; six times that for its first worker.", gt=0)

    @model_validator(mode="after")
    def _is_one_cluster(self) -> Self:
        choices = [choice for choice in (self.workers, self.scheduler, self.scheduler_file) if choice is not None]
        if len(choices) > 1:
            raise ValueError("give only one of workers, scheduler and scheduler_file")
        if self.memory_limit is not None and self.workers is None:
            raise ValueError("memory_limit is for a local cluster, so it needs workers")
        return self


class Job(Input):
    version: int = FORMAT_VERSION
    model: str
    fit: FitSection | None = None
    score: ScoreSection | None = None
    report: str | None = None
    cluster: Cluster = Cluster()
    records: str | None = None

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if self.fit is None and self.score is None:
            raise ValueError("a job needs fit, score or both")
        return self

    @property
    def kept_variables(self) -> list[str]:
        """The variables of the input that the scores are to carry."""
        if self.score is None:
            return []
        return self.score.keep or []


S = TypeVar("S", bound=Section)


def _hint(path: tuple[str | int, ...]) -> str:
    """Suggest the known key that an unknown one may be a misspelling of."""
    known = [name for section in (Job, FitSection, ScoreSection, Cluster) for name in section.model_fields]
    matches = difflib.get_close_matches(str(path[-1]), known, n=1)
    if not matches or matches[0] in path:
        return ""
    return f" (is it {matches[0]!r}?)"


def _in_words(fault: Mapping[str, Any]) -> str:
    """Describe one of pydantic's errors."""
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        return f"unknown key {key!r}{_hint(fault['loc'])}"
    if fault["type"] == "missing":
        return f"the key {key!r} is required"

    message = fault["msg"].removeprefix("Value error, ")
    if not key:
        return message
    if isinstance(fault["input"], dict):
        return f"{key}: {message}"
    return f"{key}: {message}, not {fault['input']!r:.80}"


def checked(section: type[S], values: object, source: str = "Bad options") -> S:
    """Convert and check the values of a section. A refusal begins with `source`."""
    try:
        return section.model_validate(values)
    except ValidationError as error:
        # Unknown keys come first, since a misspelled key is also a missing one.
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        descriptions = [_in_words(fault) for fault in faults[:_MOST_FAULTS]]
        raise BigmixError(f"{source}: {'; '.join(descriptions)}.") from None
