"""Densities, derivatives and draws of the univariate families."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import digamma, expit, gammaln, i0e, polygamma
from statsmodels.genmod import families as glm

from frmpy import InputError, Mixture, compiled
from frmpy.families import Family, Gaussian, Poisson, family_from_state, family_state, find_family
from tests.cases import Logistic

pytestmark = pytest.mark.filterwarnings("error")

exp, TRIALS = np.exp, 7


def shapes(mu, phi):
    return exp(phi) * expit(mu), exp(phi) * expit(-mu)


FAMILIES = {
    "gaussian": ("gaussian", lambda m, s: stats.norm(m, exp(s))),
    "student": ("student", lambda m, s, nu: stats.t(exp(nu), m, exp(s))),
    "lognormal": ("lognormal", lambda m, s: stats.lognorm(exp(s), scale=exp(m))),
    "gamma": ("gamma", lambda m, s: stats.gamma(exp(-2 * s), scale=exp(m + 2 * s))),
    "weibull": ("weibull", lambda m, s: stats.weibull_min(exp(-s), scale=exp(m))),
    "poisson": ("poisson", lambda m: stats.poisson(exp(m))),
    "negbinomial": ("negbinomial", lambda m, s: stats.nbinom(exp(-s), 1 / (1 + exp(m + s)))),
    "binomial": ("binomial", lambda m: stats.binom(TRIALS, expit(m))),
    "weibullph": ("weibullph", lambda m, s: stats.weibull_min(exp(s), scale=exp(-m / exp(s)))),
    "beta": ("beta", lambda m, s: stats.beta(*shapes(m, s))),
    "betabinomial": ("betabinomial", lambda m, s: stats.betabinom(TRIALS, *shapes(m, s))),
    "own": (Logistic, lambda m, s: stats.logistic(m, exp(s))),
    "inverse link": (glm.Gamma(), lambda m, s: stats.gamma(exp(-2 * s), scale=exp(2 * s) / m)),
    "probit": (glm.Binomial(glm.links.Probit()), lambda m: stats.binom(TRIALS, stats.norm.cdf(m))),
    "cloglog": (
        glm.Binomial(glm.links.CLogLog()),
        lambda m: stats.binom(TRIALS, -np.expm1(-exp(m))),
    ),
    "log link": (glm.Gaussian(glm.links.Log()), lambda m, s: stats.norm(exp(m), exp(s))),
    "fixed alpha": (glm.NegativeBinomial(alpha=0.5), lambda m: stats.nbinom(2, 2 / (2 + exp(m)))),
}


def case(name, n=40):
    """A family, predictors for n rows, scipy's distribution at them, and a draw from it."""
    rng, family = np.random.default_rng(0), find_family(FAMILIES[name][0])
    ranges = [(0.3, 2), (-1.5, 0), (0.7, 4)][: len(family.links)]
    if "phi" in family.links:  # or draws round to 1
        ranges[1] = (2, 4)
    eta = [rng.uniform(low, high, n) for low, high in ranges]
    oracle = FAMILIES[name][1](*eta)
    return family, eta, oracle, oracle.rvs(random_state=rng).astype(float)


def slopes_of_gradient(family, y, eta, step=1e-3):
    """The lower triangle of the Hessian, by five-point differences of the family's gradient."""

    def moved(i, change):
        at = [e + change * (i == j) for j, e in enumerate(eta)]
        return np.array(np.broadcast_arrays(*family.gradient(y, at))[: i + 1])

    gaps = [[moved(i, m * step) - moved(i, -m * step) for m in (1, 2)] for i in range(len(eta))]
    return [(8 * near - far) / (12 * step) for near, far in gaps]


@pytest.mark.parametrize("name", FAMILIES)
def test_densities_and_means_equal_scipy(name):
    family, eta, oracle, y = case(name)
    trials = np.full(len(y), float(TRIALS))
    expected = oracle.logpmf(y) if family.discrete else oracle.logpdf(y)
    assert family.supports(y, trials).all()
    assert_allclose(family.log_density(family.prepare(y, trials), eta), expected, rtol=1e-10)
    assert_allclose(family.mean(eta, trials), oracle.mean())


