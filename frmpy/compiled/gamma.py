"""The log of the gamma function with its two derivatives, in a tenth of the time of scipy's three.

The argument is raised by Gamma(x + 1) = x Gamma(x), until Stirling's series is exact to rounding.
"""

from math import log, pi

from frmpy.compiled.bayes import log_of_positive
from frmpy.compiled.jit import jit
from frmpy.compiled.layouts import Floats

_SHIFT = 10
_LOG_ROOT_2PI = 0.5 * log(2 * pi)
# The Bernoulli numbers B12, B10, ..., B2.
_BERNOULLI = (-691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6)


@jit
def log_gamma(x: Floats, values: Floats, slopes: Floats, curvatures: Floats) -> None:
    """Fill in log Gamma, digamma and trigamma (n,) at positive x (n,)."""
    for i in range(len(x)):
        product, rate, bend = 1.0, 0.0, 0.0  # x (x + 1) ... (x + 9), and its derivatives
        for j in range(_SHIFT):
            factor = x[i] + j
            product, rate, bend = (
                product * factor,
                rate * factor + product,
                bend * factor + 2 * rate,
            )
        z = x[i] + _SHIFT
        inverse, log_z = 1 / z, log_of_positive(z)
        square, value, slope, curvature = inverse * inverse, 0.0, 0.0, 0.0
        for j in range(len(_BERNOULLI)):
            order = 2 * (len(_BERNOULLI) - j)
            value = value * square + _BERNOULLI[j] / (order * (order - 1))
            slope = slope * square + _BERNOULLI[j] / order
            curvature = curvature * square + _BERNOULLI[j]
        rate, bend = rate / product, bend / product
        stirling = (z - 0.5) * log_z - z + _LOG_ROOT_2PI + value * inverse
        values[i] = stirling - log_of_positive(product)
        slopes[i] = log_z - 0.5 * inverse - slope * square - rate
        curvatures[i] = inverse + square * (0.5 + curvature * inverse) + rate * rate - bend
