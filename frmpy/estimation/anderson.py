"""The last stretch of EM for one run, by Anderson acceleration (Walker and Ni, 2011).

Near a maximum the EM map is almost linear, and a few of its steps reveal the fixed point. Each
step costs one pass over the data, where a cycle of `Runs` costs three. The method has no
safeguards of its own, so it stops at the first sign that the map is not linear here.
"""

import numpy as np

from frmpy.data import Chunks
from frmpy.likelihood import Chunk, MixtureLikelihood
from frmpy.linalg import Array, damped_solve

_MOST_STEPS = 25


def anderson(
    likelihood: MixtureLikelihood, data: Chunks[Chunk], state: Array, tolerance: float
) -> tuple[Array, bool]:
    """Move a state (K, M) towards its maximum, and say whether it converged.

    That is when one more EM step is expected to gain less than `tolerance`.
    """
    point, valid, previous = state, state, -np.inf
    images: list[Array] = []
    moves: list[Array] = []
    gain_per_move = np.nan
    for step in range(_MOST_STEPS):
        expectation = likelihood.expect(point[None], data)
        image, objective = likelihood.update(expectation)[0], expectation.objective[0]
        if not np.isfinite(objective + image.sum()):
            return state, False
        if objective < previous - 1e-12 * abs(objective):
            break
        # An extrapolated point can lie outside the model, but its image never does.
        valid = image if step > 1 else point
        images.append(image.ravel())
        moves.append((image - point).ravel())
        length = moves[-1] @ moves[-1]
        if step == 1:  # the first step was a plain one, so it shows what a move is worth
            gain_per_move = max(objective - previous, 0.0) / (moves[0] @ moves[0] + 1e-300)
        # The next step's gain should shrink much as this one's did.
        shrinking = min(4 * length / (moves[-2] @ moves[-2] + 1e-300), 1.0) if step > 1 else 1.0
        if gain_per_move * length * shrinking < tolerance:
            return image, True
        previous = objective
        ahead = images[-1]
        if step:  # combine the images as their moves best cancel
            changes = np.diff(moves, axis=0)
            weights = damped_solve(changes @ changes.T, changes @ moves[-1][:, None])[:, 0]
            ahead = ahead - weights @ np.diff(images, axis=0)
        # A fixed point that lies behind, against EM's own direction, is a saddle.
        if (ahead - point.ravel()) @ moves[-1] <= 0:
            break
        point = ahead.reshape(state.shape)
    return valid, False