@pytest.mark.parametrize("name", FAMILIES)
def test_exact_derivatives_equal_numerical_ones(name):
    family, eta, _, y = case(name)
    y = family.prepare(y, np.full(len(y), float(TRIALS)))
    assert_allclose(family.gradient(y, eta), Family.gradient(family, y, eta), rtol=1e-6, atol=1e-7)
    hessians = family.hessian(y, eta), Family.hessian(family, y, eta)
    for ours, numerical, oracle in zip(*hessians, slopes_of_gradient(family, y, eta), strict=True):
        assert_allclose(ours, oracle, rtol=1e-6, atol=1e-7)
        assert_allclose(numerical, oracle, rtol=1e-6, atol=1e-6)
    assert all((information > 0).all() for information in family.scoring(y, eta)[1])


@pytest.mark.parametrize("name", FAMILIES)
def test_draws_follow_the_distribution(name):
    family, eta, oracle, _ = case(name, 4000)
    rng = np.random.default_rng(1)
    y = family.draw(rng, eta, np.full(4000, float(TRIALS)))
    uniform = oracle.cdf(y) - (rng.random(4000) * oracle.pmf(y) if family.discrete else 0)
    assert stats.kstest(uniform, "uniform").pvalue > 0.001


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_survives_its_plain_state(name):
    family = find_family(FAMILIES[name][0])
    assert family_from_state(family_state(family)) == family


def test_the_compiled_gamma_functions_equal_scipy():
    x, found = np.geomspace(1e-12, 1e12, 500), np.empty((3, 500))
    compiled.gamma.log_gamma(x, *found)
    assert_allclose(found, [gammaln(x), digamma(x), polygamma(1, x)], rtol=1e-13, atol=2e-14)


def test_the_limits_are_the_simpler_families():
    y, mu, far = np.arange(6.0), np.ones(1), np.full(1, 500.0)
    student, counts = find_family("t"), find_family("negative_binomial")
    assert_allclose(student.log_density(y, [mu, 0 * mu, far]), stats.norm(1).logpdf(y), atol=1e-4)
    poisson = stats.poisson(np.e).logpmf(y)
    assert_allclose(counts.log_density(counts.prepare(y, y), [mu, -far]), poisson, atol=1e-4)


class Clutter(Family):
    """Uniform from -20 to 30."""

    name = "clutter"
    links = {}  # noqa: RUF012

    def log_density(self, y, eta):
        return np.full(np.shape(y), -np.log(50))

    def mean(self, eta, trials):
        return 5.0

    def draw(self, rng, eta, trials):
        return rng.uniform(-20, 30, len(trials))


def test_a_class_may_have_no_parameters():
    rng = np.random.default_rng(0)
    y = np.r_[0.0, rng.normal(0, 1, 300), rng.uniform(-20, 30, 100)]
    results = Mixture(y, family=["gaussian", Clutter]).fit()
    mu, logit, log_sigma = results.params
    density = expit(logit) * stats.norm.pdf(y, mu, exp(log_sigma)) + expit(-logit) / 50
    assert results.llf == pytest.approx(np.log(density).sum())
    assert_allclose(results.class_shares, [0.75, 0.25], atol=0.03)
    assert_allclose(results.class_means.iloc[:, 0], [mu, 5])
    assert "clutter" in str(results.summary())
    with pytest.raises(InputError, match="cannot be mixed"):
        Mixture(np.arange(20.0), family=["poisson", Clutter])


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"mean": Family.mean}, "must define mean"),
        ({"links": None}, "must set name, and links"),
        ({"links": {"rate": "log"}}, 'first parameter in its links "mu"'),
        ({"links": {"sigma": "log", "mu": "log"}}, 'first parameter in its links "mu"'),
        ({"links": {"mu": "sqrt"}}, "'sqrt' in its links"),
        ({"links": {"mu": "log", "theta": "log"}}, "mixing weights"),
        ({"links": {"mu": "log", "theta2": "log"}}, "mixing weights"),
        ({"links": {"mu": "log", "mu1": "log"}}, "another parameter"),
        ({"draw": Family.draw}, "must define draw"),
    ],
)
def test_a_faulty_family_is_refused(attributes, cause):
    with pytest.raises(InputError, match=cause):
        find_family(type("Faulty", (Clutter,), attributes))


