"""What a fit says about rows, old or new: posteriors, means, imputations and draws.

New data are read by the fit's own `Recipe`. Each prediction is a function of a chunk of rows, which
`Observations` applies to the chunks and labels in the caller's order.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from frmpy.components import Ordinal, RandomEffects
from frmpy.core import Fit
from frmpy.core.problem import require_valid
from frmpy.data import Rows
from frmpy.data.roles import BY_RESPONSE, by_role, keyword_of
from frmpy.distributed import is_dask_frame, observe_new
from frmpy.exceptions import InputError, random_generator, whole_number
from frmpy.likelihood import MixtureLikelihood
from frmpy.linalg import Array
from frmpy.observations import Observations
from frmpy.report import list_names
from frmpy.typing import Data, Labelled, RowValues, Seed

MAX_DRAWN_VALUES = 10**9
_ROLES = ("groups", "time", "sets", "labels", *BY_RESPONSE)
_ALIASES = {"weights": "prior", "logpdf": "log_density", "loglike": "log_density"}
_GIVEN_RESPONSES = ("conditional", "posterior", "log_density", "class_log_density")


class NewData(NamedTuple):
    """The rows that a prediction is for, with their groups, trials, offset and exposure.

    Without `data`, they are the fit's own.
    """

    data: Data | None = None
    extras: Mapping[str, RowValues] = {}
    transform: bool = True

    def read(
        self, fit: Fit, responses: bool, groups: bool = True, classes: bool = True
    ) -> Observations:
        """Return the rows as observations; the flags say what the prediction needs of them.

        A prediction within the classes needs nothing of what gives `classes` their probabilities.
        """
        fitted, likelihood, predictors = fit.observations, fit.likelihood, fit.problem.predictors
        roles, extras = [r for r in fitted.roles if keyword_of(r) in _ROLES], by_role(self.extras)
        keywords = [*roles, "begin"] if "time" in roles else roles
        if unknown := [name for name in extras if self.data is None or name not in keywords]:
            allowed = f"with new data, this model takes {', '.join(keywords) or 'no others'}"
            raise InputError(f"Unexpected keyword {unknown[0]!r}: {allowed}.")
        if self.data is None:
            return fitted
        data, recipe = self.data, fitted.recipe if classes else fitted.recipe.within_classes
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
            return observe_new(data, fitted, responses, extras, check)
        extras = {k: x for k, x in extras.items() if classes or k not in ("time", "begin")}
        check(observations := Observations.of_new(recipe, data, responses, extras))
        return observations.using(fitted.threads)


class Target(NamedTuple):
    """Something to predict for each row.

    Attributes
    ----------
    values : callable
        From a state (K, M) and rows to values (n, len(columns)).
    of_gate : bool
        Whether they are class probabilities.
    """

    which: str
    values: Callable[[Array, Rows], Array]
    columns: Sequence[Hashable]
    of_gate: bool = False

    @property
    def mixes_classes(self) -> bool:
        """Whether it depends on the class probabilities."""
        return self.of_gate or self.which == "mean"

    def shaped(self, frame: pd.DataFrame) -> Labelled:
        """Make a Series of one column, unless the columns are classes."""
        return frame if self.which in ("prior", "class_means") else _squeezed(frame)


def _squeezed(frame: pd.DataFrame) -> Labelled:
    return frame[frame.columns[0]] if len(frame.columns) == 1 else frame


def _mixture_mean(likelihood: MixtureLikelihood, state: Array, rows: Rows) -> Array:
    """Return the class means weighted by the prior probabilities (n, outcomes)."""
    weights = rows.per_row(likelihood.class_probabilities(state, rows))
    return np.einsum("kn,knd->nd", weights, likelihood.means(state, rows))


def _class_scores(likelihood: MixtureLikelihood, state: Array, rows: Rows) -> Array:
    """Return each class's mean (n, K D) of each response, with levels as their positions from 0."""
    scores = np.empty((len(rows.responses), len(state), rows.responses.shape[1]))
    means = likelihood.join_means(
        [p.positions(p.means(x, rows)) for p, x in likelihood.with_states(state)]
    )
    scores[..., [response.column for response in likelihood.responses]] = means.swapaxes(0, 1)
    return scores.reshape(len(scores), scores.shape[1] * scores.shape[2])


