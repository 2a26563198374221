"""How rows become steps: their order, missed visits, dates, and covariates that have gaps."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError
from tests.markov.support import panel

DATA = panel(80, 5)
MISSED = np.random.default_rng(1).random(len(DATA)) < 0.2
GAPPY = DATA.assign(y=DATA["y"].mask(MISSED))


def model(data, **keywords):
    keywords = {"groups": "id", "time": "wave", "transition": "~ 1"} | keywords
    return fmf.mixture("y ~ 1", data, **keywords)


def loglike(own):
    return own.loglike(np.linspace(-1, 1, own.nparams))


@pytest.mark.parametrize("transition", ["~ 1", "~ C(wave)", "~ wave + sex", "~ C(season)"])
def test_an_absent_row_is_a_row_with_no_response(transition):
    data = GAPPY.assign(season=GAPPY["wave"].map(dict(enumerate("xabab", 1))))
    keywords = {"transition": transition, "theta": "~ sex"}
    expected = loglike(model(data, **keywords))
    blank = data.assign(sex=data["sex"].mask(MISSED), season=data["season"].mask(MISSED))
    for other in (data[~MISSED], data[~MISSED].sample(frac=1, random_state=0), blank):
        assert loglike(model(other, **keywords)) == pytest.approx(expected)
    assert loglike(model(data[~MISSED], time=None)) != pytest.approx(loglike(model(data)))


def test_rows_in_any_order_give_the_same_fit_under_their_own_labels():
    first, second = (model(own).fit() for own in (GAPPY, GAPPY.sample(frac=1, random_state=0)))
    assert_allclose(second.params, first.params, atol=1e-5)
    assert first.mixture_probs().index.equals(GAPPY.index)
    assert_allclose(second.mixture_probs().sort_index(), first.mixture_probs(), atol=1e-5)
    assert second.viterbi().sort_index().equals(first.viterbi())
    assert f"Missed visits: {first.fit.observations.missed_visits:g}" in " ".join(
        str(first.summary()).split()
    )


@pytest.mark.parametrize(
    "times",
    [
        lambda wave: 0.1 * wave,
        lambda wave: 1990 + 2 * wave,
        lambda wave: wave.astype("Int64"),
        lambda wave: wave.astype("category"),
        lambda wave: pd.Categorical.from_codes(wave - 1, list("edcba"), ordered=True),
        lambda wave: pd.date_range("2020-01-01", periods=6, freq="MS")[wave],
        lambda wave: (pd.date_range("2020-01-01", periods=6, freq="MS") - pd.Timedelta("1D"))[wave],
        lambda wave: pd.date_range("2021-03-25", periods=6, tz="Europe/Paris")[wave],
        lambda wave: pd.date_range("2021-03-25", periods=6, freq="7D").date[wave],
        lambda wave: pd.date_range("2021-03-25", periods=6, freq="90min")[wave],
        lambda wave: pd.period_range("2020Q1", periods=6, freq="Q")[wave],
        lambda wave: pd.to_timedelta(wave, "D"),
        lambda wave: pd.Categorical.from_codes(wave - 1, [7, 9, 12, 1, 2], ordered=True),
        lambda wave: pd.date_range("2021-03-25", periods=6, freq="100us", tz="Asia/Tokyo")[wave],
        lambda wave: pd.date_range("2021-01-01", periods=6, freq=pd.offsets.BMonthEnd())[wave],
    ],
)
def test_any_regular_times_are_the_same_waves(times):
    data = DATA[~MISSED]
    timed = model(data.assign(wave=times(data["wave"])))
    assert loglike(timed) == pytest.approx(loglike(model(data)))
    clock, steps = timed.observations.chain.clock, timed.observations.timeline.steps.extras
    shown = clock.values(steps["time"][steps["row"] >= 0])
    if clock.unit not in ("levels", "days") and clock.levels != ("M",):
        assert list(shown) == list(times(data["wave"]))
    assert list(pd.factorize(shown)[0]) == list(pd.factorize(data["wave"])[0])


@pytest.mark.parametrize("late", [10, 60])
def test_late_entrants_have_missed_the_first_wave_however_many_they_are(late):
    absent = (DATA["wave"] == 1) & (DATA["id"] < late)
    blank = DATA.assign(y=DATA["y"].mask(absent))
    assert loglike(model(DATA[~absent])) == pytest.approx(loglike(model(blank)))


def test_one_early_series_or_a_later_cohort_does_not_move_the_start_of_the_others():
    for shift in (-1 * (DATA["id"] == 3), 10 * (DATA["id"] < 20)):
        moved = model(DATA.assign(wave=DATA["wave"] + shift))
        assert loglike(moved) == pytest.approx(loglike(model(DATA)))


def test_a_baseline_covariate_may_be_recorded_at_the_first_wave_alone():
    once = DATA.assign(sex=DATA["sex"].where(DATA["wave"] == 1))
    assert loglike(model(once, transition="~ sex")) == loglike(model(DATA, transition="~ sex"))


def test_series_that_begin_at_different_times_each_begin_with_theta():
    staggered = DATA.assign(wave=DATA["wave"] + 7 * DATA["id"])
    assert loglike(model(staggered)) == pytest.approx(loglike(model(DATA)))
    assert "own first row" in " ".join(str(model(staggered).fit(starts=1).summary()).split())


def test_without_times_rows_are_in_order_and_keep_their_places():
    by_wave = GAPPY.sort_values("wave", kind="stable")
    assert loglike(model(by_wave, time=None)) == pytest.approx(loglike(model(GAPPY)))
    one = model(GAPPY, groups=None, time=None)
    assert one.nobs == (~MISSED).sum()
    assert loglike(one) == pytest.approx(loglike(model(GAPPY.assign(id=1, wave=GAPPY.index))))


def test_a_lagged_covariate_may_be_missing_at_the_first_wave():
    lagged = DATA.assign(lag=DATA.groupby("id")["x"].shift())
    own = model(lagged, transition="~ lag")
    assert not own.observations.dropped
    assert loglike(own) == pytest.approx(loglike(model(lagged.fillna(0), transition="~ lag")))


def test_the_moves_have_no_column_for_the_first_wave():
    names = model(DATA, transition="~ C(wave)", sigma="~ C(wave)").param_names
    assert sum(name.startswith("transition1to2") for name in names) == 4
    assert sum(name.startswith("sigma1") for name in names) == 5


def test_a_row_that_lacks_a_covariate_of_its_response_is_a_missed_visit():
    lacking = model(DATA.assign(x=DATA["x"].mask(MISSED)), mu="~ x")
    assert loglike(lacking) == pytest.approx(loglike(model(GAPPY, mu="~ x")))


def test_a_covariate_of_the_chain_drops_only_what_depends_on_it():
    data = DATA.assign(x=DATA["x"].mask(DATA.index.isin([0, 9])))
    assert model(data, theta="~ x").observations.dropped == {"missing x": 5}
    assert model(data, transition="~ x").observations.dropped == {"missing x": 1}


def test_arrays_give_the_fit_of_a_formula():
    design = np.column_stack([np.ones(len(DATA)), DATA["x"]])
    keywords = {"groups": DATA["id"].to_numpy(), "time": DATA["wave"].to_numpy()}
    arrays = frmpy.Mixture(DATA["y"].to_numpy(), transition=design, **keywords).fit(starts=1)
    assert arrays.llf == pytest.approx(model(DATA, transition="~ x").fit(starts=1).llf)
    assert "transition ~ const + x1" in str(arrays.summary())
    items = frmpy.LCA(DATA[list("abc")], design, transition="~ 1", **keywords)
    assert "theta1_x1" in items.param_names


@pytest.mark.parametrize(
    ("data", "keywords", "message"),
    [
        (DATA.assign(wave=DATA["wave"].mask(DATA.index == 8, 2)), {}, "row 6 and row 8 of group 1"),
        (DATA, {"groups": None}, "same time.*groups="),
        (DATA.assign(wave=DATA["wave"] ** 1.5), {}, "no regular grid"),
        (DATA.assign(wave=DATA["wave"] + DATA["x"] / 100), {}, "no regular grid"),
        (
            DATA.assign(wave=DATA["wave"].replace(5, 10**9)),
            {"missing_values": []},
            "no regular grid",
        ),
        (DATA.assign(wave="w" + DATA["wave"].astype(str)), {}, "holds text"),
        (DATA.assign(wave=DATA["wave"].mask(DATA.index == 8, -999)), {}, "-999"),
        (DATA.assign(id=DATA.index), {}, "two or more times"),
        (DATA.drop(7), {"transition": "~ x"}, "'x' is missing at the missed visit before row 8"),
        (DATA.assign(x=DATA["x"].mask(DATA.index == 7)), {"transition": "~ x"}, "missing in row 7"),
        (DATA.assign(wave=2 * DATA["wave"] - (DATA.index == 8)), {}, "grid: row 8 is only 1 after"),
        (DATA, {"transition": "~ C(wave)", "transition_shared": "~ wave"}, "collinear"),
        (DATA, {"transition": "~ x", "fixed": {"transition1to2_x": -np.inf}}, "column of 0 and 1"),
        (DATA, {"fixed": {"transition1to3_Intercept": -np.inf}}, "not in this model"),
        (DATA, {"groups": None, "time": None, "theta": "~ x"}, "One series"),
        (DATA, {"transition": True}, "right side"),
        (DATA, {"step": 0}, "step=0 does not suit time='wave'"),
        (DATA, {"step": "D"}, "holds numbers"),
        (DATA, {"step": 2}, "same step|no regular grid"),
        (DATA, {"step": 0.4}, "2.5 steps after"),
        (DATA, {"begin": "first"}, '"together" or "own"'),
        (DATA, {"time": None, "step": 1}, "needs time="),
        (DATA.assign(wave=pd.to_datetime(DATA["wave"], unit="D")), {"step": 1}, "step=1 does not"),
        (DATA.assign(wave=pd.to_datetime(DATA["wave"], unit="D")), {"step": "daily"}, "such as"),
        (DATA.assign(wave=DATA["wave"] + DATA["x"] / 9), {"step": "rank"}, "their own times"),
        (DATA, {"transition": "~ x", "transition_shared": "~ x"}, "collinear"),
        (DATA, {"transition_shared": "~ 1"}, "no terms"),
        (DATA, {"re_formula": "~ 1"}, "cannot be combined with transition="),
        (DATA, {"freq_weights": "wave"}, "constant within a group"),
        (DATA, {"groups": None, "time": None, "freq_weights": "wave"}, "need groups="),
        (DATA, {"time": None, "invariant": False}, "transition= with time="),
        (DATA, {"fixed": {"mu1_Intercept": -np.inf}}, "finite"),
    ],
)
def test_bad_input_is_named(data, keywords, message):
    with pytest.raises(InputError, match=message):
        model(data, **keywords)


def test_time_needs_a_chain_unless_that_is_declined():
    with pytest.raises(InputError, match="add transition="):
        fmf.mixture("y ~ 1", DATA, groups="id", time="wave")
    assert "transition1to2_Intercept" not in model(DATA, transition=None).param_names


def test_a_dask_frame_is_refused():
    frame = pytest.importorskip("dask.dataframe").from_pandas(DATA, npartitions=2)
    with pytest.raises(InputError, match="transition= needs the data in memory"):
        model(frame)


@pytest.mark.parametrize(
    ("waves", "steps"), [([0, 1, 2, 3, 9], 10), ([2002, 2004, 2006, 2008, 2012], 6)]
)
def test_a_late_last_wave_is_no_code_however_few_came_to_it(waves, steps):
    data = DATA.assign(wave=DATA["wave"].map(dict(enumerate(waves, 1))))
    data = data[(data["wave"] < waves[-1]) | (data["id"] < 5)]
    assert np.diff(model(data).observations.timeline.edges).max() == steps
    with pytest.raises(InputError, match="holds 9999"):
        model(data.replace({"wave": {waves[-1]: 9999}}))


@pytest.mark.parametrize("week", ["Mon Wed Fri", "Sun Mon Tue Wed Thu", "Mon Tue Wed Thu"])
def test_every_step_that_is_advised_for_a_part_of_the_week_works(week):
    days = pd.bdate_range("2021-03-01", periods=len(DATA), freq="C", weekmask=week)
    data = DATA.assign(wave=days)
    with pytest.raises(InputError, match="same part of every week") as refusal:
        model(data, groups=None)
    advised = re.findall(r'step="(\w+)"', str(refusal.value))
    assert "D" in advised
    assert all(model(data, groups=None, step=step).nobs == len(data) for step in advised)


def test_a_few_long_series_are_compared_with_and_without_a_chain_at_one_sample_size():
    data = panel(3, 60)
    fits = [model(data).fit(), fmf.mixture("y ~ 1", data, groups="id", K=1).fit()]
    table = frmpy.compare(*fits)
    assert_allclose(table["bic"], table["df"] * np.log(180) - 2 * table["llf"])
    assert any("180 rows as n" in note for note in table.summary().notes)
    with pytest.raises(InputError, match="its 180 rows, and the other its 3 groups"):
        fmf.select("y ~ 1", data, K=[1, 2], groups="id", transition={"no": None, "yes": "~ 1"})
