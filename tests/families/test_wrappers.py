"""Links, masses at zero, truncation and censoring around every family, against scipy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from statsmodels.discrete import truncated_model
from statsmodels.genmod import families as glm
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.tools.numdiff import approx_hess

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError
from frmpy.families import Family, find_family
from frmpy.models.censoring import with_censoring
from tests.cases import simulated
from tests.families.test_families import FAMILIES, TRIALS, case, slopes_of_gradient

DATA = simulated()
# The shares of the unwrapped distribution below the limits of truncation and of censoring, and zi.
WAYS = {
    "truncated below": ((0.3, None), None, False),
    "truncated above": ((None, 0.8), None, False),
    "truncated": ((0.3, 0.9), None, False),
    "censored": (None, (0.3, 0.8), False),
    "zeros": (None, None, True),
    "zeros, censored": (None, (0.3, 0.8), True),
    "zeros, truncated": ((None, 0.8), None, True),
    "truncated, censored": ((0.1, None), (None, 0.8), False),
}
ZI = 0.25
# Every family has both its tails tried, and one of each kind has every wrapper.
CASES = [
    (name, way)
    for name in FAMILIES
    if name not in ("own", "cloglog")
    for way in WAYS
    if way in ("truncated", "censored") or name in ("gaussian", "gamma", "poisson")
]


def wrapped(name, way):
    """A wrapped family with one row's predictors, its limits, and scipy's unwrapped one."""
    family, eta, _, _ = case(name, 2)
    eta = [e[:1] for e in eta]
    oracle = FAMILIES[name][1](*np.concatenate(eta))
    *shares, has_zeros = WAYS[way]
    limits = [[share and oracle.ppf(share) for share in pair or (None, None)] for pair in shares]
    pairs = zip(["truncated", "censored"], limits, shares, strict=True)
    options = {keyword: {"y": pair} for keyword, pair, given in pairs if given}
    if has_zeros:
        options["inflated"], eta = ["y"], [*eta, np.log([ZI / (1 - ZI)])]
    ends = [[-np.inf if low is None else low, high or np.inf] for low, high in limits]
    return with_censoring({"y": [family]}, options)["y"][0], eta, ends, oracle


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "way"), CASES)
def test_a_wrapped_family_is_what_its_definition_says(name, way):
    family, eta, ((low, high), (floor, ceiling)), oracle = wrapped(name, way)
    zi, step, n = ZI * WAYS[way][2], int(family.discrete), 400

    total = oracle.cdf(high) - (hidden := oracle.cdf(low - step))

    def cdf(y):
        return zi * (y >= 0) + (1 - zi) * np.clip((oracle.cdf(y) - hidden) / total, 0, 1)

    trials, rows = np.full(n, float(TRIALS)), [e.repeat(n) for e in eta]
    y = family.draw(rng := np.random.default_rng(0), rows, trials).astype(float)
    assert family.supports(y, trials).all()
    upper = np.where(y == ceiling, 1.0, cdf(y))
    lower = np.where(y == floor, 0.0, cdf(y - (step or 1e-300)))
    assert stats.kstest(rng.uniform(lower, np.maximum(lower, upper)), "uniform").pvalue > 1e-4
    assert_allclose(family.cdf(y, rows, trials), upper, atol=1e-12)
    assert_allclose(family.sf(y, rows, trials), 1 - upper, atol=1e-12)

    density = upper - lower
    if not family.discrete:
        ordinary = ~np.isin(y, family.masses)
        density[ordinary] = (1 - zi) * oracle.pdf(y[ordinary]) / total
    prepared = family.prepare(y[:30], trials[:30])
    assert_allclose(family.log_density(prepared, eta), np.log(density[:30]), atol=1e-9)
    for exact, numerical in zip(
        [family.gradient(prepared, eta), *family.hessian(prepared, eta)],
        [Family.gradient(family, prepared, eta), *slopes_of_gradient(family, prepared, eta)],
        strict=True,
    ):
        assert_allclose(np.broadcast_arrays(*exact, y[:30])[:-1], numerical, rtol=1e-6, atol=2e-6)

    if family.discrete:
        counts = np.arange(200)
        mean = counts.clip(floor, ceiling) @ np.diff(cdf(counts), prepend=0)
    else:
        knots = np.r_[oracle.ppf(stats.norm.cdf(np.linspace(-7, 7, 300))), floor, ceiling]
        knots = np.unique(knots[np.isfinite(knots)].clip(low, high))
        grid = np.linspace(knots[:-1], knots[1:], 5).T
        parts = integrate.simpson(grid.clip(floor, ceiling) * oracle.pdf(grid), x=grid)
        mean = (1 - zi) * parts.sum() / total + zi * np.clip(0, floor, ceiling)
    assert_allclose(family.mean(eta, trials[:1]), mean, rtol=1e-4)


@pytest.mark.parametrize("name", ["gaussian", "gamma", "poisson", "negbinomial"])
@pytest.mark.parametrize("shift", [-25, -4, 4, 25])
def test_a_class_far_from_its_range_gains_nothing_by_rounding(name, shift):
    family = with_censoring({"y": [find_family(name)]}, {"truncated": {"y": [1, 4]}})["y"][0]
    y = np.arange(1.0, 5) if family.discrete else np.linspace(1, 4, 30_001)
    eta = [np.full(1, float(shift)), np.full(1, -0.5)][: len(family.links)]
    with np.errstate(all="ignore"):
        density = np.exp(family.log_density(family.prepare(y, 1 + 0 * y), eta))
    assert (density.sum() if family.discrete else integrate.trapezoid(density, y)) < 1.001


@pytest.mark.parametrize(("family", "limits"), [("gaussian", (50, 85)), ("weibull", (55, None))])
def test_a_truncated_class_neither_runs_off_nor_shrinks_onto_a_limit(family, limits):
    waits = frmpy.datasets.load("faithful").query(f"{limits[0]} <= waiting <= {limits[1] or 99}")
    results = fmf.mixture("waiting ~ 1", waits, 2, family, truncated=limits).fit(starts=20)
    assert_allclose(results.class_means["waiting"], [58, 79], atol=2.5)


def test_a_class_beyond_all_reach_of_its_range_is_at_the_nearer_limit():
    family = with_censoring({"y": [find_family("gaussian")]}, {"truncated": {"y": [-2, 4]}})["y"][0]
    eta, trials = [np.array([-500.0, 500]), np.zeros(2)], np.ones(2)
    assert_allclose(family.mean(eta, trials), [-2, 4])
    assert_allclose(family.draw(np.random.default_rng(0), eta, trials), [-2, 4])


@pytest.mark.parametrize("first_slope", [0.0, 0.5])
def test_equal_rows_share_a_tail_only_if_every_class_agrees(first_slope):
    mu, y = np.outer([first_slope, 1.0], [0, 1, 1, 0, 2]), np.array([2.0, 2, 3, 2, 2])
    tail = find_family("gamma").expand_tail(y, [mu, np.full((2, 1), -0.5)], np.ones(1), upper=True)
    assert_allclose(tail.value, stats.gamma(np.e, scale=np.exp(mu - 1)).logsf(y))


@pytest.mark.parametrize(
    ("formula", "family", "keywords"),
    [
        ("life ~ x", "gamma", {"event": "died"}),
        ("life ~ x", "student", {"event": "died"}),
        ("share ~ x", "beta", {"event": "died"}),
        ("share ~ x", "gamma", {"truncated": (0.001, 1)}),
        ("bouts.clip(0, 4) ~ x", "negbinomial", {"censored": (None, 4)}),
        ("count.clip(0, 4) ~ x", "poisson", {"truncated": (None, 4.5)}),
    ],
)
def test_errors_through_numerical_tails_are_those_of_the_likelihood(formula, family, keywords):
    model = fmf.mixture(formula, DATA, 1, family, **keywords)
    results = model.fit()
    hessian = approx_hess(results.params.to_numpy(), model.loglike, 2e-4)
    assert_allclose(results.bse, np.diag(np.linalg.inv(-hessian)) ** 0.5, rtol=1e-4)


def assert_same_fit(ours, theirs, order=slice(None)):
    assert ours.llf == pytest.approx(theirs.llf, abs=1e-6)
    assert_allclose(ours.params, np.asarray(theirs.params)[order], atol=1e-5)
    assert_allclose(ours.bse, np.asarray(theirs.bse)[order], rtol=1e-4)


def test_one_beta_class_is_statsmodels_beta_regression():
    theirs = BetaModel.from_formula("share ~ x", DATA, exog_precision_formula="w")
    ours = fmf.mixture("share ~ x", DATA, 1, "beta", phi="~ w").fit()
    assert_same_fit(ours, theirs.fit(method="newton", disp=False))


@pytest.mark.parametrize("least", [1, 3])
def test_one_truncated_poisson_class_is_statsmodels(least):
    data = DATA[DATA["count"] >= least]
    theirs = truncated_model.TruncatedLFPoisson.from_formula(
        "count ~ x", data, truncation=least - 1
    )
    ours = fmf.mixture("count ~ x", data, 1, "poisson", truncated=(least, None)).fit()
    assert_same_fit(ours, theirs := theirs.fit(method="newton", disp=False))
    assert_allclose(ours.predict(), theirs.predict(), rtol=1e-5)


def test_zeros_outside_the_truncation_make_a_hurdle():
    ours = fmf.mixture("visits ~ x", DATA, 1, "poisson", zi="~ w", truncated=(1, None)).fit()
    some = DATA["visits"] > 0
    counts = fmf.mixture("visits ~ x", DATA[some], 1, "poisson", truncated=(1, None)).fit()
    zeros = GLM.from_formula("I(1 * (visits == 0)) ~ w", DATA, family=glm.Binomial()).fit()
    assert ours.llf == pytest.approx(counts.llf + zeros.llf, abs=1e-4)
    assert_allclose(ours.bse, [*counts.bse, *zeros.bse], rtol=1e-3)
    inflated = fmf.mixture("visits ~ x", DATA, 1, "poisson", zi="~ w").fit()
    assert inflated.llf == fmf.mixture("visits ~ x", DATA, 1, "zip", zi="~ w").fit().llf
    assert len(frmpy.compare(ours, inflated)) == 2


def test_a_truncated_normal_with_zeros_is_craggs_hurdle():
    data = DATA.assign(y=DATA["y1"].clip(0))
    results = fmf.mixture("y ~ 1", data, 1, zi="~ 1", truncated=(0, None)).fit()
    assert results.predict(which="zi1")[0] == pytest.approx((data["y"] == 0).mean(), abs=1e-4)
    assert len(frmpy.compare(results, fmf.mixture("y ~ 1", data, 1, censored=(0, None)).fit())) == 2


@pytest.mark.parametrize(("link", "theirs"), [("probit", "Probit"), ("cloglog", "CLogLog")])
def test_a_binary_response_or_item_takes_statsmodels_links(link, theirs):
    family = glm.Binomial(getattr(glm.links, theirs)())
    theirs = GLM.from_formula("i1 ~ x", DATA, family=family).fit(method="newton")
    for kind in ("binomial", "categorical"):
        assert_same_fit(fmf.mixture("i1 ~ x", DATA, 1, kind, link=link).fit(), theirs)


@pytest.mark.parametrize(("link", "errors"), [("probit", stats.norm), ("cloglog", stats.gumbel_l)])
def test_one_ordinal_class_takes_statsmodels_links(link, errors):
    theirs = OrderedModel(DATA["grade"], DATA[["x"]], distr=errors).fit(method="newton", disp=False)
    ours = fmf.mixture("grade ~ x", DATA, 1, "ordinal", link=link).fit()
    assert ours.llf == pytest.approx(theirs.llf, abs=1e-6)
    assert ours.bse["mu1_x"] == pytest.approx(theirs.bse["x"], rel=1e-3)
    assert_allclose(ours.predict(), theirs.predict(), atol=1e-5)


@pytest.mark.parametrize("days", [1e-3, 1, 1e4])
def test_the_two_weibulls_have_one_maximum_in_any_unit_of_time(days):
    data = DATA.assign(life=DATA["life"] * days)
    fits = (fmf.mixture("life ~ x", data, 2, f, event="died") for f in ("weibull", "weibullph"))
    accelerated, proportional = (model.fit(starts=4) for model in fits)
    assert proportional.llf == pytest.approx(accelerated.llf, abs=1e-5)
    ratio = -accelerated.params["mu1_x"] / np.exp(accelerated.params["sigma1_Intercept"])
    assert proportional.params["mu1_x"] == pytest.approx(ratio, abs=1e-3)


@pytest.mark.parametrize("direction", [0.0, 2.0, np.pi])
@pytest.mark.parametrize("start", [-np.pi, 0.0])
def test_angles_have_scipys_maximum_wherever_the_turn_starts(direction, start):
    y = (np.random.default_rng(0).vonmises(direction, 2.0, 200) - start) % (2 * np.pi) + start
    kappa, mu, _ = stats.vonmises.fit(y, fscale=1)
    results = fmf.mixture("y ~ 1", {"y": y}, 1, "vonmises").fit()
    assert_allclose(results.params, [mu, np.log(kappa)], atol=1e-5)
    assert results.class_means.iloc[0, 0] == pytest.approx(mu, abs=1e-5)


def test_the_intercept_of_an_angle_is_within_half_a_turn():
    x = np.linspace(10, 14, 200)
    y = np.random.default_rng(0).vonmises(1 + 0.7 * x, 200)
    results = fmf.mixture("y ~ x", {"y": y, "x": x}, 1, "vonmises").fit()
    assert_allclose(results.params[:2], [1, 0.7], atol=0.1)


def test_the_distribution_of_an_angle_runs_round_from_minus_pi():
    family, eta, y = find_family("vonmises"), [np.full(3, 2.5), np.zeros(3)], np.array([-3, 0, 3.0])
    below = [integrate.quad(stats.vonmises(1, 2.5).pdf, -np.pi, end)[0] for end in y]
    assert_allclose(family.cdf(y, eta, np.ones(3)), below)
    assert_allclose(family.sf(y, eta, np.ones(3)), 1 - np.array(below))


@pytest.mark.parametrize(("family", "value"), [("beta", 0.5), ("vonmises", 1), ("weibullph", 1.5)])
def test_a_class_is_not_reported_on_a_few_tied_values(family, value):
    y = np.r_[np.random.default_rng(0).beta(3, 3, 150) * 2 * value, value + 1e-9 * np.arange(3)]
    results = fmf.mixture("y ~ 1", {"y": y}, 2, family).fit()
    assert results.params.iloc[-2:].max() < 9


@pytest.mark.parametrize(
    ("values", "keywords", "message"),
    [
        ([1.0, 0.0], {"family": "beta"}, r"'y' holds 1, .*\(rows 'a', 'b'\).*strictly between"),
        ([1.0, 0.0], {"family": "beta", "zi": "~ 1"}, r"'y' holds 1, .*\(row 'a'\)"),
        ([90, 270], {"family": "vonmises"}, r"'y' holds 90, .*\(rows 'a', 'b'\).*np.radians"),
        (
            [0.5, -0.2],
            {"truncated": (0, None)},
            r"'y' holds -0.2, .*\(row 'b'\).*from 0, as truncated=",
        ),
        ([0.5, 0.5], {"truncated": (1, 0)}, "truncated=.* the lower one first"),
        ([0.5, 0.5], {"family": "vonmises", "truncated": (0, 1)}, "truncated= needs .* tails"),
        ([0.5, 0.5], {"family": "beta", "censored": (None, 1)}, "must be between 0 and 1"),
        ([0.5, 0.5], {"link": {"y": "probit"}}, "link="),
        ([0.5, 0.5], {"family": ["vonmises", "gaussian"]}, "cannot be mixed"),
    ],
)
def test_a_refusal_names_the_column_and_the_rows(values, keywords, message):
    data = pd.DataFrame({"y": [*values, *np.linspace(0.1, 0.9, 40)]}, ["a", "b", *range(40)])
    with pytest.raises(InputError, match=message):
        fmf.mixture("y ~ 1", data, **keywords)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_zi_needs_zeros(family):
    with pytest.raises(InputError, match="'y' is not 0 in any row, so zi="):
        fmf.mixture("y ~ 1", {"y": DATA["count"] + 1}, 1, family, zi="~ 1").fit()


def test_zeros_may_lie_hidden_under_a_censoring_limit():
    data = {"y": DATA["visits"].clip(1)}
    assert fmf.mixture("y ~ 1", data, 1, "poisson", zi="~ 1", censored=(1, None)).fit().converged
