"""What a fitted chain reports, and how it composes with the other options."""

import io
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError
from tests.markov.support import MOVES, panel

DATA = panel(300, 4)
PANEL = {"groups": "id", "time": "wave"}


@cache
def fitted(formula="y ~ 1", transition="~ 1", **keywords):
    return fmf.mixture(formula, DATA, transition=transition, **PANEL, **keywords).fit()


@cache
def one_series():
    return fmf.mixture("y ~ 1", panel(1, 20_000), transition="~ 1", time="wave").fit()


def test_a_long_series_recovers_its_chain_with_no_warning(recwarn):
    results = one_series()
    moves = results.transition_probs()
    assert (results.nobs, results.df_model) == (20_000, 7)
    assert (np.abs(moves["Estimate"] - MOVES.ravel()) < 3 * moves["Est.Error"]).all()
    assert_allclose(np.sort(results.initial_probs), [0, 1], atol=1e-12)
    assert "Transition Probabilities" in str(results.summary())
    assert not recwarn.list


def test_known_classes_give_the_observed_moves_and_their_binomial_errors():
    moves = fitted(labels="truth").transition_probs()
    counts = pd.crosstab(DATA.groupby("id")["truth"].shift(), DATA["truth"]).to_numpy()
    shares = counts / counts.sum(1, keepdims=True)
    assert_allclose(moves["Estimate"], shares.ravel(), atol=1e-6)
    errors = np.sqrt(shares * (1 - shares) / counts.sum(1, keepdims=True))
    assert_allclose(moves["Est.Error"], errors.ravel(), rtol=1e-4)


def test_each_row_of_the_matrix_is_averaged_over_those_in_its_class():
    results = fitted(transition="~ x + sex", theta="~ sex")
    tables = results.transition_probs(DATA[DATA["wave"] > 1])["Estimate"].to_numpy()
    before = results.predict(which="prior")[DATA["wave"] < 4].to_numpy()
    moves = np.einsum("nj,njk->jk", before, tables.reshape(-1, 2, 2))
    assert_allclose(results.transition_matrix, moves / moves.sum(1, keepdims=True))
    first = results.predict(DATA[DATA["wave"] == 1], which="prior")
    assert_allclose(results.initial_probs, first.mean())


def test_the_table_for_a_paper_has_the_first_shares_and_a_square_for_each_level():
    results = fitted(transition="~ C(sex)").relabel(names=["low", "high"])
    table = results.transition_table()
    assert list(table.index.unique(0)) == ["First wave", "From (sex = 0)", "From (sex = 1)"]
    assert_allclose(table.iloc[0, ::2], results.initial_probs)
    moves = results.transition_probs({"sex": [0, 1]})[["Estimate", "Est.Error"]]
    assert_allclose(table[1:].to_numpy().reshape(-1, 2), moves)
    assert "From (x = 0.5)" in fitted(transition="~ x").transition_table({"x": [0.5]}).as_markdown()
    assert list(fitted().transition_table({"x": [1]}).index.unique(0)) == ["First wave", "From"]
    assert "1200 observations of 300 groups" in str(results.profile_table())


def test_each_population_has_its_own_first_shares_or_is_told_that_they_are_pooled():
    results = fitted(transition="~ C(wave)", by="sex")
    first = results.predict(which="prior")[DATA["wave"] == 1].groupby(DATA["sex"]).mean()
    table = results.transition_table()
    assert list(table.index.unique(0)[:2]) == ["First wave (sex = 0)", "First wave (sex = 1)"]
    assert_allclose(table.iloc[:2, ::2], first)
    share, error = first.iloc[0, 0], results.bse["theta1_Intercept"]
    assert_allclose(table.iloc[0, 1::2], share * (1 - share) * error, rtol=1e-5)
    assert_allclose(results.transition_table({"sex": [1], "wave": [2]}).iloc[0, ::2], first.loc[1])
    pooled = fitted(transition="~ C(wave)", theta="~ sex").transition_table()
    assert pooled.index[0] == ("First wave (whole sample)", "share")


def test_a_series_is_drawn_above_its_class_probabilities():
    plt = pytest.importorskip("matplotlib.pyplot")
    results, rows = fitted(), DATA["id"] == 7
    top, bottom = results.plot_series(7)
    assert_allclose(top.lines[0].get_xydata(), DATA.loc[rows, ["wave", "y"]])
    assert_allclose(bottom.lines[0].get_ydata(), results.mixture_probs().loc[rows, "class1"])
    assert len(one_series().plot_series(filtered=True)) == 2
    with pytest.raises(InputError, match="group must name"):
        results.plot_series()
    plt.close("all")


