"""The normal distribution on intervals, as rounded and censored responses need it.

The tail beyond z is the density times Mills's ratio. That ratio is smooth in t = 4 / (4 + z), so a
polynomial gives it to 11 digits however far out z is, and a loop over it is vectorised.
"""

import numpy as np
from scipy.special import erfcx

from frmpy.compiled.bayes import exp_of_negative, log_of_positive
from frmpy.compiled.jit import inner, jit
from frmpy.compiled.layouts import Floats

# In SDs, a stand-in for infinity.
_FAR = 30.0
_MILLS = np.polynomial.Chebyshev.interpolate(
    lambda t: np.sqrt(np.pi / 2) * erfcx((4 / t - 4) / np.sqrt(2)) / t, 14, [4 / (4 + _FAR), 1]
)
_MILLS_SERIES = tuple(_MILLS.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist())


@inner
def _at_limit(z: float) -> tuple[float, float, float]:
    """Return z within `_FAR`, its density, and its nearer tail, which is negative above zero."""
    z = min(max(z, -_FAR), _FAR)
    density, t, series = exp_of_negative(-z * z / 2) / np.sqrt(2 * np.pi), 4 / (4 + abs(z)), 0.0
    for coefficient in _MILLS_SERIES:
        series = series * t + coefficient
    return z, density, density * series * (-t if z > 0 else t)


@jit
def evaluate(limits: Floats, means: Floats, log_sds: Floats, found: Floats) -> None:
    """Fill in each interval's log-probability, and the means of z and z ** 2 there (3, B, D, m).

    The limits are (2, D, m), the means (D, B, m) and the logs of the SDs (B, D).
    """
    D, B, m = means.shape
    for b in range(B):
        for j in range(D):
            scale = np.exp(-log_sds[b, j])
            for i in range(m):
                low, at_low, below_low = _at_limit((limits[0, j, i] - means[j, b, i]) * scale)
                high, at_high, below_high = _at_limit((limits[1, j, i] - means[j, b, i]) * scale)
                probability = below_high - below_low + (1.0 if low <= 0 < high else 0.0) + 1e-200
                found[0, b, j, i] = log_of_positive(probability)
                found[1, b, j, i] = (at_low - at_high) / probability
                found[2, b, j, i] = 1 + (low * at_low - high * at_high) / probability
