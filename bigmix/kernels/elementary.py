"""exp, log, sine and cosine across lanes. The C library's do not vectorise."""

import math

import numpy as np

from bigmix.kernels.compiler import step
from bigmix.kernels.simd import (
    Lanes,
    exponent_field_plus_two_to_52,
    fma,
    low_bits_as_exponent,
    mantissa,
    polynomial,
    where,
)

EXP_CUTOFF = -708.0
"""Below this, exp gives zero: a subnormal result costs a hundred times an ordinary one."""

# The high part ends in zeros, so its product with an exponent is exact.
_LOG_TWO_HIGH = 6.93147180369123816490e-01
_LOG_TWO_LOW = 1.90821492927058770002e-10
# Adding this rounds to a whole number, and leaves that number's exponent field in the low bits.
_ROUNDER = 1.5 * 2.0**52 + 1023
# Chebyshev fit of (exp(r) - 1 - r) / r^2 on |r| <= log(2) / 2, highest power first.
_EXP_SERIES = (
    2.5100375832561234e-08,
    2.7620075879983367e-07,
    2.7557268480310024e-06,
    2.4801521322368692e-05,
    0.00019841269863040545,
    0.0013888888917196719,
    0.008333333333330065,
    0.041666666666624164,
    0.16666666666666669,
    0.5000000000000001,
)
_ATANH_SERIES = tuple(2.0 / power for power in range(21, 1, -2))
_TWO_PI_HIGH = 6.283185303211212
_TWO_PI_MIDDLE = 3.968374295837407e-09
_TWO_PI_LOW = 2.2884754904439327e-17
_SINE_SERIES = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(11, -1, -1))
_COSINE_SERIES = tuple((-1) ** n / math.factorial(2 * n) for n in range(11, -1, -1))


@step
def exp(x: Lanes) -> Lanes:
    """Compute exp to 2 ulp for x up to 709. It is zero below `EXP_CUTOFF`, and NaN stays NaN."""
    rounded = fma(x, 1.4426950408889634, _ROUNDER)
    power = rounded - _ROUNDER
    rest = fma(power, -_LOG_TWO_LOW, fma(power, -_LOG_TWO_HIGH, x))
    fraction = fma(polynomial(_EXP_SERIES, rest), rest * rest, rest)
    scale = low_bits_as_exponent(rounded)
    return where(x < EXP_CUTOFF, 0.0, fma(fraction, scale, scale))


@step
def log(x: Lanes) -> Lanes:
    """Compute log to 2 ulp for finite, normal x. It is -inf for anything that is not above zero."""
    fraction = mantissa(x)
    power = exponent_field_plus_two_to_52(x) - (2.0**52 + 1023)
    is_high = fraction > 1.4142135623730951
    offset = where(is_high, fraction * 0.5, fraction) - 1.0
    power = where(is_high, power + 1.0, power)
    # log(1 + f) = 2 atanh(s) with s = f / (2 + f); 2 s = f - s f keeps the leading term exact.
    s = offset / (offset + 2.0)
    square = s * s
    correction = s * (square * polynomial(_ATANH_SERIES, square) - offset)
    value = fma(power, _LOG_TWO_HIGH, offset + fma(power, _LOG_TWO_LOW, correction))
    return where(x > 0.0, value, -np.inf)


@step
def sine_and_cosine(x: Lanes) -> tuple[Lanes, Lanes]:
    """Compute both to 1e-15, from the series of half the angle. NaN stays NaN."""
    turns = fma(x, 1 / (2 * np.pi), 1.5 * 2.0**52) - 1.5 * 2.0**52
    half = fma(turns, -_TWO_PI_LOW, fma(turns, -_TWO_PI_MIDDLE, fma(turns, -_TWO_PI_HIGH, x))) * 0.5
    sine = half * polynomial(_SINE_SERIES, half * half)
    cosine = polynomial(_COSINE_SERIES, half * half)
    return (sine + sine) * cosine, (cosine - sine) * (cosine + sine)
