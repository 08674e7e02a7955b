"""The M-step of the Poisson family, which both EM loops call."""

from bigmix.kernels.compiler import kernel
from bigmix.kernels.loads import at, store
from bigmix.kernels.memory import Floats

LEAST_RATE = 1e-300
# Responsibilities vanish near 1e-308, so a smaller sum of them than this tells nothing.
_NO_COUNT = 1e-250


@kernel
def estimate_rates(counts: Floats, sums: Floats, rates: Floats, first: int, end: int) -> None:
    """Replace rows `first` to `end` of `rates`, which are the components of one model, by their estimates.

    A component with no count keeps its rates. EM never changes a zero, so a rate becomes zero only if its feature is
    zero in all of the data.
    """
    for i in range(rates.shape[1]):
        is_ever_positive = False
        for k in range(first, end):
            is_ever_positive |= at(sums, k, i) != 0
        for k in range(first, end):
            rate = at(rates, k, i)
            stays_positive = is_ever_positive and rate > 0
            if counts[k] >= _NO_COUNT:
                rate = at(sums, k, i) / counts[k]
            if stays_positive and rate < LEAST_RATE:
                rate = LEAST_RATE
            store(rates, k, i, rate)
