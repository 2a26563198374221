"""The accelerated last stretch of EM."""

from types import SimpleNamespace

import numpy as np
import pytest

from frmpy.estimation.anderson import anderson
from tests.cases import fitted


@pytest.mark.parametrize("name", ["VVV", "VVV missing", "tied", "poisson", "equal effects"])
def test_it_arrives_at_the_maximum_from_nearby(name):
    results = fitted(name)
    likelihood, data = results.fit.likelihood, results.model.problem.chunks
    nearby = results.fit.working + 0.01 * np.random.default_rng(0).normal(size=results.df_model)
    state, converged = anderson(likelihood, data, likelihood.to_state(nearby), 1e-9)
    assert converged
    params = likelihood.parameters.to_public(likelihood.to_working(state))
    assert results.model.loglike(params) == pytest.approx(results.llf, abs=1e-6)


def test_it_climbs_and_stays_in_a_model_that_extrapolation_leaves():
    results = fitted("EVE missing")
    likelihood, data = results.fit.likelihood, results.model.problem.chunks
    nearby = results.fit.working + 0.01 * np.random.default_rng(0).normal(size=results.df_model)
    before = likelihood.to_state(nearby)
    state = anderson(likelihood, data, before, 1e-9)[0]
    assert likelihood.log_likelihood(state, data) > likelihood.log_likelihood(before, data)
    np.testing.assert_allclose(likelihood.to_state(likelihood.to_working(state)), state, atol=1e-9)


class Saddle:
    """EM near a saddle at 0, with these rates of convergence and complete-data informations."""

    rates, information = np.array([0.9, 1.05]), np.array([1000.0, 1.0])

    def expect(self, state, data):
        objective = -0.5 * state[:, 0] ** 2 @ (self.information * (1 - self.rates))
        return SimpleNamespace(objective=objective, state=state)

    def update(self, expectation):
        return self.rates * expectation.state


def test_it_does_not_settle_on_a_saddle_that_lies_uphill():
    """Every step to the saddle raises the objective, so only its direction gives it away."""
    state, converged = anderson(Saddle(), None, np.array([[0.6, 1.0]]), 1e-9)
    assert not converged
    assert state[0, 1] >= 1.0
