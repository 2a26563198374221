"""Average marginal effects of the covariates on the class probabilities and the mixture's mean.

A covariate is changed in the data, and every design is built again, so its effect runs through all
its transforms and interactions. The errors are by the delta method, with the rows taken as fixed.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from frmpy.core import Fit
from frmpy.data import Rows
from frmpy.exceptions import InputError
from frmpy.inference.predictions import Target, find_target, unwrapped
from frmpy.inference.small_classes import clear_shares, support_of_cases, withheld_notes
from frmpy.inference.wald import Wald
from frmpy.linalg import Array
from frmpy.observations import Observations
from frmpy.report import Report, estimates_table, list_names

# In SDs: the step of a derivative, and the change of a design column that shows a jump within it.
_STEP, _JUMP = 1e-5, 0.2
_MOST_VALUES = 25


class MarginalEffects(Wald):
    """What `get_margeff` returns. `params` is indexed by ``outcome`` and ``term``.

    An outcome is a class, for its probability, or a response, for its mean.

    Attributes
    ----------
    margeff, margeff_se : DataFrame
        The effects and their errors, with a row for each term and a column for each outcome.
    """

    def __init__(
        self, fit: Fit, effects: pd.Series, jacobian: Array, cases: Array, notes: list[str]
    ) -> None:
        covariance = fit.covariance.of(jacobian)
        super().__init__(effects, covariance, fit.degrees_of_freedom, support_of_cases(cases))
        outcomes, terms = (effects.index.unique(level) for level in (0, 1))
        self.margeff, self.margeff_se = (
            figures.unstack(0).reindex(index=terms, columns=outcomes).fillna(fill)
            for figures, fill in ((effects, 0.0), (self.bse, np.nan))
        )
        self._notes = notes + withheld_notes(self.table())

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the effects under the column names of statsmodels."""
        names = ["dy/dx", "Std. Err.", "z", "Pr(>|z|)", "Conf. Int. Low", "Conf. Int. Hi."]
        table = self.table(alpha)[["estimate", "error", "z", "p", "lower", "upper"]]
        return table.set_axis(names, axis=1)

    def summary(self, alpha: float = 0.05, *, digits: int | None = None) -> Report:
        """Tabulate the effects on each outcome, with intervals of level 1 - alpha.

        `digits` sets the decimals; by default each row shows two digits of its error.
        """
        sections = {
            f"Average Marginal Effects on {name}": estimates_table(
                table.droplevel(0), alpha, self.df_resid
            )
            for name, table in self.table(alpha).groupby(level=0, sort=False)
        }
        return Report([], sections, self._notes, digits)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


@np.errstate(all="ignore")
def get_margeff(
    fit: Fit, at: str = "overall", method: str = "dydx", *, dummy: bool = False
) -> MarginalEffects:
    """Return each covariate's average effect on the class probabilities and on the mean.

    That is a derivative for a number, and the change from the first level for a factor or,
    with `dummy`, a column of 0 and 1. `at` and `method` take only statsmodels' defaults.
    """
    if (at, method) != ("overall", "dydx"):
        raise InputError(
            'get_margeff has only at="overall" and method="dydx". For chosen values of the '
            "covariates, use get_prediction."
        )
    recipe = fit.observations.recipe
    if recipe.layout is not None:
        raise InputError("get_margeff changes the variables of formulas, so use from_formula.")
    gates = [recipe.designs[p.design] for p in fit.problem.predictors if p.kind == "theta"]
    gating = {name for design in gates for name in design.variables}
    prior, mean = find_target(fit, "prior"), find_target(fit, "mean")
    is_choice = "sets" in fit.observations.roles
    means = [mean] if len(mean.columns) and not is_choice else []
    labels, values, gradients, cases, stepped = [], [], [], [], []
    members = clear_shares(fit) * fit.observations.nobs
    for name in recipe.variables:
        targets = [prior, *means] if name in gating else means
        if not (changes := list(_changes(fit.observations, name, dummy))):
            stepped.append(name)
        for term, high, low, scale, rarity in changes:
            for target in targets:
                labels += [(outcome, term) for outcome in target.columns]
                value, gradient = _effect(fit, target, high, low, scale)
                values.append(value)
                gradients.append(gradient)
                # An effect on a class's probability rests on its members at the rarer level.
                fewest = np.minimum(members, members.sum() - members) * rarity
                cases += list(fewest) if target.of_gate else [np.inf] * len(value)
    notes = [f"Left out, since a term changes in steps: {list_names(stepped)}."] if stepped else []
    if is_choice:
        notes.append("A change in all alternatives moves no choice. Change one, and use predict().")
    if not labels:
        raise InputError(" ".join(["No covariate has a marginal effect.", *notes]))
    index = pd.MultiIndex.from_tuples(labels, names=["outcome", "term"])
    if index.has_duplicates:
        raise InputError("A class has the name of a response, so their effects cannot be labelled.")
    outcomes = [*prior.columns, *mean.columns]
    order = np.argsort([outcomes.index(outcome) for outcome, _ in labels], kind="stable")
    effects = pd.Series(np.concatenate(values), index).iloc[order]
    return MarginalEffects(fit, effects, np.vstack(gradients)[order], np.array(cases)[order], notes)


