"""What only the multivariate normal component does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

from frmpy.compiled.layouts import NARROW
from frmpy.covariance import STRUCTURES
from tests.cases import fitted


@pytest.mark.parametrize("name", ["VVI", "VVV"])
def test_exact_narrowness_is_a_bound_on_the_right_side_of_the_threshold(name):
    gaussian, rng = fitted(name).model.problem.likelihood.components[0], np.random.default_rng(0)
    algebra, counts = STRUCTURES[name].algebra, rng.uniform(10, 50, (200, 2))
    roots = (np.eye(4) + 0.1 * rng.normal(size=(200, 2, 4, 4))) * [[[[0.085]], [[1]]]]
    stored = algebra.of_dense(roots @ roots.swapaxes(2, 3))
    state = np.tile(gaussian.initial, (200, 1, 1))
    state[..., -stored[0, 0].size :] = stored.reshape(200, 2, -1)
    bound = gaussian.diagnostics(gaussian.kernel(state), None, counts).narrowness
    true = np.array(
        [
            [linalg.eigvalsh(one, np.average(own, 0, weights))[0] for one in own]
            for own, weights in zip(algebra.to_dense(stored), counts, strict=True)
        ]
    )
    assert 0.1 < (true[:, 0] < NARROW).mean() < 0.9
    assert ((bound < NARROW) == (true < NARROW)).all()
    assert (bound <= true * (1 + 1e-12)).all()


@pytest.mark.parametrize(("inner", "outer"), [("EII", "VVI"), ("VEI", "VEE"), ("EEE", "VVV")])
def test_a_nested_structures_state_keeps_its_likelihood(inner, outer):
    results, problem = fitted(inner), fitted(outer).model.problem
    simpler = results.model.problem.likelihood
    state = simpler.to_state(results.model.to_working(results.params))
    carried = problem.likelihood.from_nested(simpler, state)
    assert_allclose(problem.likelihood.log_likelihood(carried, problem.chunks), results.llf)
