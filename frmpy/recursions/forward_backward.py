"""The scaled forward and backward recursions (Rabiner, 1989, Proceedings of the IEEE 77).

With transition matrices A_t and the classes' densities b_t at step t,

    filtered_t = (filtered_{t-1} A_t) b_t / c_t,        beta_{t-1} = A_t (b_t beta_t / c_t),

where c_t makes `filtered` sum to 1 and is the density of step t given the earlier ones. A lane's
summary is its transfer matrix, the product of its A_t diag(b_t). No probability of a move is under
`LEAST_MOVE`, so the rows of such a product stay within that factor of each other, and one scale
for the whole matrix prevents underflow.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from frmpy.linalg import Array
from frmpy.recursions.lanes import Lanes, scan

LEAST_MOVE = 1e-50
# A class whose log-density is this far below the best one's can be made likely by no move.
LEAST_LOG_DENSITY = -300.0
_STEPS_UNSCALED = 4


class ChainProbabilities(NamedTuple):
    """The probabilities of S chains along some lanes.

    Attributes
    ----------
    initial : (S, K, U or 1) ndarray
        Of each series' first class.
    tables : (S, K, K, G) ndarray
        The different transition matrices, from row to column.
    codes : sequence of int or (B,) ndarray
        For each of the L steps, the table that leads into it: one for all the lanes, or for each.
    """

    lanes: Lanes
    codes: Sequence[int | Array]
    initial: Array
    tables: Array

    def table(self, t: int) -> Array:
        """Return the matrices (S, K, K, B or 1) into step t; a series' first has equal rows."""
        tables = self.tables.take(np.atleast_1d(self.codes[t]), axis=-1)
        if t == 0:
            tables = tables + np.zeros(len(self.lanes.series))
            tables[..., self.lanes.first] = self.initial[:, None]
        return tables

    def carry(self, t: int, values: Array, back: bool = False) -> Array:
        """Multiply values (S, K, ..., B) by the matrices into step t, from the left or `back`."""
        tables = self.tables if back else self.tables.swapaxes(1, 2)
        if isinstance(code := self.codes[t], int):
            matrices = np.ascontiguousarray(tables[..., code])
            return (matrices @ values.reshape(*values.shape[:2], -1)).reshape(values.shape)
        return np.einsum("skjb,sj...b->sk...b", tables.take(code, axis=-1), values)


class Pass(NamedTuple):
    """What the forward recursion leaves.

    Attributes
    ----------
    filtered : (S, K, L + 1, B) ndarray
        The class probabilities before each lane, which are 0 before a series, and at its steps.
    scales : (S, L, B) ndarray
        The c_t.
    transfers : (S, K, K, B) ndarray or None
        The lanes' summaries, if any series is cut.
    """

    filtered: Array
    scales: Array
    transfers: Array | None


def _product(earlier: Array, later: Array) -> Array:
    product = np.einsum("sijb,sjkb->sikb", earlier, later)
    return np.divide(product, product.sum((1, 2), keepdims=True), out=product)


def _transfers(chain: ChainProbabilities, densities: Array) -> Array:
    """Return each lane's transfer matrix (S, K, K, B), up to a factor."""
    product = chain.table(0).swapaxes(1, 2) * densities[:, :, 0, None]  # the later class first
    for t in range(1, L := densities.shape[2]):
        product = chain.carry(t, product)
        product *= densities[:, :, t, None]
        if t % _STEPS_UNSCALED == _STEPS_UNSCALED - 1 or t == L - 1:
            product *= 1 / product.sum((1, 2), keepdims=True)
    return product.swapaxes(1, 2)


def forward(chain: ChainProbabilities, densities: Array) -> Pass:
    """Filter, given densities (S, K, L, B) whose largest in each cell is 1."""
    (S, K, L, B), lanes = densities.shape, chain.lanes
    filtered, scales, transfers = np.empty((S, K, L + 1, B)), np.empty((S, L, B)), None
    if lanes.is_cut:
        # The matrix of a series' first lane has equal rows, and so forgets the series before it.
        transfers = _transfers(chain, densities)
        reached = scan(transfers, _product)[:, 0, :, :-1]
        filtered[:, :, 0, 1:] = reached / reached.sum(1, keepdims=True)
    filtered[:, :, 0, lanes.first if lanes.is_cut else slice(None)] = 0.0
    for t in range(L):
        if t or lanes.is_cut:
            joint = chain.carry(t, filtered[:, :, t])
            if t == 0:
                joint[..., lanes.first] = chain.initial
            joint *= densities[:, :, t]
        else:
            joint = chain.initial * densities[:, :, 0]
        np.divide(joint, joint.sum(1, out=scales[:, t])[:, None], out=filtered[:, :, t + 1])
    return Pass(filtered, scales, transfers)


def backward(
    chain: ChainProbabilities, densities: Array, done: Pass, weights: Array | float = 1.0
) -> Array:
    """Return the smoothed probabilities (S, K, L, B), times the lanes' weights (B,).

    The densities become the *arrivals* b_t beta_t / c_t, times the weights too. The posterior of a
    move from j to k is then ``filtered_{t-1}[j] * A_t[j, k] * arrivals_t[k]``.
    """
    filtered, scales, transfers = done
    smoothed, beta = np.empty(densities.shape), np.ones(filtered[:, :, 0].shape)
    if transfers is not None:
        rest = scan(transfers[..., :0:-1], lambda later, earlier: _product(earlier, later))
        beta[..., :-1] = rest.sum(2)[..., ::-1]
        beta /= (beta * filtered[:, :, -1]).sum(1, keepdims=True)
    beta *= weights
    densities /= scales[:, None]
    for t in reversed(range(densities.shape[2])):
        np.multiply(filtered[:, :, t + 1], beta, out=smoothed[:, :, t])
        arrivals = np.multiply(densities[:, :, t], beta, out=densities[:, :, t])
        if t:
            beta = chain.carry(t, arrivals, back=True)
    return smoothed
