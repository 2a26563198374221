"""Spurious classes within one population, where a formula gives each population its own spread.

A class may be ample in all, and yet a spike of three rows in one site. Each site is therefore
judged as it would be if it were fitted alone. Its indicator is linear in the log-SD's columns, so
the sums that the M-step needs already hold its totals.
"""

import numpy as np

from frmpy.compiled.layouts import NARROW, ROWS_PER_DIMENSION
from frmpy.components.predictors import Predictors
from frmpy.linalg import Array

# With fewer rows a class is absent from a population, where its SD then describes nobody.
_PRESENT = 0.5
_ROUNDING = 1e-9


class Populations:
    """The L sets of rows that the dummies of a table of log-SDs mark out.

    Attributes
    ----------
    indicators : (s, L) ndarray
        Their coefficients on the table's basis. L is 0 if it has no columns of 0 and 1.
    """

    def __init__(self, log_sds: Predictors) -> None:
        basis, found = log_sds.basis, []
        designs = dict.fromkeys(p.design for _, _, p in log_sds.cells if len(p.columns) > 1)
        for design in designs:
            # The basis is orthonormal and begins with the constant, so these products are means.
            dummies = [
                column
                for column in basis.loadings(design).T
                if abs(column @ column - column[0]) < _ROUNDING and column[0] < 1 - _ROUNDING
            ]
            factors: list[list[Array]] = []
            for dummy in dummies:
                exclusive = (f for f in factors if np.abs(np.dot(f, dummy)).max() < _ROUNDING)
                if factor := next(exclusive, None):
                    factor.append(dummy)
                else:
                    factors.append([dummy])
            references = [np.eye(basis.size)[0] - np.sum(factor, axis=0) for factor in factors]
            found += [*dummies, *references]
        self.indicators = np.reshape(found, (len(found), basis.size)).T

    def __len__(self) -> int:
        return self.indicators.shape[1]

    def variances(self, products: Array, log_sds: Array) -> tuple[Array, Array]:
        """Return each class's rows (..., 1, L) and typical variances (..., D, L) by population.

        Parameters
        ----------
        products : (..., s, s) ndarray
            The basis columns' cross-products, summed by responsibility.
        log_sds : (..., D, s) ndarray
        """
        totals = products @ self.indicators
        rows = totals[..., :1, :]
        return rows, np.exp(2 * log_sds @ totals / np.maximum(rows, _PRESENT))


def has_spike(rows: Array, least: Array, typical: Array, rounding: Array | float = 0.0) -> Array:
    """Say which classes (S, K) are small and narrow, or finer than rounding, in some population.

    Parameters
    ----------
    rows : (S, K, 1, L) ndarray
    least, typical : (S, K, D, L) ndarray
        The variances by which a class is judged, and those that are pooled over the classes.
    rounding : array_like, broadcast to (K, D, L)
        The variance that rounding alone gives.
    """
    is_present = rows > _PRESENT
    total = np.maximum(rows.sum(1, keepdims=True), _PRESENT)
    pooled = np.where(is_present, rows * typical, 0.0).sum(1, keepdims=True) / total
    is_small = rows < ROWS_PER_DIMENSION * (least.shape[2] + 1)
    return (is_present & ((is_small & (least < NARROW * pooled)) | (least < rounding))).any((2, 3))
