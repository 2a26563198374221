"""``step=`` and ``begin=``, and the times that can or cannot be read without them."""

import io
import pickle
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError
from frmpy.design.frequencies import frequency_name, read_frequency
from frmpy.design.plain import decode_index, encode_index
from frmpy.storage.upgrades import upgraded_model
from tests.markov.support import by_all_paths, panel

# Results at given parameters are at no maximum, so they have no errors.
pytestmark = pytest.mark.filterwarnings("ignore::frmpy.IdentificationWarning")

N = 90
Y = panel(1, N, seed=3)["y"].to_numpy()
KEPT = np.random.default_rng(4).random(N) < 0.8
PANEL = panel(60, 5, seed=5)
PARAMS = pd.Series(
    {"mu1_Intercept": 0.0, "sigma1_Intercept": 0.1, "mu2_Intercept": 2.0, "sigma2_Intercept": 0.0}
    | {"theta1_Intercept": 2.0, "transition1to2_Intercept": -0.5, "transition2to1_Intercept": -2.0}
)
QUARTERS, MONTHS = (pd.period_range("1997-07", periods=N, freq=x) for x in "QM")
DAYS, WEEKDAYS = pd.date_range("2022-10-03", periods=N), pd.bdate_range("2022-10-03", periods=N)
MARKET = pd.offsets.CustomBusinessDay(holidays=["2022-11-24", "2022-12-26", "2023-01-02"])
TRADING = pd.date_range("2022-10-03", periods=N, freq=MARKET)
TWICE_A_DAY = pd.date_range("2022-10-03 08:00", periods=N, freq="720min")
JITTER = np.random.default_rng(6).uniform(-1, 1, N)


def series(times, kept=slice(None), **keywords):
    data = pd.DataFrame({"y": Y, "when": times}).iloc[kept]
    return fmf.mixture("y ~ 1", data, transition="~ 1", time="when", **keywords)


def people(data, **keywords):
    return fmf.mixture("y ~ 1", data, transition="~ 1", groups="id", time="wave", **keywords)


def in_order(y):
    return fmf.mixture("y ~ 1", {"y": y}, transition="~ 1").loglike(PARAMS)


def at_params(model):
    return model.fit(PARAMS, maxiter=0)


