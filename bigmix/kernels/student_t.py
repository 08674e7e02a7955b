"""From a Gaussian's squared distances to Student's t.

For a distance δ and n degrees of freedom, the log-density is a constant less (n + d) log(1 + δ/n) / 2.
"""

from bigmix.kernels.compiler import kernel
from bigmix.kernels.elementary import log
from bigmix.kernels.loads import add_to, load, load_wide, store
from bigmix.kernels.memory import Floats
from bigmix.kernels.simd import LANES, WIDE, fill, fma, four_totals, maximum, minimum, where


@kernel
def t_terms(halves: Floats, degrees: Floats, logs: Floats) -> None:
    """Replace -δ/2 in `halves` by 1 / (1 + δ/n), and put log(1 + δ/n) into `logs`."""
    for k in range(len(halves)):
        factor = -2.0 / degrees[k]
        for column in range(0, halves.shape[1], WIDE):
            z = minimum(maximum(load_wide(halves, k, column) * factor, 0.0), 1e308)
            inverse = 1.0 / (z + 1.0)
            store(halves, k, column, inverse)
            # The second term restores what rounding the sum lost.
            store(logs, k, column, fma(z - ((z + 1.0) - 1.0), inverse, log(z + 1.0)))


@kernel
def t_log_density(logs: Floats, sizes: Floats, degrees: Floats, constants: Floats, out: Floats) -> None:
    """Compute log-densities from the `logs` of `t_terms`. `sizes` (1, columns) counts the observed features."""
    for k in range(len(logs)):
        for column in range(0, logs.shape[1], WIDE):
            power = (load_wide(sizes, 0, column) + degrees[k]) * -0.5
            store(out, k, column, fma(power, load_wide(logs, k, column), constants[k]))


@kernel
def t_weights(
    inverses: Floats, logs: Floats, sizes: Floats, degrees: Floats, weights: Floats, scaled: Floats, sums: Floats
) -> None:
    """Scale the weights by each row's expected precision, and add to `sums` (K, 8) what n's derivatives need.

    With w = δ / (n + δ), those are the sums of 1, w², d w, d w², and the series of -log(1 - w) from its cube on.
    """
    for k in range(len(weights)):
        zero = fill(0.0)
        count = squares = linear = sized_squares = rest = zero
        for column in range(0, weights.shape[1], LANES):
            r, inverse, d = load(weights, k, column), load(inverses, k, column), load(sizes, 0, column)
            store(scaled, k, column, r * inverse * fma(d, 1.0 / degrees[k], 1.0))
            logarithm = load(logs, k, column)
            is_small = logarithm < 1e-3
            w = where(is_small, logarithm * fma(logarithm, fma(logarithm, 1 / 6, -0.5), 1.0), 1.0 - inverse)
            square = w * w
            cubes = where(is_small, square * w * fma(w, fma(w, 0.2, 0.25), 1 / 3), fma(square, -0.5, logarithm - w))
            count, squares, rest = count + r, fma(r, square, squares), fma(r, cubes, rest)
            linear, sized_squares = fma(r * d, w, linear), fma(r * d, square, sized_squares)
        add_to(sums, k, 0, four_totals((count, squares, linear, sized_squares)))
        add_to(sums, k, 4, four_totals((rest, zero, zero, zero)))
