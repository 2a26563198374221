"""The maps between covariances and unconstrained coordinates."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from frmpy import InputError, us_sigma, us_theta
from frmpy.covariance import STRUCTURES, Coordinates

pytestmark = pytest.mark.filterwarnings("error")


def test_a_us_block_fills_its_triangle_column_by_column():
    theta = [0, np.log(2), np.log(0.5), np.log(3), 0.5, -0.3, 0.2, 0.8, -0.6, 0.1]
    sigma = us_sigma(theta, 4)
    assert_allclose(np.diag(sigma), [1, 4, 0.25, 9])
    lower = [0.894427, -0.114043, 0.505291, 0.442013, -2.259731, -0.422582]
    assert_allclose(sigma.T[np.triu_indices(4, 1)], lower, atol=1e-6)
    assert_allclose(us_theta(sigma), theta, atol=1e-12)
    assert_allclose(us_sigma(us_theta([[4.0]]), 1), [[4]])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: us_sigma([0, 0], 2), "3 entries"),
        (lambda: us_sigma([0, 0, 0], 2.0), "D must"),
        (lambda: us_theta(np.ones((2, 3))), "square"),
        (lambda: us_theta([[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: us_theta([[1, 2], [2, 1]]), "positive definite"),
    ],
)
def test_bad_us_arguments(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


@pytest.mark.parametrize("name", STRUCTURES)
@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(D=st.integers(2, 7), seed=st.integers(0, 2**16))
def test_any_coordinates_give_the_structure_and_can_be_found_again(name, D, seed):
    rng = np.random.default_rng(seed)
    coordinates = Coordinates(STRUCTURES[name], 3, np.ones(D))
    local = np.hstack([rng.normal(0, 0.5, len(b.parameters))[b.index] for b in coordinates.blocks])
    stored = coordinates.covariances(local)
    sigmas = STRUCTURES[name].algebra.to_dense(stored)

    volumes = np.linalg.det(sigmas) ** (1 / D)
    shapes = np.linalg.eigvalsh(sigmas) / volumes[:, None]
    commute = np.allclose(sigmas[0] @ sigmas[1], sigmas[1] @ sigmas[0])
    diagonal = np.allclose(sigmas, sigmas * np.eye(D))
    volume = "E" if np.allclose(volumes, volumes[0]) else "V"
    shape = "I" if np.allclose(shapes, 1) else "E" if np.allclose(shapes, shapes[0]) else "V"
    assert volume + shape + ("I" if diagonal else "E" if commute else "V") == name
    assert_allclose(coordinates.covariances(coordinates.locate(stored)), stored, atol=1e-8)
