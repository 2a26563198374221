"""What a fit says about rows, old or new: posteriors, means, imputations and draws.

New data are read by the fit's own `Recipe`. Each prediction is a function of a chunk of rows, which
`Observations` applies to the chunks and labels in the caller's order.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from frmpy.components import RandomEffects, Response
from frmpy.core import Fit
from frmpy.core.moves import one_step_probabilities
from frmpy.core.problem import require_valid
from frmpy.data import Rows
from frmpy.data.roles import BY_RESPONSE, by_role, keyword_of
from frmpy.distributed import is_dask_frame, observe_new
from frmpy.exceptions import InputError, random_generator, whole_number
from frmpy.families.marginal import Marginal
from frmpy.inference.feedback import Feedback, add_starting_values
from frmpy.inference.wald import LINE, POSITIVE, UNIT, Bounds
from frmpy.likelihood import MixtureLikelihood
from frmpy.linalg import Array
from frmpy.observations import LACKS_LAG, Observations, where_lags_are_known
from frmpy.report import list_names
from frmpy.typing import Data, Labelled, RowValues, Seed

MAX_DRAWN_VALUES = 10**9
_ROLES = ("groups", "time", "sets", "labels", *BY_RESPONSE)
_ALIASES = {"weights": "prior", "logpdf": "log_density", "loglike": "log_density"}
_GIVEN_COVARIATES = ("mean", "class_means", "class_scores", "prior")
_GIVEN_RESPONSES = ("conditional", "one_step")
_WITHOUT_INTERVALS = ("posterior", "log_density", "class_log_density")
_LINK_BOUNDS = {"identity": LINE, "log": POSITIVE, "logit": UNIT}
_ALL_CLASSES = slice(None)

# From a state (K, M) and rows to values for each row.
OfState = Callable[[Array, Rows], Array]


class NewData(NamedTuple):
    """The rows that a prediction is for, with their groups, trials, offset and exposure.

    Without `data`, they are the fit's own.
    """

    data: Data | None = None
    extras: Mapping[str, RowValues] = {}
    transform: bool = True

    def read(
        self,
        fit: Fit,
        responses: bool,
        groups: bool = True,
        classes: bool = True,
        drawn: bool = False,
    ) -> Observations:
        """Return the rows as observations; the flags say what the prediction needs of them.

        A prediction within the classes needs nothing of what gives `classes` their probabilities.
        Responses that are to be `drawn` need not be there for their lags.
        """
        fitted, likelihood, predictors = fit.observations, fit.likelihood, fit.problem.predictors
        roles, extras = [r for r in fitted.roles if keyword_of(r) in _ROLES], by_role(self.extras)
        keywords = [*roles, "begin"] if "time" in roles else roles
        if unknown := [name for name in extras if self.data is None or name not in keywords]:
            allowed = f"with new data, this model takes {', '.join(keywords) or 'no others'}"
            raise InputError(f"Unexpected keyword {unknown[0]!r}: {allowed}.")
        if self.data is None:
            return fitted
        data, recipe = self.data, fitted.recipe
        if recipe.layout is None and not self.transform:
            raise InputError("Each formula builds its own design, so transform must be True.")
        if recipe.layout is None and isinstance(data, pd.Series):
            # As in statsmodels, a Series is one row unless it is named for a variable.
            is_column = data.name in (*recipe.variables, *recipe.responses)
            data = data.to_frame() if is_column else pd.DataFrame([data])

        # With Dask this travels to each partition, so it must not refer to the fit's rows.
        def check(observations: Observations) -> None:
            for role in roles:
                optional = role == "labels" or (role in ("groups", "time") and not groups)
                optional |= keyword_of(role) == "event" and not responses
                if role not in observations.roles and not optional:
                    source = f"the keyword {role}="
                    if column := observations.recipe.extras.get(role):
                        source = f"the column {column!r} or {source}"
                    raise InputError(f"The fit used {role}, so new data need {source}.")
            require_valid(likelihood, predictors, observations, responses)

        if is_dask_frame(data):
            if recipe.chain or recipe.lags:
                raise InputError("Series need their data in memory; call .compute() on them.")
            return observe_new(data, fitted, responses, extras, check)
        check(observations := Observations.of_new(recipe, data, responses, extras, classes, drawn))
        return observations.using(fitted.threads)


class Target(NamedTuple):
    """Something to predict for each row.

    Attributes
    ----------
    function : callable
        From a state (K, M) and rows to values (n, len(columns)).
    means : sequence of (Response, slice)
        If the columns are means: the response of each, and the classes that it is for.
    weights : callable or None
        Like `function`, it gives the class probabilities (K, n) that any mixture of means is by.
    limits : (float, float)
        The range of columns that are not means.
    of_gate : bool
        Whether they are class probabilities.
    """

    which: str
    function: OfState
    columns: Sequence[Hashable]
    means: Sequence[tuple[Response, slice]] = ()
    weights: OfState | None = None
    limits: Bounds = UNIT
    of_gate: bool = False

    def values(self, state: Array, rows: Rows) -> Array:
        """Return the predictions (n, len(columns)); NaN for a mean whose response lacks its lag."""
        values = self.function(state, rows)
        if LACKS_LAG in rows.extras and self.means:
            return where_lags_are_known(values, rows, [y.column for y, _ in self.means])
        return values

    @property
    def mixes_classes(self) -> bool:
        """Whether it depends on the class probabilities."""
        return self.of_gate or self.weights is not None

    @property
    def circular(self) -> Array:
        """Which columns (c,) are directions."""
        return np.array([response.circular for response, _ in self.means] or False)

    def bounds(self) -> list[Bounds]:
        """Return the range of each column, for one trial."""
        as_positions = self.which == "class_scores"
        return [
            (0.0, len(y.levels) - 1.0) if y.levels and as_positions else y.bounds(classes)
            for y, classes in self.means
        ] or [self.limits] * len(self.columns)

    def read(self, fit: Fit, new: NewData) -> Observations:
        """Return as much of the rows as it needs."""
        given = self.which in _GIVEN_RESPONSES
        return new.read(fit, responses=given, groups=given, classes=self.mixes_classes)

    def shaped(self, frame: pd.DataFrame) -> Labelled:
        """Make a Series of one column, unless the columns are classes."""
        return frame if self.which in ("prior", "class_means") else _squeezed(frame)


def _squeezed(frame: pd.DataFrame) -> Labelled:
    return frame[frame.columns[0]] if len(frame.columns) == 1 else frame


def circular_outcomes(responses: Sequence[Response]) -> Array:
    """Say which of some responses' outcomes (c,) are angles."""
    return np.array([response.circular for response in responses for _ in response.outcomes])