def test_a_shared_term_moves_the_odds_of_a_class_alike_from_every_origin():
    results = fitted(transition_shared="~ x")
    tables = results.transition_probs({"x": [0, 1]})["Estimate"].to_numpy().reshape(2, 2, 2)
    odds = tables[..., 0] / tables[..., 1]
    ratio = results.transition_odds_ratios().loc[("any", "class1", "x"), "Estimate"]
    assert_allclose(odds[1] / odds[0], ratio)
    assert ratio == pytest.approx(np.exp(results.params["transition_to1_x"]))


def test_relabelling_permutes_both_axes_of_every_table():
    data = panel(200, 4, moves=np.array([[0.7, 0.2, 0.1], [0.1, 0.8, 0.1], [0.25, 0.15, 0.6]]))
    keywords = {"transition": "~ sex", "transition_shared": "~ x", **PANEL}
    results = fmf.mixture("y ~ 1", data, K=3, **keywords).fit(starts=1)
    before, order = results.transition_probs()["Est.Error"].unstack().to_numpy(), [2, 0, 1]
    moved = results.relabel([3, 1, 2], names=list("cab"))
    assert results.model.loglike(moved.params) == pytest.approx(results.llf)
    afresh = results.model.fit(moved.params, maxiter=0)
    for own in (moved, afresh):
        assert_allclose(own.transition_matrix, results.transition_matrix[order][:, order])
        errors = own.transition_probs()["Est.Error"].to_numpy().reshape(3, 3)
        assert_allclose(errors, before[order][:, order], rtol=1e-4)
    assert set(moved.viterbi()) == set("abc")


def test_a_move_held_at_zero_never_happens_and_has_no_parameters():
    data = panel(300, 4, moves=np.array([[0.75, 0.25], [0.0, 1.0]]))
    free = fmf.mixture("y ~ 1", data, transition="~ sex", **PANEL)
    held = fmf.mixture(
        "y ~ 1", data, transition="~ sex", fixed={"transition2to1_Intercept": -np.inf}, **PANEL
    )
    results = held.fit()
    assert results.df_model == free.df_model - 2
    assert results.transition_matrix[1].tolist() == [0, 1]
    assert results.llf == pytest.approx(free.fit().llf, abs=2)
    for classes in (results.viterbi(), results.simulate(rng=0, classes=True)["class"]):
        assert classes.groupby(data["id"]).is_monotonic_increasing.all()
    assert results.bse.filter(like="1to2").notna().all()


@pytest.mark.parametrize("shared", ["~ sex", "~ I(wave + 2000)"])
def test_no_shared_term_revives_a_move_held_at_zero(shared):
    data = panel(300, 4, moves=np.array([[0.75, 0.25], [0.0, 1.0]]))
    keywords = {"transition": "~ 1", "fixed": {"transition2to1_Intercept": -np.inf}, **PANEL}
    plain, larger = (
        fmf.mixture("y ~ 1", data, transition_shared=x, **keywords).fit() for x in (None, shared)
    )
    assert 0 <= larger.llf - plain.llf < 5
    assert larger.transition_matrix[1, 0] == 0
    assert "transition2to1_Intercept = -inf" in " ".join(str(larger.summary()).split())


def test_a_move_can_be_ruled_out_at_one_wave_in_any_coding():
    first, second = (
        fmf.mixture("y ~ 1", DATA, transition=side, fixed={name: -np.inf}, **PANEL).fit()
        for side, name in [
            ("C(wave)", "transition2to1_C(wave)[T.3]"),
            ("0 + C(wave)", "transition2to1_C(wave)[3]"),
        ]
    )
    assert (first.llf, first.df_model) == pytest.approx((second.llf, second.df_model))
    tables = first.transition_probs({"wave": [2, 3, 4]})["Estimate"]
    assert list(tables[:, "class2", "class1"] == 0) == [False, True, False]
    assert "Column, wave = 3" in str(first.summary())


def test_a_left_to_right_chain_can_choose_which_class_comes_first():
    y = np.repeat([3.0, 0.0], [100, 300]) + np.random.default_rng(0).normal(size=400)
    model = fmf.mixture(
        "y ~ 1", {"y": y}, transition="~ 1", fixed={"transition2to1_Intercept": -np.inf}
    )
    assert model.fit(assign="best").viterbi().value_counts().to_dict() == {1: 100, 2: 300}


