"""``lag()``, against columns that are shifted by hand, and draws that feed on themselves."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import frmpy
import frmpy.formula.api as fmf
from frmpy.exceptions import InputError
from frmpy.inference.replicates import Simulator
from tests.markov.support import autoregression, panel

DATA = panel(60, 5)
PANEL = {"groups": "id", "time": "wave"}
CHAIN = PANEL | {"transition": "~ 1"}


def shifted(data, name, steps=1):
    earlier = data.assign(wave=data["wave"] + steps).set_index(["id", "wave"])[name]
    return earlier.reindex(pd.MultiIndex.from_frame(data[["id", "wave"]])).to_numpy()


def loglike(model):
    return model.loglike(np.random.default_rng(0).normal(0, 0.3, len(model.param_names)))


@pytest.fixture(scope="module")
def switching():
    model = fmf.mixture("y ~ lag(y)", autoregression(400), K=2, transition="~ 1", time="t")
    return model.fit(n_jobs=1)


@pytest.mark.parametrize("keywords", [PANEL, CHAIN])
@pytest.mark.parametrize(
    ("right", "by_hand"),
    [
        ("lag(y) + lag(x, 2)", "y1 + x2"),
        ("lag(y) * sex", "y1 * sex"),
        ("np.log(lag(count) + 1) + C(lag(a))", "np.log(count1 + 1) + C(a1)"),
        ("lag(y**2)", "I(y1**2)"),
    ],
)
def test_a_lag_is_the_earlier_value_whatever_the_order_and_the_gaps(right, by_hand, keywords):
    data = DATA.drop(index=[7, 33, 34]).sample(frac=1, random_state=0)
    data.loc[[12, 56], "y"] = np.nan
    columns = {f"{name}1": shifted(data, name) for name in ("y", "count", "a")}
    lagged = data.assign(**columns, x2=shifted(data, "x", 2))
    lagged = lagged[lagged["wave"] > (2 if "x2" in by_hand else 1)]
    ours = fmf.mixture(f"y ~ {right}", data, K=2, **keywords)
    plain = {"groups": "id"} if keywords is PANEL else keywords | {"begin": "together"}
    theirs = fmf.mixture(f"y ~ {by_hand}", lagged, K=2, **plain)
    assert loglike(ours) == pytest.approx(loglike(theirs), rel=1e-12)


@pytest.mark.parametrize("keywords", [PANEL, CHAIN])
def test_only_the_response_that_uses_a_lag_loses_its_first_wave(keywords):
    families = {"K": 2, "family": {"y": "gaussian", "a": "binomial"}}
    ours = fmf.mixture("y + a ~ wave", DATA, mud2="~ lag(y)", **families, **keywords)
    lagged = DATA.assign(y1=np.nan_to_num(shifted(DATA, "y")), a=DATA["a"].where(DATA["wave"] > 1))
    plain = {"groups": "id"} if keywords is PANEL else keywords
    theirs = fmf.mixture("y + a ~ wave", lagged, mud2="~ y1", **families, **plain)
    assert loglike(ours) == pytest.approx(loglike(theirs), rel=1e-12)
    res, is_first = ours.fit(n_jobs=1, starts=2), DATA["wave"] == 1
    for values in (res.predict(), res.predict(DATA), res.simulate(rng=0), res.impute()):
        assert values["y"].notna().all()
        assert_array_equal(values["a"].isna(), is_first)
    assert_array_equal(res.predict(which="mu1d2").isna(), is_first)
    assert_array_equal(res.get_prediction().summary_frame().isna().any(axis=1), is_first)


def test_two_waves_are_enough_for_a_lag_but_not_for_a_chain_after_it():
    data = DATA[DATA["wave"] <= 2]
    assert fmf.mixture("y ~ lag(y)", data, K=2, **PANEL).observations.n_rows == 60
    with pytest.raises(InputError, match="responses at two or more times"):
        fmf.mixture("y ~ lag(y)", data, K=2, **CHAIN)


def test_the_moves_can_depend_on_the_last_response():
    ours = fmf.mixture("y ~ 1", DATA, K=2, transition="~ lag(y)", **PANEL)
    lagged = DATA.assign(y1=shifted(DATA, "y"))
    theirs = fmf.mixture("y ~ 1", lagged, K=2, transition="~ y1", **PANEL)
    assert loglike(ours) == pytest.approx(loglike(theirs), rel=1e-12)
    # Each class is entered exactly when the last response was on its side of zero.
    params = dict.fromkeys(ours.param_names, 0.0)
    params |= {"transition1to2_lag(y)": 1e5, "transition2to1_lag(y)": -1e5}
    drawn = DATA[["id", "wave"]].join(ours.simulate(params, rng=0, classes=True))
    later = drawn["wave"] > 1
    assert_array_equal(drawn["class"][later], 1 + (shifted(drawn, "y")[later] > 0))


def test_a_lag_in_the_gate_of_one_series_is_fed_and_lacking_in_the_first_row():
    data = autoregression(60)
    model = fmf.mixture("y ~ 1", data, K=2, time="t", theta="~ lag(y)")
    params = dict.fromkeys(model.param_names, 0.0) | {"theta1_lag(y)": 1e5}
    drawn = model.simulate(params, rng=0, classes=True)
    assert_array_equal(drawn["class"].iloc[1:], 1 + (drawn["y"].iloc[:-1] < 0))
    prior = model.predict(params, data, which="prior")
    assert prior.isna().any(axis=1).tolist() == [True, *[False] * 59]


def test_simulations_of_any_length_feed_on_their_own_draws(switching):
    new = pd.DataFrame({"t": np.arange(300)})
    drawn = switching.simulate(40, new, rng=0, classes=True)
    assert drawn["y"].notna().all()
    drawn = drawn.assign(before=drawn.groupby("sim")["y"].shift()).dropna()
    for k, rows in drawn.groupby("class"):
        line, names = stats.linregress(rows["before"], rows["y"]), [f"mu{k:.0f}_lag(y)"]
        assert abs(line.slope - switching.params[names].item()) < 4 * line.stderr
    assert switching.simulate(newdata=new.head().assign(y=7.0), rng=0)["y"].iloc[0] == 7.0


@pytest.mark.parametrize(
    ("formula", "keywords"),
    [
        ("y ~ lag(y) * x", CHAIN | {"freq_weights": "weight", "transition": "~ lag(y)"}),
        ("y ~ lag(y, 2)", PANEL | {"sigma": "~ abs(lag(y))"}),
        ("y ~ lag(y)", PANEL | {"re_formula": "~ 1"}),
        ("grade ~ lag(grade)", CHAIN | {"family": "ordinal"}),
    ],
)
def test_a_bootstrap_replicate_is_the_data_set_that_its_draws_would_be_read_as(formula, keywords):
    grade = pd.cut(DATA["y"], [-9, 0, 2, 9], labels=["low", "middle", "top"])
    data, name = DATA.assign(weight=2, grade=grade), formula.split()[0]
    res = fmf.mixture(formula, data, K=1, **keywords).fit(n_jobs=1)
    replicate = Simulator(res.fit)(np.random.default_rng(0))
    if keywords.pop("freq_weights", None):
        data = pd.concat([data.assign(id=2 * data["id"] + copy) for copy in (0, 1)])
        data = data.sort_values(["id", "wave"], ignore_index=True)
    values = replicate.responses[:, 0]
    is_drawn = data["wave"] > 5 - len(values) // data["id"].nunique()
    data.loc[is_drawn, name] = (
        grade.cat.categories[values.astype(int)] if name == "grade" else values
    )
    read = fmf.mixture(formula, data, K=1, **keywords).observations.rows
    for ours, theirs in [
        (replicate, read),
        *([(replicate.timeline.moves, read.timeline.moves)] if read.timeline else []),
    ]:
        for key, design in theirs.designs.items():
            assert_allclose(ours.designs[key], design)


def test_a_group_keeps_its_random_effect_through_the_steps():
    model = fmf.mixture("y ~ lag(y)", DATA, K=1, re_formula="~ 1", **PANEL)
    res = model.fit(n_jobs=1)
    params = res.params.to_dict() | {"mu1_lag(y)": 0.5, "sigma1_Intercept": -12.0}
    params[model.param_names[-1]] = 1e5  # the SD of the effect, over that of the errors
    drawn = DATA.assign(y=model.simulate(params, rng=0)["y"].reindex(DATA.index).fillna(DATA["y"]))
    effects = (drawn["y"] - 0.5 * shifted(drawn, "y")).groupby(drawn["id"])
    assert effects.std().max() < 1e-3 < 0.5 < effects.mean().std()


def test_forecasts_are_exact_at_one_step_and_agree_with_the_recursion_later(switching):
    ahead, params = switching.forecast(4), switching.params
    constants, slopes = (
        params[[f"mu1_{x}", f"mu2_{x}"]].to_numpy() for x in ("Intercept", "lag(y)")
    )
    chances = switching.mixture_probs(filtered=True).iloc[-1].to_numpy()
    sums = chances * autoregression(400)["y"].iloc[-1]  # the mean of y times each class's indicator
    for step, tolerance in zip(ahead.index, (1e-10, 0.03, 0.03, 0.03), strict=True):
        chances = chances @ switching.transition_matrix
        sums = constants * chances + slopes * (sums @ switching.transition_matrix)
        assert ahead.loc[step, "y"] == pytest.approx(sums.sum(), abs=tolerance)
        assert_allclose(ahead.loc[step, ["class1", "class2"]].astype(float), chances)
    assert ahead.equals(switching.forecast(4))


def test_forecast_intervals_of_a_switching_autoregression_cover():
    pieces = autoregression(1000 * 18, seed=1).assign(
        id=lambda d: d["t"] // 18, wave=lambda d: d["t"] % 18
    )
    past = pieces[pieces["wave"] < 10]
    res = fmf.mixture("y ~ lag(y)", past, K=2, initial="stationary", **CHAIN).fit(
        n_jobs=1, starts=2
    )
    ahead = res.forecast(8, nsim=300)
    y = pieces.loc[pieces["wave"] >= 10, "y"].to_numpy()
    covered = ((ahead["y_lower"] <= y) & (y <= ahead["y_upper"])).groupby("step").mean()
    assert covered[[1, 8]].between(0.93, 0.97).all()


def test_a_forecast_lags_the_given_covariates_and_skips_series_that_left():
    data = DATA.assign(y=DATA["y"].mask(DATA.index == 4))
    res = fmf.mixture("y ~ lag(y, 3) + lag(x)", data, K=1, **CHAIN).fit(n_jobs=1)
    with pytest.warns(UserWarning, match="last rows of series 0,"):
        ahead, b = res.forecast(3, {"x": [1.0, 2.0, 3.0]}), res.params.to_numpy()
    last = data[data["id"] == 1]
    expected = b[0] + b[1] * last["y"].iloc[2:] + b[2] * np.array([last["x"].iloc[-1], 1.0, 2.0])
    assert_allclose(ahead.loc[1, "y"], expected)
    assert ahead.loc[0, "y"].isna().tolist() == [False, False, True]
    with pytest.raises(InputError, match="future values of 'x'"):
        res.forecast(2)


def test_a_saved_fit_keeps_its_lags(switching, tmp_path):
    ahead = switching.forecast(3, nsim=50)
    switching.save(tmp_path / "fit")
    for opened in (frmpy.load(tmp_path / "fit"), pickle.loads(pickle.dumps(switching))):
        again, drawn = opened.forecast(3, nsim=50), ["y", "y_lower", "y_upper"]
        assert again[drawn].equals(ahead[drawn])
        # The covariance behind the classes' limits is saved in public units, which rounds it.
        assert_allclose(again, ahead, rtol=1e-12)
        assert opened.predict(autoregression(9)).equals(switching.predict(autoregression(9)))


def test_a_prediction_takes_the_lags_as_columns(switching):
    expected = switching.params["mu1_Intercept"] + 2 * switching.params["mu1_lag(y)"]
    assert switching.predict({"lag(y)": [2.0]}, which="mu1").item() == pytest.approx(expected)
    with pytest.raises(InputError, match="need the groups and times"):
        switching.predict({"y": [2.0]})


def test_declared_codes_are_no_lags_and_undeclared_ones_are_refused():
    data = DATA.assign(x=DATA["x"].mask(DATA.index % 29 == 0, -999))
    coded = fmf.mixture("y ~ lag(x)", data, K=2, missing_values=[-999], missing="fiml", **PANEL)
    blank = fmf.mixture("y ~ lag(x)", data.replace(-999, np.nan), K=2, **PANEL)
    assert loglike(coded) == loglike(blank)
    with pytest.raises(InputError, match=r"'x'.*-999"):
        fmf.mixture("y ~ lag(x)", data, K=2, **PANEL)


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("y ~ lag(y)", {"groups": "id"}, "needs the order of the rows"),
        ("y ~ x", PANEL, "also orders the rows for lag"),
        ("y ~ lag(y)", PANEL | {"begin": "own"}, "begin= is for classes that change"),
        ("y ~ lag(y, 0)", PANEL, "whole number of steps"),
        ("y ~ lag(y, 5)", PANEL, "missing lag"),
    ],
)
def test_lags_that_cannot_be_read_are_refused(formula, keywords, message):
    with pytest.raises(InputError, match=message):
        fmf.mixture(formula, DATA, K=2, **keywords)


def test_a_lag_that_draws_do_not_give_is_refused_when_it_is_needed():
    res = fmf.mixture("np.exp(y) ~ lag(y)", DATA, K=1, **CHAIN).fit(n_jobs=1)
    assert res.forecast(1).notna()["np.exp(y)"].all()
    with pytest.raises(InputError, match="cannot be worked out from drawn"):
        res.simulate()


@pytest.mark.parametrize("lowest", [-2 * np.pi, -np.pi, 0.0])
def test_a_lagged_angle_is_drawn_and_fed_in_the_turn_of_the_data(lowest):
    data = DATA.assign(u=lowest + (5 * DATA["y"]) % (2 * np.pi))
    model = fmf.mixture("u ~ lag(u)", data, K=1, family="vonmises", **PANEL)
    params = {"mu1_Intercept": 2.0, "mu1_lag(u)": 0.7, "kappa1_Intercept": 12.0}
    drawn = data.assign(u=model.simulate(params, rng=0)["u"].combine_first(data["u"]))
    assert drawn["u"].between(lowest, lowest + 2 * np.pi).all()
    assert np.cos(drawn["u"] - 2 - 0.7 * shifted(drawn, "u")).min() > 0.999


def test_the_callers_own_lag_is_used_only_without_times():
    expected = loglike(fmf.mixture("y ~ lag(y) + lag(x)", DATA, **CHAIN))

    def lag(values):
        return values.shift(1)

    assert loglike(fmf.mixture("y ~ lag(y) + lag(x)", DATA, **CHAIN)) == expected
    by_hand = fmf.mixture("y ~ x.shift(1)", DATA)
    assert loglike(fmf.mixture("y ~ lag(x)", DATA)) == loglike(by_hand)


def test_lags_without_a_chain_predict_one_step_and_refuse_to_forecast():
    data = autoregression(40)
    res = fmf.mixture("y ~ lag(y)", data, K=1, time="t").fit(n_jobs=1)
    constant, slope, _ = res.params
    assert_allclose(res.predict(which="one_step"), constant + slope * data["y"][:-1])
    with pytest.raises(InputError, match="forecast needs transition="):
        res.forecast(2)
    with pytest.raises(InputError, match="lags without groups="):
        fmf.mixture("y ~ lag(y)", DATA, K=1, **PANEL).fit(n_jobs=1).predict(which="one_step")


def test_a_stationary_start_names_its_conflict_with_moves_by_wave():
    with pytest.raises(InputError, match=r'initial="stationary", transition= .* C\(time\)'):
        fmf.mixture("y ~ 1", DATA, transition="~ C(wave)", initial="stationary", **PANEL)