def find_target(fit: Fit, which: str) -> Target:
    """Return what `which` names, among the predictions that need no responses."""
    likelihood, which = fit.likelihood, _ALIASES.get(which, which)
    classes, outcomes = fit.problem.classes, likelihood.outcomes

    def prior(state: Array, rows: Rows) -> Array:
        return rows.per_row(likelihood.class_probabilities(state, rows)).T

    def dpar(state: Array, rows: Rows) -> Array:
        pairs = list(zip(likelihood.parts, likelihood.split_state(state), strict=True))
        pairs = pairs[:1] if kinds[which] == "theta" else pairs[1:]
        return next(d[which] for p, own in pairs if which in (d := p.dpars(own, rows)))[:, None]

    if which == "mean":
        return Target(which, partial(_mixture_mean, likelihood), outcomes)
    if which == "prior":
        return Target(which, prior, classes, of_gate=True)
    if which == "class_means":
        columns = classes if len(outcomes) == 1 else pd.MultiIndex.from_product([classes, outcomes])
        return Target(which, lambda *at: np.hstack(list(likelihood.means(*at))), columns)
    if which == "class_scores":
        columns = pd.MultiIndex.from_product([classes, fit.observations.recipe.responses])
        return Target(which, partial(_class_scores, likelihood), columns)
    if which in _GIVEN_RESPONSES:
        raise InputError(f"which={which!r} has no intervals; predict() gives its values.")
    K = likelihood.regular_classes
    kinds = {p.name: p.kind for p in fit.problem.predictors if not p.other} | {f"theta{K}": "theta"}
    if which not in kinds:
        known = ["mean", "class_means", "class_scores", "prior", *_GIVEN_RESPONSES, *kinds]
        raise InputError(f"which={which!r} is not known; use {list_names(known, 30)}.")
    return Target(which, dpar, [which], of_gate=kinds[which] == "theta")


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
        See `mixture_probs`. Only "conditional", "posterior" and the log-densities need the
        responses.
    which : str
        "mean" is the class means weighted by the prior class probabilities. "conditional"
        weights them by the unit's posteriors, and adds its predicted random effects; to fill
        in missing responses, use `impute`. The others are "class_means", "prior",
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
    which, state = _ALIASES.get(which, which), fit.state
    if which == "posterior":
        return posteriors(fit, new)
    if which == "conditional":
        return given_responses(fit, new, fill=False)
    if which == "log_density":
        score, observations = fit.likelihood.scorer(state), new.read(fit, responses=True)
        return observations.per_unit(lambda rows: score(rows)[1][:, None], [which])[which]
    if which == "class_log_density":
        return class_log_densities(fit, new)
    target = find_target(fit, which)
    observations = new.read(fit, responses=False, groups=False, classes=target.mixes_classes)
    return target.shaped(observations.per_row(partial(target.values, state), target.columns))


def class_log_densities(fit: Fit, new: NewData) -> pd.DataFrame:
    """Return the log-density of each unit's responses in each class, whatever its known label."""
    likelihood, kernels = fit.likelihood, fit.likelihood.kernels(fit.state[None])

    def values(rows: Rows) -> Array:
        return likelihood.class_log_densities(kernels, rows).T

    return new.read(fit, responses=True).per_unit(values, fit.problem.classes)


def residuals(fit: Fit) -> Labelled:
    """Return the fitted rows' responses less their mixture means."""
    likelihood, state = fit.likelihood, fit.state

    def differences(rows: Rows) -> Array:
        return likelihood.observed(rows) - _mixture_mean(likelihood, state, rows)

    return _squeezed(fit.observations.per_row(differences, likelihood.outcomes))


