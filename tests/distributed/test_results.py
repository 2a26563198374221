"""Fits and their outputs, on Dask's local threads."""

import io
import pickle
from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import frmpy
import frmpy.formula.api as fmf
from frmpy.exceptions import InputError
from tests.cases import BUILDERS, fitted, simulated
from tests.distributed.support import assert_same_fit, split


def labelled():
    frame = simulated().set_axis(pd.date_range("2020-01-01", periods=360, name="day"))
    return frame.assign(x=frame["x"].mask((frame["g"] % 10 == 0) | (np.arange(360) < 90)))


@cache
def pair():
    """One model, fitted to a Dask frame whose first partition is all dropped, and in memory."""
    frames = dd.from_pandas(labelled(), npartitions=4), labelled()
    return [fmf.mixture_mvn("h1 + h2 ~ x", data, theta="~ z").fit(starts=1) for data in frames]


def assert_same_output(lazy, reference):
    assert isinstance(lazy, dd.Series if reference.ndim == 1 else dd.DataFrame)
    assert len(lazy) == len(reference)
    pd.testing.assert_frame_equal(
        pd.DataFrame(lazy.compute()), pd.DataFrame(reference), atol=1e-4, check_freq=False
    )


@pytest.mark.parametrize(
    "name",
    [
        *("VVV", "EVE missing", "factors missing", "binomial", "hurdle", "zero inflated"),
        *("indicators", "censored indicators", "ordinal items"),
    ],
)
def test_a_fit_equals_that_in_memory(name):
    assert_same_fit(BUILDERS[name](split(simulated(), 50, 50, 200)).fit(starts=1), fitted(name))


@pytest.mark.parametrize(
    ("cov_type", "weights"),
    [("HC0", {"sampling_weights": "m"}), ("HC0", {"freq_weights": "m"}), ("opg", {})],
)
def test_robust_errors(cov_type, weights):
    ours, reference = (
        BUILDERS["tied"](data, **weights).fit(starts=1, cov_type=cov_type)
        for data in (split(simulated(), 50, 200), simulated())
    )
    assert_same_fit(ours, reference)


def test_the_summary_is_the_same():
    ours, reference = (str(results.summary()) for results in pair())
    assert "rows dropped" in ours
    assert ours == reference


OUTPUTS = {
    "mixture_probs": lambda results, new: results.mixture_probs(new),
    "classify": lambda results, new: results.classify(new),
    "impute": lambda results, new: results.impute(new),
    **{
        which: lambda results, new, which=which: results.predict(new, which)
        for which in ("mean", "class_means", "prior", "log_density", "mu2d1")
    },
}


@pytest.mark.parametrize("output", OUTPUTS.values(), ids=OUTPUTS)
def test_outputs_are_of_the_kind_of_their_data(output):
    (ours, reference), new = pair(), labelled()
    assert_same_output(output(ours, None), output(reference, None))
    expected = output(reference, new)
    expected = expected.astype("Int64") if output is OUTPUTS["classify"] else expected
    for results in (ours, reference):
        assert_same_output(output(results, split(new, 50, 50, 200)), expected)
    pd.testing.assert_frame_equal(
        pd.DataFrame(output(ours, new)), pd.DataFrame(expected), atol=1e-4
    )


def test_residuals_and_classes_line_up_with_the_frame():
    ours, reference = pair()
    assert_same_output(ours.resid, reference.resid)
    assert_same_output(ours.fittedvalues, reference.fittedvalues)
    joined = dd.from_pandas(labelled(), npartitions=4).assign(c=ours.classify()).compute()
    np.testing.assert_array_equal(joined["c"], labelled().assign(c=reference.classify())["c"])


def test_new_data_are_read_and_checked_only_when_computed():
    results, frame = fitted("poisson"), simulated()
    frame.loc[359, "count"] = -1
    lazy = results.mixture_probs(split(frame, 200))
    assert len(lazy.partitions[0].compute()) == 200
    with pytest.raises(InputError, match="'count' holds -1"):
        lazy.compute()
    with pytest.raises(InputError, match="exposure"):
        results.predict(split(frame.drop(columns="m"), 200))


def test_predictions_that_use_no_column_or_no_groups():
    frame = simulated()
    for results in (fmf.mixture("y1 ~ 1", frame).fit(starts=1), fitted("groups")):
        assert_same_output(results.predict(split(frame, 200)), results.predict(frame))
    with pytest.raises(InputError, match=r"groups .* Dask"):
        fitted("groups").mixture_probs(split(frame, 200))


def _through_a_file(results, **options):
    results.save(file := io.BytesIO(), **options)
    return frmpy.load(file)


@pytest.mark.parametrize(
    "copy",
    [
        lambda results: _through_a_file(results, remove_data=True),
        _through_a_file,
        lambda results: pickle.loads(pickle.dumps(results)),
    ],
)
def test_a_saved_fit_has_no_rows_but_a_summary(copy):
    results = BUILDERS["poisson"](split(simulated(), 200)).fit(starts=1)
    loaded = copy(results)
    assert str(loaded.summary()) == str(results.summary())
    pd.testing.assert_frame_equal(loaded.class_means, results.class_means)
    pd.testing.assert_series_equal(loaded.predict(simulated()), results.predict(simulated()))
    with pytest.raises(InputError, match="Dask"):
        loaded.mixture_probs()


@pytest.mark.parametrize(
    "call",
    [
        lambda results: results.model.fit(cov_type="cluster", cov_kwds={"groups": "g"}),
        lambda results: results.model.score_obs(results.params),
        lambda results: results.model.loglikeobs(results.params),
        lambda results: results.simulate(),
        lambda results: results.distal("w"),
        lambda results: results.membership("~ w"),
        lambda results: results.bootstrap(5),
        lambda results: results.get_prediction(),
        lambda results: fitted("tied").simulate(newdata=split(simulated(), 200)),
    ],
)
def test_what_needs_the_rows_in_memory_is_refused(call):
    with pytest.raises(InputError, match="Dask"):
        call(pair()[0])


def test_a_sample_of_many_small_partitions_is_spread_like_the_data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.normal(size=4000), "n": np.tile([1, 3], 2000)})
    frame["y"] += frame["n"]
    model = fmf.mixture("y ~ 1", dd.from_pandas(frame, npartitions=100), freq_weights="n")
    keys = model.problem.source.chunks().transform(
        lambda rows: np.array([rows.responses[:, 0], np.ones(len(rows))])
    )
    sample = model.problem.source.sample(100, keys)
    drawn = sample.responses[:, 0].repeat(sample.weights.astype(int))
    assert len(drawn) == 100
    assert (np.diff(drawn) >= 0).all()
    shares = [0.1, 0.5, 0.9]
    expected = np.quantile(frame["y"].repeat(frame["n"]), shares)
    np.testing.assert_allclose(np.quantile(drawn, shares), expected, atol=0.25)


@pytest.mark.filterwarnings("ignore::frmpy.IdentificationWarning")
@pytest.mark.parametrize("last", [2, 3])
def test_one_row_of_the_last_partition_can_identify_a_model(last):
    frame = pd.DataFrame({"wins": np.arange(300) // 2 % 3, "games": [2] * 299 + [last]})
    model = fmf.mixture("wins ~ 1", split(frame, 100, 200), family="binomial", trials="games")
    opened = pickle.loads(pickle.dumps(model.fit(starts=1, prior=1)))
    assert ("The model is not identified" in " ".join(opened.summary().notes)) == (last == 2)
