"""Arguments and flags that several commands share. Each flag is a keyword of the library."""

from typing import Annotated

from typer import Argument, Option

_LAYOUT, _FIT, _CLUSTER = "Layout", "Fitting", "Cluster"

Input = Annotated[str, Argument(metavar="INPUT", help="A Zarr store or a NetCDF file.")]
ModelPath = Annotated[str, Argument(metavar="MODEL", help="A model file.")]
ModelOutput = Annotated[str, Option("--output", "-o", help="The model file to write.")]
StoreOutput = Annotated[str, Option("--output", "-o", help="The Zarr store to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier bigmix result.")]
Json = Annotated[bool, Option("--json", help="Print the summary as one JSON object.")]

Variables = Annotated[str | None, Option(help="The variables that are features, as a,b.", rich_help_panel=_LAYOUT)]
FeatureDim = Annotated[str | None, Option(help="The dimension that holds the features.", rich_help_panel=_LAYOUT)]

Time = Annotated[
    str | None, Option(help="HMM: the dimension of time, or the variable that orders a table.", rich_help_panel=_LAYOUT)
]
Sequence = Annotated[
    str | None, Option(help="HMM: the variable that names each row's sequence.", rich_help_panel=_LAYOUT)
]
Method = Annotated[str, Option(help="HMM: scaled or log; both are exact.")]

Family = Annotated[str, Option(help="The family of the components.", rich_help_panel=_FIT)]
CovarianceType = Annotated[str, Option(help="full, tied, diag or spherical.", rich_help_panel=_FIT)]
Seed = Annotated[int, Option(help="The seed of every random choice.", rich_help_panel=_FIT)]
MaxIter = Annotated[int, Option(help="The most EM steps on the whole data.", rich_help_panel=_FIT)]
Tol = Annotated[float, Option(help="Stop at this change in log-likelihood per observation.", rich_help_panel=_FIT)]
RegCovar = Annotated[
    float | None,
    Option(help="Add this to each variance. By default a floor follows the data's scale.", rich_help_panel=_FIT),
]

Workers = Annotated[
    int | None, Option(min=1, help="Start a local cluster of this many processes.", rich_help_panel=_CLUSTER)
]
Scheduler = Annotated[str | None, Option(help="Join the Dask cluster at this address.", rich_help_panel=_CLUSTER)]


def names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]