def unwrapped(values: Array, centres: Array, circular: Array | bool) -> Array:
    """Add whole turns to the `circular` columns of values (..., c), to be nearest the centres."""
    if not np.count_nonzero(circular):  # which is several times quicker than np.any
        return values
    return values + np.where(circular, 2 * np.pi * np.round((centres - values) / (2 * np.pi)), 0.0)


def about_means(values: Array, circular: Array | bool) -> tuple[Array, Array]:
    """Return the means or mean directions of values (m, ..., c), and the values `unwrapped`."""
    means = values.mean(0)
    if np.any(circular):
        means = np.where(circular, np.angle(np.exp(1j * values).sum(0)), means)
    return means, unwrapped(values, means, circular)


def mixed_means(
    likelihood: MixtureLikelihood,
    state: Array,
    rows: Rows,
    weights: Array,
    means: Array | None = None,
    has_angles: bool = True,
) -> Array:
    """Return the means (n, outcomes) of mixtures with class probabilities (K, n).

    `means` (K, n, outcomes) can replace the classes' own. The mean of an angle is the direction of
    E exp(iY), in which a diffuse class counts for less. A caller that mixes many times can spare
    the search for such responses, by `has_angles`.
    """
    means = likelihood.means(state, rows) if means is None else means
    mixed = np.einsum("kn,knd->nd", weights, means)
    for response in likelihood.responses if has_angles else ():
        if response.circular:
            classes = likelihood.marginals(state, rows, response.column)
            mixed[:, likelihood.outcomes.index(response.name)] = directions(weights, classes)
    return mixed


def directions(weights: Array, classes: Sequence[Marginal]) -> Array:
    """Return the mean directions (n,) of mixtures of angles, with class probabilities (K, n)."""
    resultants = [marginal.family.resultant(marginal.eta) for marginal in classes]  # type: ignore[union-attr]
    return np.angle(np.einsum("kn,kn->n", weights, resultants))


def prior_probabilities(likelihood: MixtureLikelihood, state: Array, rows: Rows) -> Array:
    """Return each row's class probabilities (K, n), given the covariates alone."""
    return rows.per_row(likelihood.class_probabilities(state, rows))


def _priors(likelihood: MixtureLikelihood, classes: slice, state: Array, rows: Rows) -> Array:
    return prior_probabilities(likelihood, state, rows)[classes].T


