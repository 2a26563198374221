"""Stacked linear algebra, against numpy's."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from frmpy.linalg import damped_solve, invert, invert_long, packing

ROOTS = np.random.default_rng(0).normal(size=(2, 3, 4, 9))
MATRICES = ROOTS @ ROOTS.swapaxes(-1, -2)


def test_inverses_and_pivots():
    inverses, pivots = invert(MATRICES)
    assert_allclose(inverses, np.linalg.inv(MATRICES))
    assert_allclose(pivots, np.linalg.cholesky(MATRICES).diagonal(0, -2, -1) ** 2)


def test_a_long_stack_is_inverted_in_place_from_its_upper_triangles():
    stack = np.moveaxis(np.triu(MATRICES), (2, 3), (0, 1)).copy()
    assert_allclose(invert_long(stack), np.linalg.slogdet(MATRICES)[1])
    assert_allclose(np.moveaxis(stack, (0, 1), (2, 3)), np.linalg.inv(MATRICES))


@np.errstate(all="ignore")
def test_a_singular_matrix_spoils_only_itself():
    stack = np.array([np.ones((4, 4)), MATRICES[0, 0]])
    inverses, pivots = invert(stack)
    assert (pivots > 0).all(1).tolist() == [False, True]
    assert_allclose(inverses[1], np.linalg.inv(stack[1]))
    assert_allclose(stack @ damped_solve(stack, np.ones((2, 4, 1))), 1)


def test_packing_holds_each_distinct_entry_once():
    full, partial = packing(4), packing(4, 1)
    assert (len(full), len(partial)) == (10, 7)
    assert_allclose(full.products(ROOTS[0, 0]).sum(1)[full.positions], MATRICES[0, 0])
    kept = np.eye(4, dtype=bool)
    kept[0] = kept[:, 0] = True
    padded = np.append(partial.products(ROOTS[0, 0]).sum(1), 0)
    assert_allclose(padded[partial.positions], MATRICES[0, 0] * kept)
    assert_array_equal(partial.index(partial.second, partial.first), range(7))
