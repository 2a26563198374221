"""Each unit's score, and the exact Hessian by Louis's identity.

With s_k and H_k the derivatives of a unit's log joint density in class k, and r_k its
posterior, the unit's score is m = sum_k r_k s_k and its Hessian sum_k r_k (H_k + s_k s_k') - m m'.
"""

from typing import Any

import numpy as np
from scipy.linalg import block_diag

from frmpy.data import Chunks
from frmpy.likelihood.mixture import Chunk, MixtureLikelihood
from frmpy.likelihood.posterior import normalise
from frmpy.linalg import Array, symmetric, transposed
from frmpy.parameters import slices


class Derivatives:
    """Derivatives of a likelihood by its working parameters, at one point (P,)."""

    def __init__(self, likelihood: MixtureLikelihood, working: Array) -> None:
        self._likelihood = likelihood
        self._locals = likelihood.split_local(working)
        self._kernels = likelihood.kernels(likelihood.to_state(working)[None])
        self._slots = slices([local.shape[1] for local in self._locals])
        pairs = zip(likelihood.parts, self._locals, strict=True)
        self._jacobians = [part.jacobian(local) for part, local in pairs]

    def _class_terms(
        self, chunk: Chunk, resp: Array, units: Array | slice = slice(None)
    ) -> tuple[Array, tuple[Array, ...]]:
        """Return the local scores (K, q, U) of `units`, and each part's Hessians by `resp`."""
        scores = np.empty((len(resp), self._slots[-1].stop, len(resp[0, units])))
        hessians = []
        for i, part in enumerate(self._likelihood.parts):
            own, hessian = part.derivatives(self._kernels[i], chunk.parts[i], resp)
            hessians.append(hessian)
            own = own[..., units]
            if (jacobian := self._jacobians[i]) is None:
                scores[:, self._slots[i]] = own
            else:
                np.matmul(transposed(jacobian), own, out=scores[:, self._slots[i]])
        return scores, tuple(hessians)

    def posterior(self, chunk: Chunk) -> Array:
        """Return the units' posteriors (K, U)."""
        return self._likelihood.posterior(self._kernels, chunk)[0][0]

    def _local_scores(self, chunk: Chunk) -> Array:
        resp = np.ones((self._likelihood.K, chunk.weights.shape[-1]))
        return self._class_terms(chunk, resp)[0]

    def class_scores(self, chunk: Chunk) -> Array:
        """Return the scores (K, P, U) that the units would have if their classes were known."""
        likelihood, local = self._likelihood, self._local_scores(chunk)
        lift, q = likelihood.parameters.lift, local.shape[1]
        scores = np.array([lift[k * q : (k + 1) * q].T @ own for k, own in enumerate(local)])
        local[:] = 0.0
        local[:, self._slots[0]] = likelihood.gate.normaliser(self._kernels[0], chunk.parts[0])
        scores -= likelihood.parameters.pull(local)
        return scores

    def contrasts(self, chunk: Chunk, coefficients: Array, gate: bool) -> Array:
        """Differentiate (P, Q) sums of the log joint densities, with or without the `gate`.

        The coefficients (K, Q, U) add to zero over the classes, so the gate's normaliser cancels.
        """
        sums = self._local_scores(chunk) @ transposed(coefficients)
        if not gate:
            sums[:, self._slots[0]] = 0.0
        return self._likelihood.parameters.pull(sums)

    def unit_scores(self, chunk: Chunk) -> Array:
        """Return the score (P, U) of each unit's log-density, not multiplied by its weight."""
        likelihood, posterior = self._likelihood, self.posterior(chunk)
        scores = self._class_terms(chunk, posterior)[0]
        scores *= posterior[:, None]
        scores[:, self._slots[0]] -= likelihood.gate.normaliser(self._kernels[0], chunk.parts[0])
        return likelihood.parameters.pull(scores)

    def _sums(self, chunk: Chunk) -> tuple[Any, ...]:
        likelihood = self._likelihood
        log_joint, accumulators, _ = likelihood.log_joint(self._kernels, chunk)
        posterior = normalise(log_joint[0], floored=True)[0]
        resp = (posterior + likelihood.pseudo_weight) * chunk.weights
        stats = tuple(accumulate(resp[None]) for accumulate in accumulators)
        # The two sums of outer products cancel for a unit whose class is certain.
        doubtful = np.flatnonzero(posterior.max(0) < 1 - 1e-15)
        units = doubtful if len(doubtful) < 0.8 * len(chunk.weights) else slice(None)
        scores, hessians = self._class_terms(chunk, resp, units)
        # Multiplying a matrix by its own transpose halves the work, hence the square roots.
        root = np.sqrt(posterior[:, None, units])
        scores *= root * np.sqrt(chunk.weights[units])
        within = scores @ transposed(scores)
        scores *= root
        mean = likelihood.parameters.pull(scores)
        return stats, hessians, within, mean @ mean.T

    def hessian(self, data: Chunks[Chunk]) -> Array:
        """Return the Hessian (P, P) of the objective."""
        likelihood, parameters = self._likelihood, self._likelihood.parameters
        stats, hessians, blocks, between = data.total(self._sums)
        for i, part in enumerate(likelihood.parts):
            jacobian, slot = self._jacobians[i], self._slots[i]
            own = hessians[i] if jacobian is None else transposed(jacobian) @ hessians[i] @ jacobian
            blocks[:, slot, slot] += own + part.curvature(
                self._locals[i], self._kernels[i], stats[i]
            )
        (K, q, _), gate = blocks.shape, self._slots[0]
        local = block_diag(*blocks).reshape(K, q, K, q)
        local[:, gate, :, gate] -= likelihood.gate.normaliser_hessian(stats[0], self._kernels[0])
        half = parameters.pull(local.reshape(K, q, K * q))
        hessian = parameters.pull(half.T.reshape(K, q, -1)) - between
        return symmetric(hessian)


class WeightedDerivatives(Derivatives):
    """For chunks whose weights (K, U) are fixed responsibilities, which may be negative."""

    def _sums(self, chunk: Chunk) -> tuple[Any, ...]:
        accumulators = self._likelihood.log_joint(self._kernels, chunk)[1]
        stats = tuple(accumulate(chunk.weights[None]) for accumulate in accumulators)
        scores, hessians = self._class_terms(chunk, chunk.weights)
        K, q, _ = scores.shape
        # Fixed responsibilities leave no missing information for Louis's identity to subtract.
        return stats, hessians, np.zeros((K, q, q)), 0.0