def _posterior_probabilities(likelihood: MixtureLikelihood, state: Array, rows: Rows) -> Array:
    return rows.per_row(likelihood.scorer(state)(rows)[0].T)


def _own_curves(likelihood: MixtureLikelihood, state: Array, rows: Rows) -> Array:
    """Return the class means (K, n, outcomes), with each group's predicted random effects."""
    # Any other conditional means would repeat the observed responses.
    pairs = likelihood.with_states(state)
    return likelihood.join_means(
        [p.conditional_means(x, rows) if p.spans_groups else p.means(x, rows) for p, x in pairs]
    )


def _class_scores(likelihood: MixtureLikelihood, state: Array, rows: Rows) -> Array:
    """Return each class's mean (n, K D) of each response, with levels as their positions from 0."""
    scores = [part.positions(part.means(x, rows)) for part, x in likelihood.with_states(state)]
    order = np.argsort([response.column for response in likelihood.responses])
    return np.hstack(list(likelihood.join_means(scores)[..., order]))


def find_target(fit: Fit, which: str) -> Target:
    """Return what `which` names, among the predictions that have intervals."""
    likelihood, which = fit.likelihood, _ALIASES.get(which, which)
    classes, outcomes = fit.problem.classes, likelihood.outcomes
    of_outcomes = [response for response in likelihood.responses for _ in response.outcomes]
    each_class = [slice(k, k + 1) for k in range(likelihood.K)]
    mixtures = {"mean": prior_probabilities, "conditional": _posterior_probabilities}
    if likelihood.latent.changes:
        mixtures["one_step"] = one_step_probabilities
    elif fit.observations.recipe.lags and not fit.observations.has_group_classes:
        mixtures["one_step"] = prior_probabilities  # The earlier rows act only through the lags.
    elif which == "one_step":
        raise InputError('which="one_step" needs transition=, or lags without groups=.')
    if which in mixtures:
        weights = partial(mixtures[which], likelihood)
        has_angles = any(response.circular for response in likelihood.responses)

        def mixed(state: Array, rows: Rows) -> Array:
            curves = _own_curves(likelihood, state, rows) if which == "conditional" else None
            return mixed_means(likelihood, state, rows, weights(state, rows), curves, has_angles)

        means = [(response, _ALL_CLASSES) for response in of_outcomes]
        return Target(which, mixed, outcomes, means, weights)
    if which == "prior":
        return Target(which, partial(_priors, likelihood, _ALL_CLASSES), classes, of_gate=True)
    if which == "class_means":
        columns = classes if len(outcomes) == 1 else pd.MultiIndex.from_product([classes, outcomes])
        means = [(response, k) for k in each_class for response in of_outcomes]
        return Target(which, lambda *at: np.hstack(list(likelihood.means(*at))), columns, means)
    if which == "class_scores":
        responses = sorted(likelihood.responses, key=lambda response: response.column)
        columns = pd.MultiIndex.from_product([classes, [response.name for response in responses]])
        means = [(response, k) for k in each_class for response in responses]
        return Target(which, partial(_class_scores, likelihood), columns, means)
    if which in _WITHOUT_INTERVALS:
        raise InputError(f"which={which!r} has no intervals; predict() gives its values.")
    return _parameter_target(fit, which)


def _parameter_target(fit: Fit, name: str) -> Target:
    """Return a distributional parameter of one class, on its natural scale."""
    likelihood = fit.likelihood
    predictors = {p.name: p for p in fit.problem.predictors if not p.other}
    reference = f"theta{likelihood.regular_classes}"  # which has no predictor
    if name not in (names := [*predictors, reference]):
        known = [*_GIVEN_COVARIATES, *_GIVEN_RESPONSES, *_WITHOUT_INTERVALS, *names]
        raise InputError(f"which={name!r} is not known; use {list_names(known, 30)}.")
    if name == reference or (predictor := predictors[name]).kind == "theta":
        k = likelihood.regular_classes if name == reference else predictor.k
        return Target(name, partial(_priors, likelihood, slice(k - 1, k)), [name], of_gate=True)
    owners = [y for y in likelihood.responses if predictor.response in (y.name, *y.outcomes)]

    def values(state: Array, rows: Rows) -> Array:
        found = (part.dpars(piece, rows) for part, piece in likelihood.with_states(state))
        column = next(dpars[name] for dpars in found if name in dpars)[:, None]
        return where_lags_are_known(column, rows, [owners[0].column]) if owners else column

    limits = _LINK_BOUNDS.get(predictor.link, LINE)
    if predictor.link not in _LINK_BOUNDS and predictor.kind == "mu":
        limits = owners[0].bounds(slice(predictor.k - 1, predictor.k))
    return Target(name, values, [name], limits=limits)