@pytest.mark.parametrize(
    "times",
    [
        10 * QUARTERS.year + QUARTERS.quarter,
        QUARTERS.year + QUARTERS.quarter / 10,
        100 * QUARTERS.year + QUARTERS.month,
        100 * MONTHS.year + MONTHS.month,
        MONTHS.year + MONTHS.month / 100,
        MONTHS.strftime("%Y%m01").astype(int),
        DAYS.strftime("%Y%m%d").astype(int),
        (DAYS + pd.Timedelta(days=30)).strftime("%Y%j").astype(int),
        pd.date_range("2021-06-07", periods=N, freq="7D").strftime("%G%V").astype(int),
        10 * (np.arange(N) // 2 + 1980) + np.arange(N) % 2 + 1,
        100 * (np.arange(N) // 6 + 1) + np.arange(N) % 6,
        WEEKDAYS.to_julian_date(),
        TRADING,
        TRADING.to_period("D"),
        TRADING.tz_localize("America/New_York") + pd.Timedelta(hours=16),
        pd.bdate_range("2022-10-02", periods=N, freq="C", weekmask="Sun Mon Tue Wed Thu"),
        pd.bdate_range("2022-10-03", periods=N, freq="C", weekmask="Mon Wed Fri"),
        DAYS[np.arange(N) // 8] + pd.to_timedelta(9 + np.arange(N) % 8, "h"),
    ],
)
def test_times_with_two_readings_ask_for_a_step_and_are_successive_by_rank(times):
    with pytest.raises(InputError, match=r"time='when'.*step=\"rank\""):
        series(times)
    assert series(times, step="rank").loglike(PARAMS) == pytest.approx(in_order(Y))


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (1985 + np.arange(N), None),
        (QUARTERS.year + (QUARTERS.quarter - 1) / 4, None),
        (5 * np.arange(N), None),
        (DAYS, None),
        (DAYS.to_period("D"), None),
        (TWICE_A_DAY.tz_localize("Europe/Oslo"), None),
        (TWICE_A_DAY.tz_localize("UTC").tz_convert("Europe/Oslo"), None),
        (DAYS.tz_localize("UTC").tz_convert("Europe/Oslo"), None),
        (pd.date_range("2022-10-28", periods=N, freq="60min", tz="Europe/Oslo"), None),
        (np.round(2000 + np.arange(N) / 12, 2), 1 / 12),
        (pd.date_range("2022", periods=N, freq="5min").time, None),
        ([datetime.fromisoformat(str(x)) for x in TWICE_A_DAY.tz_localize("Europe/Oslo")], "12h"),
        (WEEKDAYS, "B"),
        (WEEKDAYS.to_period("D"), "B"),
        (TRADING, MARKET),
        (TWICE_A_DAY + pd.to_timedelta(20 * JITTER, "min"), "12h"),
        (TWICE_A_DAY.tz_localize("Europe/Oslo"), "12H"),
        (TWICE_A_DAY - TWICE_A_DAY[0], pd.Timedelta(hours=12)),
        (DAYS + pd.to_timedelta(12 + 11 * JITTER, "h"), "D"),
        (DAYS[0] + pd.to_timedelta(7 * np.arange(N) - (JITTER > 0.8), "D"), "W"),
        (MONTHS.to_timestamp() + pd.to_timedelta(13 + 13 * JITTER, "D"), "MS"),
        (QUARTERS.to_timestamp() + pd.to_timedelta(44 + 44 * JITTER, "D"), "QE"),
        (QUARTERS.asfreq("M"), 3),
    ],
)
def test_real_gaps_are_missed_visits(times, step):
    expected = in_order(np.where(KEPT, Y, np.nan)[KEPT.argmax() :])
    assert series(times, KEPT, step=step).loglike(PARAMS) == pytest.approx(expected)


@pytest.mark.parametrize(
    "weeks", [[0, 1, 2, 4, 8], [1, 2, 4, 8, 16], [1998, 1999, 2001, 2002, 2006]]
)
def test_an_uneven_schedule_is_taken_for_no_code(weeks):
    model = people(PANEL.assign(wave=np.take(weeks, PANEL["wave"] - 1)), missing_values=[])
    assert model.observations.missed_visits == 60 * (np.ptp(weeks) - 4)


def test_weekdays_are_successive_unless_the_step_is_a_day():
    assert series(WEEKDAYS).loglike(PARAMS) == pytest.approx(in_order(Y))
    every_day = pd.Series(Y, WEEKDAYS).asfreq("D").to_numpy()
    assert series(WEEKDAYS, step="D").loglike(PARAMS) == pytest.approx(in_order(every_day))
    with pytest.raises(InputError, match="2022-10-08, which is not a working day"):
        series(DAYS, step="B")


@pytest.mark.parametrize(
    ("times", "step", "following"),
    [
        (WEEKDAYS, None, pd.to_datetime(["2023-02-06", "2023-02-07"])),
        (TRADING - 30 * pd.offsets.BDay(), "rank", None),
        (TWICE_A_DAY, "12h", pd.to_datetime(["2022-11-17 08:00", "2022-11-17 20:00"])),
        (QUARTERS, None, pd.period_range("2020Q1", periods=2, freq="Q")),
        (np.arange(N) * 2, 1, [179, 180]),
    ],
)
def test_a_saved_fit_forecasts_the_next_times(times, step, following):
    results, file = at_params(series(times, step=step)), io.BytesIO()
    results.save(file)
    new = pd.DataFrame({"y": Y, "when": times})[-9:]
    for other in (frmpy.load(file), pickle.loads(pickle.dumps(results))):
        assert str(other.summary()) == str(results.summary())
        assert_allclose(other.mixture_probs(new), results.mixture_probs(new))
        ahead = other.forecast(2)
        assert "when" not in ahead if following is None else list(ahead["when"]) == list(following)


def test_ranked_waves_are_those_of_the_fit_in_new_data():
    data = PANEL.drop([1, 7, 8, 14])
    years = data.assign(wave=data["wave"].map({1: 1994, 2: 1995, 3: 1996, 4: 2001, 5: 2008}))
    numbered, ranked = at_params(people(data)), at_params(people(years, step="rank"))
    assert ranked.llf == pytest.approx(numbered.llf)
    assert_allclose(ranked.mixture_probs(years[:4]), numbered.mixture_probs()[:4])
    assert_allclose(ranked.forecast(2).loc[2, "wave"], [2008, np.nan])
    with pytest.raises(InputError, match="1999, which lies between"):
        ranked.mixture_probs(years[:4].replace({"wave": {2001: 1999}}))


def test_new_periods_must_have_the_fitted_frequency_and_dates_are_converted():
    results, new = at_params(series(MONTHS)), pd.DataFrame({"y": Y[:3], "when": MONTHS[[0, 1, 5]]})
    as_dates = new.assign(when=new["when"].dt.to_timestamp())
    assert_allclose(results.mixture_probs(as_dates), results.mixture_probs(new))
    with pytest.raises(InputError, match="'when' must hold the kind of times"):
        results.mixture_probs(new.assign(when=QUARTERS[:3]))


def test_an_index_that_runs_backwards_needs_time():
    data = pd.DataFrame({"y": Y, "id": np.arange(N) % 2}, MONTHS)[::-1]
    as_text, stacked = data.set_axis(DAYS.astype(str)[::-1]), data.set_index("id", append=True)
    for rows, groups in ((data, None), (as_text, None), (stacked, "id")):
        with pytest.raises(InputError, match="oldest to the newest"):
            fmf.mixture("y ~ 1", rows, transition="~ 1", groups=groups)
    timed = frmpy.Mixture(data["y"], transition="~ 1", time=data.index)
    assert timed.loglike(PARAMS.to_numpy()) == pytest.approx(
        frmpy.Mixture(Y, transition="~ 1").loglike(PARAMS.to_numpy())
    )


ENTRY = PANEL["id"] % 4 + 1
IS_IN = PANEL["wave"].between(ENTRY, ENTRY + 1 + PANEL["id"] % 3)


def test_late_entry_with_early_exit_asks_where_the_series_begin():
    with pytest.raises(InputError, match=r"time='wave'.*begin=\"together\""):
        people(PANEL[IS_IN])
    blank = PANEL.assign(y=PANEL["y"].where(IS_IN))
    for begin, rows in (("together", blank), ("own", PANEL[IS_IN])):
        model = people(PANEL[IS_IN], begin=begin)
        assert model.loglike(PARAMS) == pytest.approx(by_all_paths(PARAMS, 2, rows)[0])
        assert_allclose(
            at_params(model).mixture_probs(PANEL[IS_IN]), at_params(model).mixture_probs()
        )


def test_every_model_and_grid_takes_step_and_begin():
    data = PANEL[IS_IN].assign(code=lambda d: d["wave"].map(dict(enumerate([3, 4, 11, 12, 13], 1))))
    chain = {"transition": "~ 1", "groups": data["id"], "begin": "together"}
    for kind, columns in ((frmpy.MixtureMVN, ["y", "z"]), (frmpy.LCA, list("abc"))):
        ranked = kind(data[columns], time=data["code"], step="rank", **chain)
        numbered = kind(data[columns], time=data["wave"], **chain)
        params = np.linspace(-1, 1, ranked.nparams)
        assert ranked.loglike(params) == pytest.approx(numbered.loglike(params))
    chain |= {"time": "code", "step": "rank", "transition": {"moving": "~ 1", "staying": None}}
    grid = fmf.select("y ~ 1", data, K=[2], starts=1, n_jobs=1, **chain)
    expected = people(data, begin="together").fit(starts=1).llf
    assert grid.table["llf"].max() == pytest.approx(expected)


@pytest.mark.parametrize("begin", [None, "together"])
def test_another_cohort_in_new_data_has_its_own_first_wave(begin):
    data = PANEL.drop([0, 5, 6])
    results = at_params(people(data, begin=begin))
    for shift in (5, 40, -20):
        moved = data.assign(wave=data["wave"] + shift)
        assert_allclose(results.mixture_probs(moved), results.mixture_probs())
    assert_allclose(results.mixture_probs(data[:4]), results.mixture_probs()[:4])


def test_a_later_cohort_with_late_entrants_begins_together_as_the_fit_did():
    results = at_params(people(PANEL[IS_IN], begin="together"))
    moved = PANEL[IS_IN].assign(wave=PANEL["wave"] + 10)
    for keywords in ({}, {"begin": "together"}):
        assert_allclose(results.mixture_probs(moved, **keywords), results.mixture_probs())


def test_new_series_that_overlap_the_fitted_waves_need_begin():
    results, moved = at_params(people(PANEL)), PANEL.assign(wave=PANEL["wave"] + 2)[:10]
    with pytest.raises(InputError, match='begin="own"'):
        results.mixture_probs(moved)
    assert_allclose(results.mixture_probs(moved, begin="own"), results.mixture_probs()[:10])
    missed = pd.DataFrame({"id": [0, 0, 1, 1], "wave": [1, 2, 1, 2]}, range(10, 14))
    expected = results.mixture_probs(pd.concat([moved, missed]))[:10]
    assert_allclose(results.mixture_probs(moved, begin="together"), expected)


@pytest.mark.parametrize(
    ("old", "offset"),
    [
        ("A-JUN", pd.offsets.YearEnd(month=6)),
        ("Q-MAR", pd.offsets.QuarterEnd(startingMonth=3)),
        ("2M", pd.offsets.MonthEnd(2)),
        ("W-WED", pd.offsets.Week(weekday=2)),
        ("H", pd.offsets.Hour()),
        ("15T", pd.offsets.Minute(15)),
        ("S", pd.offsets.Second()),
        ("L", pd.offsets.Milli()),
    ],
)
def test_saved_frequencies_open_under_their_old_names(old, offset):
    assert read_frequency(frequency_name(offset)) == read_frequency(old) == offset
    periods, dates = (f("2001", periods=N, freq=offset) for f in (pd.period_range, pd.date_range))
    assert decode_index(encode_index(periods) | {"dtype": f"period[{old}]"}).equals(periods)
    assert decode_index(encode_index(dates) | {"freq": old}).freq == offset
    state = series(periods).__getstate__()
    chain = state["recipe"]["chain"]
    older = state | {"version": 3, "recipe": state["recipe"] | {"chain": chain | {"levels": [old]}}}
    assert upgraded_model(older)["recipe"]["chain"] == chain