@pytest.mark.parametrize("name", FAMILIES)
def test_both_tails_equal_scipy_inside_and_outside_the_support(name):
    family, eta, oracle, y = case(name)
    trials, floor = np.full(len(y), float(TRIALS)), 1e-15 * (name == "own")
    for at in (y, y - 0.5, 3 * y + 5, -y, 0 * y):
        assert_allclose(family.cdf(at, eta, trials), oracle.cdf(at), rtol=1e-8, atol=1e-300)
        assert_allclose(family.sf(at, eta, trials), oracle.sf(at), rtol=1e-8, atol=floor + 1e-300)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_density_alone_gives_the_cdf(name):
    family, eta, oracle, y = case(name)
    at, eta = np.array([y, 3 * y + 5, -y]), [np.tile(e, 3) for e in eta]
    found = Family.cdf(family, at.ravel(), eta, np.full(at.size, float(TRIALS)))
    assert_allclose(found, oracle.cdf(at).ravel(), atol=2e-5)


class FromScipy(Family):
    name, links = "scipy", {"mu": "identity"}

    def __init__(self, frozen):
        self.frozen, self.discrete = frozen, hasattr(frozen, "pmf")

    def log_density(self, y, eta):
        return self.frozen.logpmf(y) if self.discrete else self.frozen.logpdf(y)

    def supports(self, y, trials):
        return (y >= self.frozen.support()[0]) & (y <= self.frozen.support()[1])

    def draw(self, rng, eta, trials):
        return self.frozen.rvs(len(trials), random_state=rng)


@pytest.mark.parametrize(
    "frozen", [stats.laplace(3e6, 1e5), stats.norm(0, 1e-6), stats.cauchy(), stats.beta(0.7, 2)]
)
def test_integration_copes_with_any_scale_a_kink_heavy_tails_and_bounds(frozen):
    shares = np.array([1e-6, 0.2, 0.5, 0.9, 0.999])
    found = FromScipy(frozen).cdf(frozen.ppf(shares), [np.full(5, frozen.median())], np.ones(5))
    assert_allclose(found, shares, rtol=1e-6)


@pytest.mark.parametrize("frozen", [stats.uniform(-3, 7), stats.skellam(2, 3)])
def test_a_family_that_defeats_integration_is_asked_for_its_cdf(frozen):
    with pytest.raises(InputError, match="Give the family a method cdf"):
        FromScipy(frozen).cdf(np.zeros(20), [np.zeros(20)], np.ones(20))


def test_a_subclass_with_another_density_does_not_inherit_the_cdf():
    class Positive(type(find_family("poisson"))):
        def log_density(self, y, eta):
            logs = stats.poisson.logpmf(y[0], exp(eta[0])) - np.log(-np.expm1(-exp(eta[0])))
            return np.where(y[0] > 0, logs, -np.inf)

    found = Positive().sf(np.arange(3.0), [np.zeros(3)], np.ones(3))
    assert_allclose(found, stats.poisson.sf(range(3), 1) / stats.poisson.sf(0, 1))


