"""What the engine relies on, checked for every component."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from frmpy.compiled.layouts import EXTRAPOLATED, Stopping
from frmpy.data import LocalChunks
from frmpy.estimation.em import Runs
from frmpy.estimation.starts import Sampler
from frmpy.likelihood import Derivatives
from tests.cases import BUILDERS, fitted, simulated

pytestmark = pytest.mark.parametrize("name", [name for name in BUILDERS if name != "restricted"])


def near_the_maximum(name, seed=1):
    results = fitted(name)
    noise = np.random.default_rng(seed).normal(size=len(results.params))
    return results.model, results.params.to_numpy() + 0.03 * noise


def differences(function, point, step=1e-5):
    moves = step * np.eye(len(point))
    return np.array([function(point + move) - function(point - move) for move in moves]) / (
        2 * step
    )


def flattened(stats):
    """Join the sums. A list has an entry for each chunk, and is checked through the gradient."""
    sums = [s for s in stats if not isinstance(s, list)]
    return np.concatenate([flattened(s) if isinstance(s, tuple) else s.ravel() for s in sums])


def test_the_fit_converges_with_errors_for_every_parameter(name):
    results = fitted(name)
    assert results.converged
    assert (np.abs(results.model.score(results.params)) * results.bse < 1e-2).all()
    assert results.llf == pytest.approx(results.model.loglike(results.params), abs=1e-8)


def test_scores_match_differences(name):
    model, point = near_the_maximum(name)
    assert_allclose(model.score_obs(point), differences(model.loglikeobs, point).T, atol=2e-6)
    assert_allclose(model.score(point), model.score_obs(point).sum(0), atol=1e-7)
    assert model.loglike(point) == pytest.approx(model.loglikeobs(point).sum())


def test_the_hessian_matches_differences(name):
    model, point = near_the_maximum(name)
    hessian = model.hessian(point)
    scale = np.sqrt(np.outer(*[np.abs(hessian.diagonal())] * 2))
    assert_allclose(hessian / scale, differences(model.score, point) / scale, atol=1e-6)


def test_coordinates_survive_a_round_trip(name):
    model, point = near_the_maximum(name)
    likelihood = model.problem.likelihood
    state = likelihood.to_state(model.to_working(point))
    again = likelihood.parameters.to_public(likelihood.to_working(state))
    assert_allclose(likelihood.to_state(model.to_working(again)), state, atol=1e-9)


@pytest.mark.parametrize(("threads", "precompute"), [(1, False), (3, True)])
def test_every_sum_adds_over_chunks(name, threads, precompute):
    model, point = near_the_maximum(name)
    likelihood, working = model.problem.likelihood, model.to_working(point)
    rows, derivatives = model.problem.sample.rows, Derivatives(likelihood, working)
    # One row alone makes a chunk with no missing value, even where the others have some.
    weights, U = rows.units.weights, len(rows.units)
    units = np.split(np.arange(U), [1, *range(4, U, U // 18)])
    pieces = [likelihood.prepare(rows.take_units(own, weights[own]), precompute) for own in units]
    assert len(pieces) > 16  # fewer would not be shared among threads

    def sums(data):
        expectation = likelihood.expect_at(working, data)
        scores = np.hstack(list(data.map(derivatives.unit_scores)))
        return {
            "objective": expectation.objective,
            "statistics": flattened(expectation.stats),
            "gradient": likelihood.gradient(working, expectation),
            "Hessian": derivatives.hessian(data),
            "score products": scores @ scores.T,
        }

    whole = sums(LocalChunks([likelihood.prepare(rows)]))
    for label, summed in sums(LocalChunks(pieces, threads)).items():
        assert_allclose(summed, whole[label], rtol=1e-9, atol=1e-8, err_msg=label)


def test_the_hessian_is_the_same_with_room_for_one_pair_of_classes(name, monkeypatch):
    model, point = near_the_maximum(name)
    expected, scores = model.hessian(point), model.score_obs(point)
    monkeypatch.setattr(Derivatives, "room", 1)
    assert_allclose(model.hessian(point), expected, rtol=1e-9, atol=1e-8)
    assert_allclose(model.score_obs(point), scores, atol=1e-9)


def test_class_scores_average_to_the_units_scores(name):
    model, point = near_the_maximum(name)
    derivatives = Derivatives(model.problem.likelihood, model.to_working(point))
    if model.problem.likelihood.latent.changes:
        pytest.skip("a series has no one class")
    (chunk,) = model.problem.chunks.items
    averaged = np.einsum(
        "ku,kpu->pu", derivatives.posterior(chunk), derivatives.class_scores(chunk)
    )
    assert_allclose(averaged, derivatives.unit_scores(chunk), atol=1e-9)


def test_weights_equal_repetition(name):
    _, point = near_the_maximum(name)
    data = simulated()
    copies = data["g"] % 3 + 1
    repeated = data.loc[data.index.repeat(copies)]
    repeated = repeated.assign(g=repeated["g"] + 1000 * repeated.groupby(level=0).cumcount())
    weighted, expanded = BUILDERS[name](data, freq_weights=copies), BUILDERS[name](repeated)
    assert weighted.nobs == expanded.nobs
    assert weighted.loglike(point) == pytest.approx(expanded.loglike(point))
    assert_allclose(weighted.score(point), expanded.score(point), rtol=1e-7, atol=1e-6)
    assert_allclose(weighted.hessian(point), expanded.hessian(point), rtol=1e-6, atol=1e-5)


def test_a_batch_equals_a_loop(name):
    model, _ = near_the_maximum(name)
    likelihood = model.problem.likelihood
    points = [near_the_maximum(name, seed)[1] for seed in range(3)]
    states = np.array([likelihood.to_state(model.to_working(point)) for point in points])
    batch = likelihood.update(likelihood.expect(states, model.problem.chunks))
    for state, together in zip(states, batch, strict=True):
        alone = likelihood.update(likelihood.expect(state[None], model.problem.chunks))[0]
        assert_allclose(together, alone, atol=1e-9)


def test_an_em_step_climbs_and_stays_in_the_model(name):
    model, point = near_the_maximum(name)
    likelihood = model.problem.likelihood
    before = likelihood.expect(
        likelihood.to_state(model.to_working(point))[None], model.problem.chunks
    )
    state = likelihood.update(before)
    after = likelihood.expect(state, model.problem.chunks).objective[0]
    assert after > before.objective[0]
    params = likelihood.parameters.to_public(likelihood.to_working(state[0]))
    assert model.loglike(params) == pytest.approx(after, abs=1e-7)


@np.errstate(all="ignore")
def test_accelerated_em_never_falls_from_random_starts(name):
    model = fitted(name).model
    sampler = Sampler(model.problem.likelihood, model.problem.source.rows)
    runs, heights = Runs.at(sampler.fit(*sampler.random(6, np.random.default_rng(0)))), []
    for cycles in range(1, 7):
        sampler.em.advance(runs, Stopping(0.0, cycles, 0.0, -1))
        heights.append(runs.gauges["objective"].copy())
        runs.gauges["phase"] = EXTRAPOLATED
    assert (np.array(heights[1:]) >= np.array(heights[:-1]) - 1e-8).all()
    assert heights[-1].max() > heights[0].max() - 1e-8 > -np.inf


@pytest.mark.parametrize("prior", [0.0, 0.01])
def test_a_compiled_run_goes_where_single_steps_do(name, prior):
    problem = fitted(name).model.problem
    sampler = Sampler(problem.likelihood.with_prior(prior), problem.source.rows)
    if not sampler.em.form:
        pytest.skip("there is no closed form")
    draws, stopping = sampler.random(4, np.random.default_rng(0)), Stopping(0.0, 300, 0.0, -1)
    whole = sampler.em.launch(draws, -np.inf, stopping)
    sampler.em.form = None
    stepped = sampler.em.launch(draws, -np.inf, stopping)
    sampler.em.advance(stepped, stopping)
    assert_allclose(whole.gauges["objective"].max(), stepped.gauges["objective"].max(), rtol=1e-9)
    found = sampler.em.likelihood.expect(whole.states(), sampler.data)
    assert_allclose(whole.gauges["objective"], found.objective, rtol=1e-11)
    assert_allclose(whole.sizes, found.counts, rtol=1e-8)


def test_the_prior_has_exact_derivatives(name):
    model, point = near_the_maximum(name)
    likelihood, working = model.problem.likelihood.with_prior(0.01), model.to_working(point)
    direction = np.random.default_rng(2).normal(size=len(point))

    def along(distance):
        at = working + distance[0] * direction
        expectation = likelihood.expect(likelihood.to_state(at)[None], model.problem.chunks)
        return np.r_[expectation.objective, likelihood.gradient(at, expectation)]

    slope, *curvature = differences(along, np.zeros(1), 1e-6)[0]
    assert slope == pytest.approx(along([0.0])[1:] @ direction, rel=1e-5)
    hessian = Derivatives(likelihood, working).hessian(model.problem.chunks)
    assert_allclose(hessian @ direction, curvature, rtol=1e-4, atol=1e-2)


def test_simulated_scores_average_zero(name):
    model, point = near_the_maximum(name)
    likelihood, working, rows = (
        model.problem.likelihood,
        model.to_working(point),
        model.observations.rows,
    )
    units = np.tile(np.arange(len(rows.units)), 20)
    many = rows.take_units(units, np.ones(len(units)))
    rng = np.random.default_rng(3)
    classes, drawn = likelihood.draw(likelihood.to_state(working), many, rng)
    seen = likelihood.censor(many, drawn, rng)
    extras = {role: 0 * x + classes if role == "labels" else x for role, x in seen.extras.items()}
    chunk = likelihood.prepare(replace(seen, extras=extras))
    scores = Derivatives(likelihood, working).unit_scores(chunk)
    assert (np.abs(scores.mean(1)) < 4 * scores.std(1) / np.sqrt(len(units))).all()