def posteriors(
    fit: Fit, new: NewData, by_row: bool = False, modal: bool = False, filtered: bool = False
) -> pd.DataFrame:
    """Return each unit's posteriors or its `modal` class, once or for each of its rows.

    A chain has them, smoothed or `filtered`, for its missed visits too.
    """
    observations, score = new.read(fit, responses=True), fit.likelihood.scorer(fit.state)
    label = observations.per_member if by_row else observations.per_unit
    chain = fit.likelihood if fit.likelihood.latent.changes else None
    state = fit.state

    def values(rows: Rows) -> Array:
        chances = chain.step_probabilities(state, rows, filtered).T if chain else score(rows)[0]
        if modal:
            return np.where(np.isnan(chances[:, :1]), np.nan, 1.0 + chances.argmax(1)[:, None])
        return chances

    columns = ["class"] if modal else fit.problem.classes
    return observations.per_step(values, columns) if chain else label(values, columns)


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


def expected_given_responses(
    likelihood: MixtureLikelihood, state: Array, rows: Rows, fill: bool = False
) -> Array:
    """Average the class means (n, outcomes) over the posteriors: all, or only to `fill` gaps."""
    # A multivariate normal class's conditional means repeat the observed responses.
    means = [
        part.conditional_means(own, rows)
        if fill or isinstance(part, RandomEffects)
        else part.means(own, rows)
        for part, own in zip(likelihood.components, likelihood.split_state(state)[1:], strict=True)
    ]
    posterior, observed = likelihood.scorer(state)(rows)[0], likelihood.observed(rows)
    expected = np.einsum("kn,knd->nd", rows.per_row(posterior.T), likelihood.join_means(means))
    return np.where(np.isnan(observed), expected, observed) if fill else expected


def given_responses(fit: Fit, new: NewData, fill: bool) -> Labelled:
    """Label `expected_given_responses`, with any missed visits if it is to `fill` gaps."""
    likelihood = fit.likelihood
    expectation = partial(expected_given_responses, likelihood, fit.state, fill=fill)
    observations = new.read(fit, responses=True)
    observations = observations.with_missed_visits() if fill else observations
    return _squeezed(observations.per_row(expectation, likelihood.outcomes))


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
        own = effects.predicted_effects(state, rows)
        if by_class:
            return np.vstack(list(own)).T
        return np.einsum("uk,kmu->um", score(rows)[0][:, : len(own)], own)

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
    observations = NewData(newdata, extras).read(fit, responses=False)
    rows, recipe = observations.rows, observations.recipe
    nsim = whole_number("nsim", nsim, 1, max(MAX_DRAWN_VALUES // max(rows.responses.size, 1), 1))
    if classes and "class" in recipe.responses:
        raise InputError("classes=True adds a column 'class', which is the name of a response.")
    added = {"class": fit.problem.class_values} if classes else {}
    generator, frames = random_generator(rng), []
    events = [role for role in fit.observations.roles if keyword_of(role) == "event"]
    columns = [own if isinstance(own := recipe.extras.get(role), str) else role for role in events]
    for _ in range(nsim):
        drawn, values = fit.likelihood.draw(fit.state, rows, generator)
        seen = fit.likelihood.censor(rows, values, generator)
        further = [seen.extras[role] for role in events] + [rows.per_row(drawn) for _ in added]
        values = np.column_stack([seen.responses, *further])
        frames.append(observations.label_rows(values, [*recipe.responses, *columns, *added]))
    frame = frames[0] if nsim == 1 else pd.concat(frames, keys=range(nsim), names=["sim"])
    for name, levels in {**recipe.levels, **added}.items():
        codes = frame[name].fillna(-1).to_numpy(int)
        frame[name] = pd.api.extensions.take(pd.Series(levels).to_numpy(), codes, allow_fill=True)
    for part in fit.likelihood.components:
        for name in (recipe.responses[j] for j in part.columns if isinstance(part, Ordinal)):
            if any(isinstance(level, str) for level in recipe.levels[name]):
                frame[name] = pd.Categorical(frame[name], recipe.levels[name], ordered=True)
    return frame