def test_the_search_finds_classes_that_last_but_that_no_single_row_shows():
    rng = np.random.default_rng(1)
    classes = np.cumsum((rng.random(15_000) < 0.001) * rng.integers(1, 3, 15_000)) % 3
    data = pd.DataFrame({"y": 0.3 * classes + rng.normal(size=15_000), "truth": classes})
    model = fmf.mixture("y ~ 1", data, K=3, transition="~ 1")
    assert model.fit().llf > model.fit(start_classes="truth").llf - 0.01


def test_a_forecast_needs_every_exposure():
    results = fmf.mixture(
        "count ~ 1",
        DATA,
        family="poisson",
        exposure=np.full(len(DATA), 50),
        transition="~ 1",
        **PANEL,
    ).fit(starts=1)
    with pytest.raises(InputError, match="future values of 'exposure'"):
        results.forecast(1)
    assert results.forecast(1, {"exposure": [50]})["count"].mean() == pytest.approx(
        DATA["count"].mean(), rel=0.15
    )


def test_data_that_need_a_move_held_at_zero_are_refused():
    data = DATA.assign(y=DATA["y"] + 100 * DATA["truth"])
    keywords = {"transition": "~ 1", "fixed": {"transition2to1_Intercept": -np.inf}, **PANEL}
    with pytest.raises(InputError, match="holds at zero"):
        fmf.mixture("y ~ 1", data, labels="truth", **keywords).fit()


def test_a_chain_that_never_moves_is_the_mixture_of_groups():
    never = dict.fromkeys(["transition1to2_Intercept", "transition2to1_Intercept"], -np.inf)
    data = panel(100, 4, moves=np.eye(2))
    chain = fmf.mixture("y ~ x", data, transition="~ 1", fixed=never, **PANEL).fit()
    plain = fmf.mixture("y ~ x", data, groups="id").fit()
    assert (chain.llf, chain.bic) == pytest.approx((plain.llf, plain.bic))
    assert_allclose(chain.bse[plain.params.index], plain.bse, rtol=1e-4)
    assert len(frmpy.compare(plain, chain)) == 2


def test_simulation_follows_the_chain():
    results = one_series()
    classes = results.simulate(rng=0, classes=True)["class"]
    seen = pd.crosstab(classes.shift(), classes, normalize="index")
    assert_allclose(seen, results.transition_matrix, atol=0.015)


def test_a_forecast_is_the_last_filtered_row_times_the_matrix():
    results = fitted()
    last = results.mixture_probs(filtered=True)[DATA["wave"] == 4].to_numpy()
    table = results.forecast(3, alpha=0.1).xs(3, level="step")
    chances = last @ np.linalg.matrix_power(results.transition_matrix, 3)
    means, sds = results.params.filter(like="mu"), np.exp(results.params.filter(like="sigma"))
    assert_allclose(table[["class1", "class2"]], chances)
    assert_allclose(table["y"], chances @ means)
    assert (table["wave"] == 7).all()
    for column, share in (("y_lower", 0.05), ("y_upper", 0.95)):
        assert_allclose((stats.norm.cdf(table[[column]], means, sds) * chances).sum(1), share)
    assert table["class1"].between(table["class1_lower"], table["class1_upper"], "neither").all()


def test_a_forecast_equals_the_posterior_of_future_rows_with_no_response():
    results, history = fitted("y ~ x", "~ sex + x + wave"), DATA[DATA["id"].isin([3, 4])]
    future = history[history["wave"] < 3].assign(wave=lambda d: d["wave"] + 4, y=np.nan)
    whole = pd.concat([history, future], ignore_index=True)
    table = results.forecast(2, future[["id", "wave", "x"]].iloc[[3, 0, 2, 1]], newdata=history)
    assert_allclose(table[["class1", "class2"]], results.mixture_probs(whole)[-4:])
    assert_allclose(table["y"], results.impute(whole)[-4:])
    with pytest.raises(InputError, match="future values of 'x'"):
        results.forecast(2)
    with pytest.raises(InputError, match="2 times after"):
        results.forecast(2, {"x": [1, 2], "wave": [9, 10]})
    with pytest.raises(InputError, match="2 rows"):
        results.forecast(2, {"x": [1, 2, 3]})


def test_new_rows_without_their_series_are_first_visits_or_refused():
    results = fitted("y ~ x")
    assert_allclose(results.predict({"x": [0, 1]}, which="prior"), [results.initial_probs] * 2)
    assert results.predict({"x": [0, 1], "id": 1, "wave": 0.3}, which="class_means").shape == (2, 2)
    with pytest.raises(InputError, match="new data need the column 'wave'"):
        results.mixture_probs(DATA.drop(columns="wave"))