def _effect(fit: Fit, target: Target, high: Rows, low: Rows, scale: Array) -> tuple[Array, Array]:
    """Average the change (c,) of a prediction times a scale (n,), and give its gradient (c, P)."""
    weights, circular = high.per_row(high.weights), target.circular
    if target.of_gate:  # each unit counts once
        weights = weights / high.per_row(high.unit_sums(np.ones(len(weights))))
    known = ~np.isnan(target.values(fit.state, low))  # a response may lack its lag in some rows

    def average(working: Array) -> Array:
        state = fit.likelihood.to_state(working)
        before = target.values(state, low)
        changes = unwrapped(target.values(state, high), before, circular) - before
        return (weights * scale) @ np.where(known, changes, 0.0) / (weights @ known)

    moved = fit.likelihood.parameters_of(0) if target.of_gate else None
    return average(fit.working), fit.covariance.differentiate(average, fit.working, moved)


def _changes(
    observations: Observations, name: str, dummy: bool
) -> Iterator[tuple[str, Rows, Rows, Array, float]]:
    """Yield a covariate's terms, with the rows after and before the change, and 1 over its size.

    Last comes the share of the rows at the rarer of the two levels, or a half for a derivative.
    """
    recipe, table = observations.recipe, observations.table
    column, n = table.covariates[name], len(table.covariates)

    def rows_with(values: Array | pd.Series, scale: Array) -> Rows:
        frame = table.covariates.reset_index(drop=True)
        frame[name] = values
        changed = recipe.apply(frame, responses="ignore")
        if len(changed.kept) < len(frame):
            raise InputError(f"A term is undefined in some rows once {name!r} is changed.")
        # As an extra, the scale follows its rows when groups are brought together.
        extras = table.extras | {"scale": scale}
        return Observations(recipe, replace(table, designs=changed.designs, extras=extras)).rows

    levels, ones = column.dropna().drop_duplicates(), np.ones(n)
    is_number = column.dtype.kind in "fiu"
    is_factor = any(f.levels and name in f.expression.columns for f in recipe.factors.values())
    if not is_number or is_factor or (dummy and set(levels) == {0, 1}):
        most = max(_MOST_VALUES, *(len(f.levels or ()) for f in recipe.factors.values()))
        if is_number and len(levels) > most:
            return
        levels = levels.sort_values(key=lambda x: x.astype(str) if x.dtype == object else x)
        held = (levels.iloc[np.full(n, j)].reset_index(drop=True) for j in range(len(levels)))
        base, counts = rows_with(next(held), ones), table.extras.get("freq_weights")
        for level, values in zip(levels.iloc[1:], held, strict=True):
            names = [f"{x:g}" if is_number else x for x in (level, levels.iloc[0])]
            rarity = min(np.average(column == x, weights=counts) for x in (level, levels.iloc[0]))
            yield f"{name}[{names[0]} - {names[1]}]", rows_with(values, ones), base, ones, rarity
        return
    x = column.to_numpy(float, na_value=np.nan)
    sd = np.nanstd(x)
    # The steps shrink near zero, for logarithms, and stay in the range, for splines.
    step = _STEP * sd * np.where(x == 0, 1.0, np.clip(100 * abs(x) / sd, 1e-4, 1))
    above, below = np.minimum(x + step, np.nanmax(x)), np.maximum(x - step, np.nanmin(x))
    scale = np.where(above > below, 1 / (above - below), 0.0)
    high, low = rows_with(above, scale), rows_with(below, scale)
    pairs = [(high.designs[key], low.designs[key]) for key in high.designs]
    if not any((np.abs(a - b) > _JUMP * a.std(0)).any() for a, b in pairs):
        yield name, high, low, high.extras["scale"], 0.5
