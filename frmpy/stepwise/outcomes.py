"""The model of a distal outcome: an intercept for each class, and slopes that they share.

The likelihood methods model its whole distribution. The weighting methods model only its mean, by
least squares or a quasi-likelihood, which stay defined when some weights are negative.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from types import MappingProxyType

import numpy as np

from frmpy.components import Categorical, Component, LogLinear, Predictor, Regression
from frmpy.core import Fit
from frmpy.data import INTERCEPT, LocalSource, moments_of
from frmpy.exceptions import InputError, TooManyLevelsError
from frmpy.families import Family, FamilyLike, LogNormal, Poisson, Weibull, WeibullPH, find_family
from frmpy.families.censored import with_events
from frmpy.families.expansions import Etas, Triangle
from frmpy.linalg import Array
from frmpy.stepwise.variables import Columns, Variables


def read_outcome(
    columns: Columns, name: str, family: FamilyLike | None, event: str | None, right: str
) -> Variables:
    """Read an outcome, with any event as a second response, and the covariates."""
    left, categorical, source = name, family == "categorical", columns.source
    if name in source:
        left = f"Q({name!r})"
        is_label = source[name].kind in ("text", "category")
        categorical |= family is None and is_label and not source[name].is_labelled_number
    elif "~" in name:
        raise InputError(
            "outcome must be one column's name or an expression; pass other data as data=, and "
            'any covariates as covariates="~ age + sex".'
        )
    elif family is None:
        categorical = name.lstrip().startswith("C(")
    if event is not None:
        if categorical or not isinstance(event, str):
            raise InputError("event must name a column, and the outcome must be a numeric time.")
        left += f" + Q({event!r})" if event in source else f" + I({event})"
    try:
        variables = columns.read(left, right, categorical)
    except TooManyLevelsError:
        raise InputError(
            f"The outcome {name!r} has too many distinct values to be categorical. If they are "
            'numbers, pass family="gaussian" to compare their means; otherwise merge levels.'
        ) from None
    if len(variables.recipe.responses) != 1 + (event is not None):
        raise InputError(f"outcome={name!r} must name exactly one outcome; list several.")
    return variables


class Outcome:
    """The components for one outcome.

    Parameters
    ----------
    variables : Variables
        A second response says where the first, a time, was not censored.
    right : str
        The key of the covariates' design.
    family : anything that `find_family` takes, or None
        Ignored for a categorical outcome.
    whole : bool
        Whether to model the whole distribution, and not only the mean.

    Attributes
    ----------
    variables : Variables
        As the components read them.
    levels : tuple
        Empty for a numeric outcome.
    slopes : dict of str to str
        The public parameter of each covariate effect, by the name that it is reported under.
    bounds : (float, float)
        The range of a mean, given the values seen.
    support : (float, float)
        Its range under the family.
    basis : (p, u) ndarray
        Of the intercept and the covariates.
    has_hazards : bool
        Whether the classes' hazards are proportional.
    notes : list of str
    """

    def __init__(
        self, K: int, variables: Variables, right: str, family: FamilyLike | None, whole: bool
    ) -> None:
        self.variables, self._K, self._right = variables, K, right
        self.name, *events = variables.recipe.responses
        self._values = variables.rows.responses[:, 0]
        if events:
            rows = replace(variables.rows, extras={"event": variables.rows.responses[:, 1]})
            self.variables = variables._replace(rows=rows)
            family = family or "weibull"
        self.has_hazards = False
        self.levels = variables.recipe.levels.get(self.name, ())
        if variables.moments.constant[0]:
            raise InputError(f"The outcome {self.name!r} is constant in the units that have it.")
        described = variables.recipe.designs[right]
        if "Intercept" not in described.terms:
            raise InputError(f"covariates={right!r} must keep the intercept: each class has one.")
        self.basis = np.linalg.qr(variables.rows.designs[right])[0].T
        self.adjusted = len(described.columns) > 1
        self.slopes: dict[str, str] = {}
        self.notes: list[str] = []
        if self.levels:
            self.family, self.link, self.bounds = "categorical", "logit", (0.0, 1.0)
            self.components = self._categorical(whole)
        else:
            self.components = [self._numeric(family, whole)]
        self._is_survival, high = self.has_hazards or bool(events), self.bounds[1]
        self.support = (0.0 if self.link == "log" or high == 1 else -np.inf, high)

    def _predictor(self, dpar: str, k: int, cell: str = "") -> Predictor:
        key = self._right if dpar == "mu" else INTERCEPT
        columns = self.variables.recipe.designs[key].columns
        shared = frozenset(columns if dpar == "sigma" and self.has_hazards else columns[1:])
        predictor = Predictor(dpar, k + 1, key, columns, suffix=cell, shared=shared)
        self.slopes |= {f"{p.column}{cell}": p.name for p in predictor.parameters[1:]}
        return predictor

    def names(self, classes: Sequence[Hashable]) -> list[str]:
        """Name what is `reported`."""
        cells = [f"[{level}]" for level in self.levels] or [""]
        means = [f"{label}{cell}" for label in classes for cell in cells]
        if both := set(means) & set(self.slopes):
            raise InputError(f"{min(both)!r} names both a class and a covariate. Rename one.")
        hazards = [*means[:-1], *self.slopes] if self.has_hazards else []
        return [*means, *self.slopes, *(f"log_hr[{term}]" for term in hazards)]

    def reported(self, fit: Fit) -> Array:
        """Return a last step's class means and slopes, and then any log hazard ratios.

        Those are -slope / sigma, for the classes against the last and then for the covariates.
        """
        params = dict(zip(fit.likelihood.parameters.names, fit.params, strict=True))
        slopes, hazards = [params[name] for name in self.slopes.values()], np.empty(0)
        if self.has_hazards:
            predictors = [self._predictor("mu", k) for k in range(self._K)]
            predictors.append(self._predictor("sigma", 0))
            *others, last, log_sigma = (params[p.parameters[0].name] for p in predictors)
            hazards = -np.r_[np.subtract(others, last), slopes] / np.exp(log_sigma)
        return np.r_[fit.class_means.ravel(), slopes, hazards]

    def observed_and_expected(self, fit: Fit) -> tuple[Array, Array]:
        """Return the outcome (L, u) and each class's expectation of it (K, L, u), at a last step.

        A categorical outcome has an indicator for each level. A survival time has its event, which
        is expected as often as the cumulative hazard says.
        """
        rows, y = self.variables.rows, self._values
        if self._is_survival:
            ((part, state),) = fit.components
            surviving = [time.tail(y, upper=True) for time in part.marginals(state, rows, 0)]
            hazards = -np.log(np.maximum(surviving, np.finfo(float).tiny))
            return rows.extras.get("event", np.ones(len(y)))[None], hazards[:, None]
        observed = 1.0 * (y == np.c_[: len(self.levels)]) if self.levels else y[None]
        return observed, fit.likelihood.means(fit.state, rows).swapaxes(1, 2)

    def variance_function(self, means: Array) -> Array:
        """Return the variances, up to a factor, that make the link canonical at these means."""
        if self._is_survival or (self.adjusted and self.link == "log"):
            return means
        # Without covariates all the units have one variance, even if a BCH mean is out of range.
        return means * (1 - means) if self.adjusted and self.bounds[1] == 1 else np.ones_like(means)

    def _regression(self, family: Family, column: int = 0, cell: str = "") -> Regression:
        K, moments = self._K, self.variables.moments
        predictors = {d: [self._predictor(d, k, cell) for k in range(K)] for d in family.links}
        return Regression(predictors, [family] * K, column, self.name, moments)

    def _numeric(self, given: FamilyLike | None, whole: bool) -> Component:
        rows, moments = self.variables.rows, self.variables.moments
        y, sd = rows.responses[:, 0], float(moments.sd[0])
        is_whole_number = not (y % 1).any()
        is_overdispersed = is_whole_number and y.min() == 0 and sd**2 > moments.mean[0]
        usual = "negbinomial" if whole and is_overdispersed else "gaussian"
        usual = "binomial" if ((y == 0) | (y == 1)).all() else usual
        family = find_family(usual if given is None else given)
        if family.circular:
            raise InputError("An angle has no mean on a line; compare its sine and its cosine.")
        if not family.links:
            raise InputError(f"family={family.name!r} has no mean to compare between classes.")
        if isinstance(family, WeibullPH):
            raise InputError('For a distal outcome use family="weibull", which has hazard_ratios.')
        self.family, self.has_hazards = family.name, isinstance(family, Weibull)
        if given is None and is_whole_number and 3 <= (count := len(np.unique(y))) <= 6:
            self.notes.append(
                f"{self.name!r} has only {count} values, which were averaged as numbers (family "
                f'{family.name}). If they are codes of categories, pass family="categorical".'
            )
        self.link = "log" if isinstance(family, LogNormal | Weibull) else family.links["mu"]
        self.bounds = (0.0 if y.min() >= 0 else -np.inf, family.bounds[1])
        if "event" in rows.extras:
            family = with_events(self.name, family, "event")
            family.coupled = True  # as mu and sigma are, when most times are censored
        component = self._regression(family)
        if objection := component.objection(rows):
            raise InputError(objection)
        if component.event and not component.count_uncensored(rows):
            raise InputError(f"Every value of {self.name!r} is censored: its event is never 1.")
        # Neither a hazard nor the mean of a censored time can be had without the distribution.
        if whole or component.event or self.has_hazards:
            return component
        # Without covariates the link makes no difference, and on the outcome's own scale a mean
        # that is out of range can be shown.
        if not self.adjusted or self.link == "identity":
            return self._regression(LeastSquares(sd))
        is_log_linear = self.link == "log" and y.min() >= 0
        return self._regression(QuasiPoisson()) if is_log_linear else component

    def _categorical(self, whole: bool) -> list[Component]:
        K, variables, cells = self._K, self.variables, [f"[{level}]" for level in self.levels]
        if self.adjusted:

            def logit(k: int, _: object, label: str) -> Predictor:
                return self._predictor("mu", k - 1, label.removeprefix(self.name))

            return [LogLinear(K, [0], [self.name], [self.levels], (), logit, variables.moments)]
        if whole:
            return [Categorical(K, [0], [self.name], [self.levels], [False])]
        # As for a numeric outcome: each probability is the weighted mean of an indicator.
        rows = replace(variables.rows, responses=variables.rows.responses == np.arange(len(cells)))
        moments = moments_of(LocalSource(rows).chunks())
        self.variables, sds = variables._replace(rows=rows, moments=moments), moments.sd
        return [self._regression(LeastSquares(sds[j]), j, cell) for j, cell in enumerate(cells)]


class LeastSquares(Family[Array]):
    """A linear mean alone. Under negative weights an estimated variance could be negative."""

    name = "least squares"
    links = MappingProxyType({"mu": "identity"})

    def __init__(self, sd: float) -> None:
        self.sd = sd

    def log_density(self, y: Array, eta: Etas) -> Array:
        return -0.5 * np.square((y - eta[0]) / self.sd)

    def gradient(self, y: Array, eta: Etas) -> Etas:
        return [(y - eta[0]) / self.sd**2]

    def scoring(self, y: Array, eta: Etas) -> tuple[Etas, Etas]:
        return self.gradient(y, eta), [np.array(self.sd**-2)]

    def hessian(self, y: Array, eta: Etas) -> Triangle:
        return [[np.array(-(self.sd**-2))]]

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return rng.normal(eta[0], self.sd)


class QuasiPoisson(Poisson):
    """A log-linear mean alone, for any response that is not negative."""

    def supports(self, y: Array, trials: Array) -> Array:
        return y >= 0
