"""What multivariate classes share whatever their covariance: a regression for each mean.

The responses are standardised, and follow the r basis columns of the means' designs in one array
z. A class's state is its slopes (D, r), then c numbers for each response that give its covariance.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from frmpy.components.base import Component, Response, name_value
from frmpy.components.part import Data, Kernel, Quantities, Stats, entry_of
from frmpy.components.predictors import Predictor, Predictors, apply
from frmpy.data import Chunks, Moments, Rows
from frmpy.families import Family, Gaussian, StudentT
from frmpy.families.marginal import Marginal
from frmpy.linalg import Array, Dense, Diagonal, transposed
from frmpy.report import list_names

LOG_2PI = np.log(2 * np.pi)
Columns = Sequence[int] | slice


class Multivariate(Component[Data, Kernel, Stats]):
    """Classes for all D responses, which a subclass gives their spread about the means.

    Parameters
    ----------
    predictors : (K, D) nested sequence of Predictor
    names : sequence of str
        The responses.
    coupled : bool
        Whether the means of all the responses are solved for as one dense system.
    """

    _c: int  # the columns of the state that give a covariance
    to_identify = ""

    def __init__(
        self,
        predictors: Sequence[Sequence[Predictor]],
        names: Sequence[str],
        moments: Moments,
        coupled: bool,
    ) -> None:
        D = len(names)
        self.responses = self._described(names, [Gaussian()] * len(predictors))
        self._centre, self._scale = moments.mean, moments.sd
        self._log_scale = np.log(self._scale)
        self._log_volume = D * LOG_2PI + 2 * self._log_scale.sum()
        self._rounding = moments.rounding_variance / self._scale**2
        self._means = Predictors(
            predictors, moments, "location", self._centre, self._scale, coupled
        )
        self._D, self._r = D, self._means.basis.size
        self._n_slopes = D * self._r
        self.labels = self._means.labels

    @staticmethod
    def _described(names: Sequence[str], families: Sequence[Family]) -> list[Response]:
        return [Response(name, j, False, families=families) for j, name in enumerate(names)]

    @abstractmethod
    def _z(self, data: Data) -> Array:
        """Return z (r + D, U) of prepared rows, with 0 for a missing response."""

    @abstractmethod
    def _draw_residuals(self, state: Array, classes: Array, rng: np.random.Generator) -> Array:
        """Draw each row's responses (n, D) about its class's mean, in their own units."""

    @abstractmethod
    def covariances(self, state: Array, columns: Columns = slice(None)) -> Array:
        """Return the class covariances (K, d, d) of some responses, in their own units."""

    @abstractmethod
    def covariance_factors(self, state: Array) -> tuple[Array, Array]:
        """Return L (K, D, m) and psi (K, D) such that `covariances` are L L' + diag(psi).

        m is as small as the structure allows, so wide data need no D by D matrix.
        """

    def response_covariances(self, state: Array) -> Array:
        """Return nu / (nu - 2) times the scale matrices; NaN where nu <= 2 leaves no covariance."""
        share = 1 - 2 / self.degrees_of_freedom(state)
        return self.covariances(state) / np.where(share > 0, share, np.nan)[:, None, None]

    def degrees_of_freedom(self, state: Array) -> Array:
        """Return each class's nu (K,). If it is finite, `covariances` are only scale matrices."""
        return np.full(len(state), np.inf)

    def relative_sds(self, state: Array, rows: Rows, columns: Columns = slice(None)) -> Array:
        """Return each row's SDs (K, n, d), as multiples of those in `covariances`."""
        return np.broadcast_to(1.0, (len(state), len(rows.responses), self._scale[columns].size))

    def _split(self, state: Array) -> tuple[Array, Array]:
        batch, D, r, c = state.shape[:-1], self._D, self._r, self._c
        slopes, spread = state[..., : D * r], state[..., D * r : D * (r + c)]
        return slopes.reshape(*batch, D, r), spread.reshape(*batch, D, c)

    @staticmethod
    def _join(*parts: Array) -> Array:
        return np.concatenate([part.reshape(*part.shape[:-2], -1) for part in parts], axis=-1)

    def _standardise(self, rows: Rows) -> Array:
        """Return z (r + D, U), with NaN for a missing response."""
        z = np.empty((self._r + self._D, len(rows.responses)))
        z[: self._r] = self._means.basis.project(rows)
        np.subtract(rows.responses.T, self._centre[:, None], out=z[self._r :])
        z[self._r :] *= 1 / self._scale[:, None]
        return z

    def _least_squares_step(self, precision: Array, xx: Array, gradient: Array) -> Array:
        """Return the generalised least-squares step that keeps to ties and unequal formulas.

        Parameters
        ----------
        precision : (S, K, D, D or 1) ndarray
            A diagonal one leaves each response's regression apart from the others'.
        xx : (S, K, r, r) ndarray
        gradient : (S, K, D, r) ndarray
            By the slopes. The step has this shape too.
        """
        S, w = len(gradient), precision.shape[-1] * self._r
        information = precision[:, :, :, None, :, None] * xx[:, :, None, :, None, :]
        step = self._means.block.newton_step(
            information.reshape(S, -1, w, w), gradient.reshape(S, -1, w), coupled=w > self._r
        )
        return step.reshape(gradient.shape)

    def _describe_rows(self, slopes: Array, shares: Array) -> str:
        """Say where a class lies, given each response's share (D,) in its narrow directions."""
        if shares.max() < 0.95 or self._r > 1:
            involved = [self.outcomes[j] for j in np.flatnonzero(shares > 0.02).tolist()]
            listed = list_names(involved, 20) or "the responses"
            return f"rows that fit an exact linear relation in {listed}"
        j = int(shares.argmax())
        value = self._centre[j] + self._scale[j] * slopes[j, 0]
        return f"rows with {name_value(self.outcomes[j], value, self._scale[j])}"

    def least_information(self, local: Array) -> Array:
        least = super().least_information(local)
        # A mean has no boundary, and under a spherical covariance may rightly have little weight.
        least[:, : self._n_slopes] = 1e-60
        return least

    def outlyingness(self, kernel: Kernel, data: Data) -> Array:
        y = self._z(data)[self._r :]
        return np.einsum("du,du->u", y, y)

    def covariates(self, data: Data) -> Array | None:
        return self._z(data)[: self._r] if self._r > 1 else None

    def dpars(self, state: Array, rows: Rows) -> dict[str, Array]:
        means = self.means(state, rows)
        return {predictor.name: means[k, :, j] for k, j, predictor in self._means.cells}

    def means(self, state: Array, rows: Rows) -> Array:
        coefficients = self._means.coefficients(self._split(state)[0])
        return transposed(apply(coefficients, self._means.basis.project(rows)))

    def marginals(self, state: Array, rows: Rows, column: int) -> list[Marginal]:
        coefficients = self._means.coefficients(self._split(state)[0])[:, column]
        means, n = coefficients @ self._means.basis.project(rows), len(rows)
        sds = np.sqrt(self.covariances(state, [column])) * self.relative_sds(state, rows, [column])
        triples = zip(means, np.log(sds[..., 0]), self.degrees_of_freedom(state), strict=True)
        return [
            Marginal.of(StudentT(), mu, log_sd, np.log(nu), n=n)
            if np.isfinite(nu)
            else Marginal.of(Gaussian(), mu, log_sd, n=n)
            for mu, log_sd, nu in triples
        ]

    def average_means(self, state: Array, chunks: Chunks[Rows]) -> Array:
        # Every basis column but the constant averages zero.
        return self._centre + self._scale * self._split(state)[0][..., 0]

    def draw(self, state: Array, rows: Rows, classes: Array, rng: np.random.Generator) -> Array:
        draws, x = self._draw_residuals(state, classes, rng), self._means.basis.project(rows).T
        for k, coefficients in enumerate(self._means.coefficients(self._split(state)[0])):
            draws[classes == k] += x[classes == k] @ coefficients.T
        return draws


def spread_quantities(
    K: int, names: Sequence[str], covariances: Callable[[Array], Array], algebra: Dense, title: str
) -> list[Quantities]:
    """Return the SDs and correlations of covariances (K, D, c) that a state gives."""
    first, second = np.triu_indices(0 if isinstance(algebra, Diagonal) else len(names), 1)

    def sds(state: Array) -> Array:
        return np.sqrt(algebra.diagonal(covariances(state))).ravel()

    def correlations(state: Array) -> Array:
        matrices = covariances(state)
        variances = algebra.diagonal(matrices)
        sd_products = np.sqrt(variances[:, first] * variances[:, second])
        return (matrices[:, first, second] / sd_products).ravel()

    classes = range(1, K + 1)
    pairs = [f"{names[i]}, {names[j]}" for i, j in np.c_[first, second]]
    of_sds = [entry_of("sd", k, name) for k in classes for name in names]
    of_pairs = [entry_of("cor", k, pair) for k in classes for pair in pairs]
    return [
        Quantities("spread", of_sds, (0, np.inf), sds, title=title),
        Quantities("spread", of_pairs, (-1, 1), correlations, title=title),
    ]