def test_a_subclass_is_fitted_with_its_own_density():
    class Truncated(Poisson):
        def log_density(self, y, eta):
            return super().log_density(y, eta) - np.log(-np.expm1(-np.exp(eta[0])))

        def scoring(self, y, eta):
            mean = (rate := np.exp(eta[0])) / -np.expm1(-rate)
            return [y[0] - mean], [mean * (1 + rate - mean)]

    y = (y := np.random.default_rng(0).poisson(1.0, 2000))[y > 0]
    results = Mixture.from_formula("y ~ 1", {"y": y}, K=1, family=Truncated()).fit()
    oracle = stats.poisson(np.exp(results.params.iloc[0]))
    assert_allclose(oracle.mean() / oracle.sf(0), y.mean(), rtol=1e-6)
    assert_allclose(results.llf, (oracle.logpmf(y) - oracle.logsf(0)).sum())


class Laplace(Gaussian):
    def log_density(self, y, eta):
        return stats.laplace.logpdf(y, eta[0], exp(eta[1]))


class GumbelDensity:
    def log_density(self, y, eta):
        return stats.gumbel_r.logpdf(y, eta[0], exp(eta[1]))


class Gumbel(GumbelDensity, Gaussian):
    pass


class Geometric(Poisson):
    def log_density(self, y, eta):
        return stats.geom.logpmf(y[0] + 1, 1 / (1 + 2 * exp(eta[0])))


def test_a_subclass_with_another_density_has_its_own_maximum_errors_and_mean():
    y = np.random.default_rng(1).gumbel(300, 2, 300)
    results, best = Mixture(y, K=1, family=Gumbel).fit(), stats.gumbel_r.fit(y)
    assert_allclose(results.llf, stats.gumbel_r.logpdf(y, *best).sum())
    assert_allclose(results.bse.iloc[0], 1.053 * best[1] / len(y) ** 0.5, rtol=0.02)
    assert_allclose(results.predict()[0], stats.gumbel_r.mean(*best))
    assert '"gumbel"' in str(results.summary())


def test_a_subclass_of_a_count_has_its_own_mean():
    y = np.random.default_rng(1).geometric(0.2, 200) - 1
    results = Mixture(y, K=1, family=Geometric).fit()
    assert_allclose([2 * exp(results.params.iloc[0]), results.predict()[0]], y.mean(), rtol=1e-5)


def test_a_subclass_is_not_drawn_from_or_censored_as_its_parent():
    y = np.random.default_rng(1).laplace(size=50).clip(-1)
    with pytest.raises(InputError, match="Give it a method draw"):
        Mixture(y, K=1, family=Laplace).simulate([0, 0])
    with pytest.raises(InputError, match="Give it a method cdf"):
        Mixture(y, K=1, family=Laplace, censored=(-1, None)).fit()


def test_a_subclass_may_build_on_its_parents_gradient():
    class Positive(Poisson):
        def log_density(self, y, eta):
            return super().log_density(y, eta) - np.log(-np.expm1(-exp(eta[0])))

        def gradient(self, y, eta):
            return [super().gradient(y, eta)[0] - exp(eta[0]) / np.expm1(exp(eta[0]))]

    y = (y := np.random.default_rng(2).poisson(1.5, 300))[y > 0]
    assert_allclose(Mixture(y, K=1, family=Positive).fit().predict()[0], y.mean(), rtol=1e-6)


class Angles(Family):
    name, links = "angles", {"mu": "identity", "kappa": "log"}

    def log_density(self, y, eta):
        return exp(eta[1]) * (np.cos(y - eta[0]) - 1) - np.log(2 * np.pi * i0e(exp(eta[1])))

    def draw(self, rng, eta, trials):
        return rng.vonmises(eta[0], exp(eta[1]))


@pytest.mark.parametrize("seed", range(3))
def test_a_density_that_is_nearly_flat_at_the_start_is_climbed(seed):
    y = np.random.default_rng(seed).vonmises(np.pi, 0.6, 200)
    best = stats.vonmises.logpdf(y, *stats.vonmises.fit(y, fscale=1)).sum()
    assert_allclose(Mixture(y, K=1, family=Angles).fit().llf, best)