def predict(
    fit: Fit,
    newdata: Data | None = None,
    which: str = "mean",
    *,
    exog: Data | None = None,
    transform: bool = True,
    **extras: RowValues,
) -> Labelled:
    """Predict for the fitted rows, or for new ones.

    Parameters
    ----------
    newdata, **extras
        See `mixture_probs`. Only "conditional", "one_step", "posterior" and the log-densities
        need the responses, apart from any that are lagged.
    which : str
        "mean" is the class means weighted by the prior class probabilities. "conditional"
        weights them by the unit's posteriors, and adds its predicted random effects; to fill
        in missing responses, use `impute`. In a time series, "one_step" is each row's mean
        given the earlier rows of its series. The others are "class_means", "prior",
        "posterior", "log_density", and any distributional parameter on its natural scale,
        such as "mu2d1", "sigma1" or "theta1". "class_scores" is as "class_means", but gives a
        response with levels one column: their mean position, from 0. "class_log_density" is
        the log-likelihood of each unit in each class, without the class probabilities or any
        known label: the input of ``frmpy.posterior_probs(..., log=True)``.
    exog, transform : optional
        statsmodels' name for `newdata`, and its flag that the formulas are to be applied.

    Returns
    -------
    DataFrame, or Series if there is one column
    """
    new = NewData(exog if newdata is None else newdata, extras, transform)
    which, likelihood, state = _ALIASES.get(which, which), fit.likelihood, fit.state
    if which == "posterior":
        return posteriors(fit, new)
    if which == "log_density":
        score, observations = likelihood.scorer(state), new.read(fit, responses=True)
        return observations.per_term(lambda rows: score(rows)[1][:, None], [which])[which]
    if which == "class_log_density":
        logs = partial(likelihood.class_log_densities, likelihood.kernels(state[None]))
        observations = new.read(fit, responses=True)
        return observations.per_term(lambda rows: logs(rows).T, fit.problem.classes)
    target = find_target(fit, which)
    frame = target.read(fit, new).per_row(partial(target.values, state), target.columns)
    return target.shaped(frame)


def residuals(fit: Fit) -> Labelled:
    """Return the fitted rows' responses less their mixture means; for angles, the shorter turn."""
    likelihood, state, mean = fit.likelihood, fit.state, find_target(fit, "mean")

    def differences(rows: Rows) -> Array:
        means = mean.values(state, rows)
        return unwrapped(likelihood.observed(rows), means, mean.circular) - means

    return _squeezed(fit.observations.per_row(differences, likelihood.outcomes))


def posteriors(
    fit: Fit, new: NewData, by_row: bool = False, modal: bool = False, filtered: bool = False
) -> pd.DataFrame:
    """Return each unit's posteriors or its `modal` class, once or for each of its rows.

    A chain has them, smoothed or `filtered`, for its missed visits too.
    """
    observations, likelihood, state = new.read(fit, responses=True), fit.likelihood, fit.state
    label = observations.per_member if by_row else observations.per_unit
    kernels = likelihood.kernels(state[None])

    def values(rows: Rows) -> Array:
        chances = likelihood.at_steps(kernels, likelihood.prepare(rows), smooth=not filtered).T
        if modal:
            return np.where(np.isnan(chances[:, :1]), np.nan, 1.0 + chances.argmax(1)[:, None])
        return chances

    columns = ["class"] if modal else fit.problem.classes
    return (observations.per_step if likelihood.latent.changes else label)(values, columns)


def classify(
    fit: Fit, newdata: Data | None = None, *, by_row: bool = False, **extras: RowValues
) -> pd.Series:
    """Return each unit's most probable class: 1 to K, or its name. See `mixture_probs`."""
    classes = posteriors(fit, NewData(newdata, extras), by_row, modal=True)["class"]
    complete = not classes.hasnans if isinstance(classes, pd.Series) else newdata is None
    return named_classes(fit, classes, complete)


def named_classes(fit: Fit, classes: pd.Series, complete: bool) -> pd.Series:
    """Turn class numbers from 1 into names, or integers that are nullable unless `complete`."""
    values = fit.problem.class_values
    if values != list(range(1, len(values) + 1)):
        names = pd.Series(values, np.arange(1.0, len(values) + 1))
        lazy = {} if isinstance(classes, pd.Series) else {"meta": ("class", names.dtype)}
        named = classes.map(names.to_dict(), **lazy)
        # Numbers and text can be sorted together only as categories.
        mixed = len(set(map(type, values))) > 1
        return named.astype(pd.CategoricalDtype(values, ordered=True)) if mixed else named
    return classes.astype("int64" if complete else "Int64")


