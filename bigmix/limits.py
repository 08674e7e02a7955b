"""The stated limits. Each is above real use, and is there to turn a mistake into a quick message."""

from typing import NamedTuple

from bigmix.errors import BigmixError


class Limit(NamedTuple):
    """The largest allowed value of one size."""

    what: str
    most: int
    remedy: str = ""

    def require(self, size: int) -> None:
        """Refuse a size above the limit."""
        if size > self.most:
            message = f"The limit on {self.what} is {self.most:,}, but here it is {size:,}. {self.remedy}"
            raise BigmixError(message.strip())


FEATURES = Limit("the number of features", 16_384, "Check feature_dim and which axis is last, or give pca.")
FEATURES_BEFORE_PCA = Limit("the number of features before pca", 2**21, "Coarsen the maps.")
AXIS_ENTRIES = Limit(
    "a wide variable's features times its principal components", 2**24, "Give pca a smaller number of components."
)
COMPONENTS = Limit("the number of components or states", 4096)
COVARIANCE_ENTRIES = Limit(
    "the entries of all covariance matrices", 2**26, "Use covariance_type diag, fewer features or fewer components."
)
CATEGORIES = Limit("the categories of a feature", 65_536, "Is it an id, or a measurement?")
COVARIATES = Limit("the columns of covariates, with lags and categories", 256, "Is one of them an id?")
LOGIT_ENTRIES = Limit(
    "the second derivatives of the transitions or weights", 2**24, "Use fewer covariates, or fewer classes."
)
GROUPS = Limit("the number of groups", 2**24, "Fit the groups in parts.")
CHUNK_BYTES = Limit("the bytes of one source chunk", 2**31, "Store the data in smaller chunks.")
CSV_BYTES = Limit(
    "the bytes of CSV read straight into memory", 2**31, "Convert it first: bigmix ingest INPUT -o data.zarr"
)
CSV_LINE = Limit("the characters of one row of CSV", 2**24, "Is it a text table?")
MISSING_STEPS = Limit(
    "the steps that one chunk's rows and their gaps make",
    10**8,
    'Give a longer step or step="row", or split the sequences.',
)
REMEMBERED_GAP = Limit(
    "the steps of a gap across which the chain remembers its state",
    10**7,
    "Is a time mistyped? Otherwise begin a new sequence after the gap.",
)
PADDED_STEPS = Limit(
    "the steps that pad an array's sequences to the longest", 10**7, "Stack the dimensions into a long table."
)
ERROR_PARAMETERS = Limit("the free parameters for standard errors", 2048, "Fix some, or use covariance_type diag.")
DIFFERENCED_PARAMETERS = Limit(
    "the free parameters for standard errors of a family with no gradient", 64, "Give the family a gradient."
)
STARTS = Limit("n_init", 10_000)
FORECAST_STEPS = Limit("the steps of a forecast", 10**7, "Far ahead, the states are at model.stationary.")
SAMPLE_CHUNKS = Limit("the chunks of a sample", 10**6, "Ask for less, or for larger chunks.")
PADDED_VALUES = Limit("the values of lists, once padded to the longest", 2**28, "Cut the longest ones.")
JOB_FILE_BYTES = Limit("the size of a job file in bytes", 2**20)
MODEL_FILE_BYTES = Limit("the size of a model file in bytes", 2**30)
NESTING = Limit("the nesting of a job or model file", 16)
