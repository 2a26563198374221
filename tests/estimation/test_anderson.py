"""The accelerated last stretch of EM."""

import numpy as np
import pytest

from frmpy.estimation.anderson import home_in
from tests.cases import fitted


@pytest.mark.parametrize("name", ["VVV", "VVV missing", "tied", "poisson", "equal effects"])
def test_it_arrives_at_the_maximum_from_nearby(name):
    results = fitted(name)
    likelihood, data = results.fit.likelihood, results.model.problem.chunks
    nearby = results.fit.working + 0.01 * np.random.default_rng(0).normal(size=results.df_model)
    state, arrived = home_in(likelihood, data, likelihood.to_state(nearby), 1e-9)
    assert arrived
    params = likelihood.parameters.to_public(likelihood.to_working(state))
    assert results.model.loglike(params) == pytest.approx(results.llf, abs=1e-6)


def test_it_climbs_and_stays_in_a_model_that_extrapolation_leaves():
    results = fitted("EVE missing")
    likelihood, data = results.fit.likelihood, results.model.problem.chunks
    nearby = results.fit.working + 0.01 * np.random.default_rng(0).normal(size=results.df_model)
    before = likelihood.to_state(nearby)
    state = home_in(likelihood, data, before, 1e-9)[0]
    assert likelihood.log_likelihood(state, data) > likelihood.log_likelihood(before, data)
    np.testing.assert_allclose(likelihood.to_state(likelihood.to_working(state)), state, atol=1e-9)


def test_it_does_not_settle_on_the_saddle_of_equal_classes():
    results = fitted("tied")
    likelihood, data = results.fit.likelihood, results.model.problem.chunks
    state = likelihood.initial[None]
    for _ in range(5):
        state = likelihood.update(likelihood.expect(state, data))
    saddle = likelihood.expect(state, data).objective[0]
    nearby = likelihood.to_state(
        0.97 * likelihood.to_working(state[0]) + 0.03 * results.fit.working
    )
    state, arrived = home_in(likelihood, data, nearby, 1e-9)
    assert not arrived or likelihood.expect(state[None], data).objective[0] > saddle + 1