def impute(fit: Fit, newdata: Data | None = None, **extras: RowValues) -> Labelled:
    """Fill each missing response with its mean, given the row's observed ones.

    A categorical item gets a column for each level, holding its probability. See `mixture_probs`
    for the arguments.
    """
    likelihood, state = fit.likelihood, fit.state

    def filled(rows: Rows) -> Array:
        weights = _posterior_probabilities(likelihood, state, rows)
        by_class, observed = likelihood.conditional_means(state, rows), likelihood.observed(rows)
        means = mixed_means(likelihood, state, rows, weights, by_class)
        columns = [y.column for y in likelihood.responses for _ in y.outcomes]
        return np.where(np.isnan(observed), where_lags_are_known(means, rows, columns), observed)

    observations = NewData(newdata, extras).read(fit, responses=True).with_missed_visits()
    return _squeezed(observations.per_row(filled, likelihood.outcomes))


def ranef(
    fit: Fit, newdata: Data | None = None, by_class: bool = False, **extras: RowValues
) -> pd.DataFrame:
    """Return each group's predicted random effects, averaged over its posterior classes.

    With `by_class`, return those that it would have in each class. See `mixture_probs` for
    the other arguments.
    """
    effects, state = fit.component(RandomEffects, "ranef", "models with re_formula")
    score, names = fit.likelihood.scorer(fit.state), list(effects.effects)

    def predicted(rows: Rows) -> Array:
        found = effects.predicted_effects(state, rows)
        if by_class:
            return np.vstack(list(found)).T
        return np.einsum("uk,kmu->um", score(rows)[0][:, : len(found)], found)

    classes = fit.problem.classes[: len(state)]
    columns = pd.MultiIndex.from_product([classes, names]) if by_class else names
    return NewData(newdata, extras).read(fit, responses=True).per_unit(predicted, columns)


def simulate(
    fit: Fit,
    nsim: int = 1,
    newdata: Data | None = None,
    rng: Seed = None,
    classes: bool = False,
    **extras: RowValues,
) -> pd.DataFrame:
    """Draw a class for each unit from its prior probabilities, and then its responses.

    A lagged response is taken from the draws. In new data, the rows that begin each series keep
    their own values, or else have one that is typical of the fit.

    Parameters
    ----------
    nsim : int
        Several draws are stacked under an outer index level, ``sim``.
    newdata, **extras
        See `mixture_probs`; the responses are not needed.
    rng : int, Generator or None
    classes : bool
        Add the drawn class, 1 to K or its name, as the column ``class``.
    """
    observations = NewData(newdata, extras).read(fit, responses=False, drawn=True)
    rows, recipe = observations.rows, observations.recipe
    nsim = whole_number("nsim", nsim, 1, max(MAX_DRAWN_VALUES // max(rows.responses.size, 1), 1))
    if classes and "class" in recipe.responses:
        raise InputError("classes=True adds a column 'class', which is the name of a response.")
    added = {"class": fit.problem.class_values} if classes else {}
    generator, frames = random_generator(rng), []
    events = [role for role in fit.observations.roles if keyword_of(role) == "event"]
    sources = {role: recipe.extras.get(role) for role in events}
    columns = [name if isinstance(name, str) else role for role, name in sources.items()]
    draws = (fit.likelihood.draw(fit.state, rows, generator) for _ in range(nsim))
    feedback = Feedback.of(fit, observations)
    for drawn, values in feedback.draws(nsim, generator) if feedback else draws:
        seen = fit.likelihood.censor(rows, values, generator)
        further = [seen.extras[role] for role in events] + [rows.per_row(drawn) for _ in added]
        values = np.column_stack([seen.responses, *further])
        frames.append(observations.label_rows(values, [*recipe.responses, *columns, *added]))
    frame = frames[0] if nsim == 1 else pd.concat(frames, keys=range(nsim), names=["sim"])
    for name, levels in {**recipe.levels, **added}.items():
        codes = frame[name].fillna(-1).to_numpy(int)
        frame[name] = pd.api.extensions.take(pd.Series(levels).to_numpy(), codes, allow_fill=True)
    if newdata is not None:
        add_starting_values(frame, observations)
    for y in fit.likelihood.responses:
        if y.ordered and any(isinstance(level, str) for level in y.levels):
            frame[y.name] = pd.Categorical(frame[y.name], y.levels, ordered=True)
    return frame