@pytest.mark.parametrize("remove_data", [False, True])
def test_a_saved_fit_reports_and_predicts_the_same(remove_data):
    results = fitted("y ~ x", "~ C(wave) + center(x)")
    results.save(file := io.BytesIO(), remove_data=remove_data)
    opened = frmpy.load(file)
    assert str(opened.summary()) == str(results.summary())
    assert opened.viterbi(DATA).equals(results.viterbi())
    assert opened.transition_probs().equals(results.transition_probs())


def test_nested_chains_get_a_likelihood_ratio_test():
    def pvalue(small, large):
        return frmpy.compare(small, large)["lr_pvalue"].iloc[1]

    plain, shared, own = fitted(), fitted(transition_shared="~ x"), fitted(transition="~ x")
    assert pvalue(shared, own) == pytest.approx(stats.chi2.sf(2 * (own.llf - shared.llf), 1))
    assert 0 < pvalue(plain, fitted(transition="~ C(wave)")) < 1
    assert 0 < pvalue(plain, fitted(invariant=False)) < 1
    assert np.isnan(pvalue(own, fitted(transition="~ C(wave)")))


def test_a_grid_finds_the_number_of_classes():
    grid = fmf.select(
        "y + z ~ 1", DATA, K=[1, 2, 3], model="EEI", transition="~ 1", starts=5, **PANEL
    )
    assert grid.best.K == 2
    assert grid.best.transition_matrix.shape == (2, 2)
    assert frmpy.lmr_test(grid["EEI", 1], grid.best).pvalue < 1e-6


def test_whole_series_are_the_units_of_sandwiches_and_bootstraps():
    results = fitted()
    scores, bread = results.model.score_obs(results.params), results.cov_params().to_numpy()
    clustered = {"groups": DATA["id"] // 5, "use_correction": False}
    totals = scores.reshape(60, 5, -1).sum(1)
    for keywords, own in [
        ({"cov_type": "HC0"}, scores),
        ({"cov_type": "cluster", "cov_kwds": clustered}, totals),
    ]:
        robust = results.model.fit(results.params, maxiter=0, **keywords)
        assert_allclose(robust.cov_params(), bread @ own.T @ own @ bread, atol=1e-7)
    for method in ("nonparametric", "parametric"):
        replicates = results.bootstrap(60, method, n_jobs=1)
        assert_allclose(replicates.bse, results.bse, rtol=0.35)
        errors = replicates.natural_params().filter(like="transition", axis=0)["Est.Error"]
        assert_allclose(errors, results.transition_probs()["Est.Error"], rtol=0.35)


def test_identical_series_are_merged_without_changing_anything():
    data = panel(400, 2).assign(weight=lambda d: 1 + d["id"] % 2)
    model = fmf.lca("a + b + c ~ sex", data, transition="~ 1", sampling_weights="weight", **PANEL)
    results = model.fit()
    assert len(model.problem.source.rows) < len(data) / 2
    assert model.loglikeobs(results.params).sum() == pytest.approx(results.llf)
    scores, bread = (
        model.score_obs(results.params),
        np.linalg.inv(model.information(results.params)),
    )
    assert_allclose(results.cov_params(), bread @ scores.T @ scores @ bread, atol=1e-7)


def test_groups_have_their_own_first_classes_and_moves():
    assert {"theta1_C(sex)[T.1]", "transition2to1_C(sex)[T.1]"} <= set(
        fitted(by="sex").params.index
    )


def test_a_chain_that_its_data_cannot_identify_says_so():
    with pytest.warns(frmpy.IdentificationWarning, match="not identified"):
        fmf.lca("a ~ 1", panel(200, 2), transition="~ 1", **PANEL).fit(starts=1)


def test_what_has_no_meaning_for_a_chain_is_refused():
    for call in (
        lambda: fitted().distal("z"),
        lambda: fitted().membership("~ x"),
        fitted().get_margeff,
        one_series().bootstrap,
    ):
        with pytest.raises(InputError, match="transition="):
            call()
    with pytest.raises(InputError, match="clusters"):
        one_series().model.fit(cov_type="cluster", cov_kwds={"groups": "sex"})


def test_the_flows_show_each_waves_shares():
    plt = pytest.importorskip("matplotlib.pyplot")
    results = fitted(transition="~ x + sex", theta="~ sex")
    ax = results.plot_transitions()
    shares = results.predict(which="prior").groupby(DATA["wave"]).mean()
    assert_allclose([[bar.get_height() for bar in own] for own in ax.containers], shares.T)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == list("1234")
    assert len(one_series().plot_transitions().containers[0]) == 2
    plt.close("all")
