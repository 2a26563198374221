"""The M-step for covariances, against a general optimiser."""

import numpy as np
import pytest
from scipy import optimize

from frmpy.covariance import STRUCTURES, Coordinates, estimate_covariances


@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.parametrize("D", [2, 3])
def test_repeated_steps_climb_to_the_numerical_maximum(name, D):
    rng, structure, counts = np.random.default_rng(D), STRUCTURES[name], np.array([20.0, 45, 30])
    scale = rng.uniform(0.5, 2, D)
    mixing = np.eye(D) + 0.4 * rng.normal(size=(3, D, D))
    scatter = counts[:, None, None] * (mixing @ mixing.swapaxes(1, 2))

    def deviance(sigmas):
        sigmas = algebra.to_dense(sigmas)
        traces = np.trace(np.linalg.solve(sigmas, scatter), axis1=1, axis2=2)
        return counts @ np.linalg.slogdet(sigmas)[1] + traces.sum()

    algebra, heights = structure.algebra, []
    sigmas, stored = (
        np.tile(algebra.of_diagonal(scale**-2), (1, 3, 1, 1)),
        algebra.of_dense(scatter),
    )
    for _ in range(200):
        sigmas = estimate_covariances(structure, stored[None], counts[None], sigmas, scale)
        heights.append(deviance(sigmas[0]))
    assert (np.diff(heights) < 1e-9).all()

    coordinates = Coordinates(structure, 3, scale)
    edges = np.cumsum([0, *(len(block.parameters) for block in coordinates.blocks)])
    places = np.hstack([e + b.index for b, e in zip(coordinates.blocks, edges, strict=False)])

    def at(free):
        return deviance(coordinates.covariances(free[places]))

    # Axes can have several local maxima, so the optimiser starts near ours.
    start = np.empty(edges[-1])
    start[places] = coordinates.locate(sigmas[0])
    best = optimize.minimize(at, start + rng.normal(0, 0.1, len(start)))
    assert heights[-1] == pytest.approx(at(start))
    assert heights[-1] <= best.fun + 1e-6
