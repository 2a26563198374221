"""The directions that best separate the classes' means (Fisher, 1936; Rao, 1948, JRSS B 10).

They maximise the variance between the classes over that within them, W, which is the average of the
fitted covariances. W is F F' + diag(psi), and a thin SVD of F / sqrt(psi) gives its inverse root.
So the cost is linear in the number of responses, unless the covariances are themselves full.
"""

import numpy as np

from frmpy.linalg import Array

# The least psi, as a share of the response's variance, which full covariances would leave at 0.
_FLOOR = 1e-12
# An axis on which the means' variance is less than this, in variances within classes, is none.
_NO_SEPARATION = 1e-10
_POWER_STEPS = 30


def discriminant_axes(
    shares: Array, means: Array, loadings: Array, psi: Array, deviations: Array
) -> tuple[Array, Array]:
    """Return two axes that are uncorrelated, and have unit variance, within the classes.

    K means span at most K - 1 axes. Any that are lacking are principal components of what the
    standardised deviations have left.

    Parameters
    ----------
    shares : (K,) ndarray
    means : (K, D) ndarray
    loadings, psi : (K, D, m) and (K, D) ndarray
        Class k has the covariance L L' + diag(psi).
    deviations : (n, D) ndarray
        Of some rows from their classes' means.

    Returns
    -------
    axes : (D, 2) ndarray
    separation : (0, 1 or 2,) ndarray
        Each discriminant axis's share of the variance between the classes.
    """
    common, unique = np.hstack(list(np.sqrt(shares)[:, None, None] * loadings)), shares @ psi
    variances = unique + np.square(common).sum(1)
    roots = np.sqrt(np.maximum(unique, _FLOOR * variances))[:, None]
    basis, lengths, _ = np.linalg.svd(common / roots, full_matrices=False)

    def power(x: Array, exponent: float) -> Array:
        """Multiply x (D, c) by a power of W / (roots roots')."""
        return x + basis @ (((1 + lengths**2) ** exponent - 1)[:, None] * (basis.T @ x))

    between = power((means - shares @ means).T * np.sqrt(shares) / roots, -0.5)
    whitened, sds, _ = np.linalg.svd(between, full_matrices=False)
    found = int(np.sum(sds[:2] ** 2 > _NO_SEPARATION))
    whitened = whitened[:, :found]
    if found < 2:
        # The responses' regression on the discriminant scores is W times the axes.
        scores = deviations @ (power(whitened, -0.5) / roots)
        rest = (deviations - scores @ (power(whitened, 0.5) * roots).T) / np.sqrt(variances)
        principal = _principal_axes(rest)[:, : 2 - found] / np.sqrt(variances)[:, None]
        whitened = np.linalg.qr(np.hstack([whitened, power(principal * roots, 0.5)]))[0]
    axes = power(whitened, -0.5) / roots
    # Signs are arbitrary; these put the first class on the left and below the last.
    axes *= np.where((means[-1] - means[0]) @ axes < -1e-6, -1, 1)
    return axes, sds[:found] ** 2 / np.sum(sds**2)


def _principal_axes(x: Array) -> Array:
    """Approximate two right singular vectors (D, 2) of x (n, D), by the power method."""
    axes = np.random.default_rng(0).standard_normal((x.shape[1], 2))
    for _ in range(_POWER_STEPS):
        axes = np.linalg.qr(x.T @ (x @ axes))[0]
    return axes
