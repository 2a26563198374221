"""The maps between public, working and local coordinates."""

import numpy as np
from numpy.testing import assert_allclose

from frmpy.parameters import LinearBlock, Loadings, Parameter, ParameterMap, class_block

RNG = np.random.default_rng(0)
LOADINGS, OFFSET, PUBLIC = RNG.normal(size=(2, 2, 3)), RNG.normal(size=(2, 2)), RNG.normal(size=7)
SET = Loadings(np.arange(4)[None], np.arange(3)[None], LOADINGS.reshape(1, 4, 3))
LINEAR = LinearBlock([Parameter(name, "mu", 1) for name in "abc"], [SET], OFFSET, "location")
MAP = ParameterMap([class_block("s", 2, 2, True), LINEAR, class_block("v", 2, 1, False)], 2)


def test_locations_are_named_first_and_ties_repeat_in_each_class():
    assert MAP.names == ["a", "b", "c", "s_1", "s_2", "v1_1", "v2_1"]
    local = np.c_[np.tile(PUBLIC[3:5], (2, 1)), LOADINGS @ PUBLIC[:3] + OFFSET, PUBLIC[5:]]
    assert_allclose(MAP.expand(MAP.to_working(PUBLIC)), local)
    assert_allclose(MAP.to_public(MAP.locate(local)), PUBLIC)


def test_derivatives_follow_the_chain_rule():
    by_local = np.arange(10.0).reshape(2, 5)
    values = [(by_local * MAP.expand(MAP.to_working(p))).sum() for p in np.eye(8, 7)]
    by_public = np.array(values[:-1]) - values[-1]
    assert_allclose(MAP.public_derivatives(MAP.pull(by_local)), by_public)
    assert_allclose(MAP.working_derivatives(by_public), MAP.pull(by_local))


def test_a_newton_step_respects_the_ties():
    information, gradient = np.array([[[2.0, 1], [1, 3]], [[1, 0], [0, 4]]]), OFFSET
    reduced = (LOADINGS.swapaxes(1, 2) @ information @ LOADINGS).sum(0)
    step = LOADINGS @ np.linalg.solve(reduced, np.einsum("kwp,kw->p", LOADINGS, gradient))
    assert_allclose(LINEAR.newton_step(information[None], gradient[None])[0], step)
