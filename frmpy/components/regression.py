"""One response, with a regression for each parameter of each class's family.

This is the mixture of generalised linear models (Wedel and DeSarbo, 1995, Journal of
Classification 12). There is no finite sufficient statistic, so the statistics are each
parameter's gradient and information, and the M-step is one step of Fisher scoring.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from frmpy.compiled.layouts import NARROW
from frmpy.components.base import Component, Diagnostics, Response, name_value
from frmpy.components.part import Accumulator, Quantities, UnitDerivatives
from frmpy.components.populations import Populations, has_spike
from frmpy.components.predictors import Predictor, Predictors, apply, weighted_gram, weighted_sums
from frmpy.data import Moments, Rows
from frmpy.exceptions import InputError
from frmpy.families import Family
from frmpy.families.base import Etas, is_among
from frmpy.families.censored import Censored, draw_censoring_times
from frmpy.families.inflated import ZeroInflated
from frmpy.families.marginal import Marginal
from frmpy.families.relinked import Relinked
from frmpy.linalg import Array, diagonal
from frmpy.parameters import Role, slices

_LONGEST_STEP = {"mu": 3.0}
_INTERIOR_RANGE = 4.0
_NO_ROWS = 1e-3
# A class with under this share of its rows observed is one that the question was not put to.
_UNASKED = 0.05
_LARGEST_COUNT = 1e17
_BOUNDS = {"log": (0.0, np.inf), "logit": (0.0, 1.0)}
# The rows that a family has a density for, and what the others get: 0 where the response is
# missing, minus infinity where impossible. None when there are no others.
_Mask = tuple[Array, Array] | None


class _Data(NamedTuple):
    rows: Rows
    x: dict[str, Array]  # each parameter's basis columns (r, n)
    responses: list[tuple[object, _Mask]]  # as each family prepared them
    uncensored: Array | None  # (n,) ones and zeros, if there is censoring


class _Kernel(NamedTuple):
    state: Array  # (S, K, M)
    coefficients: dict[str, Array]  # (S, K, r) of each parameter's predictor


class _FamilyTerms(NamedTuple):
    """The arguments of one family's density, for all the classes that have it."""

    family: Family
    classes: list[int] | slice
    y: object
    mask: _Mask
    eta: Etas


class _Stats(NamedTuple):
    rows: Array  # (S, K)
    missing: Array  # (S, K) further rows, which lack the response
    uncensored: Array  # (S, K) those of the rows that are not censored
    gradients: tuple[Array, ...]  # (S, K, r) for each parameter
    information: tuple[Array, ...]  # (S, K, r, r) for each parameter


class Regression(Component[_Data, _Kernel, _Stats]):
    """Generalised linear classes. The state holds each parameter's r coefficients in turn.

    Parameters
    ----------
    predictors : mapping of str to sequence of Predictor or None
        For ``mu``, ``sigma`` and so on, the predictor of each class that has the parameter.
    families : sequence of Family
        One for each class; classes with equal families are computed together.
    column : int
    name : str

    Attributes
    ----------
    is_censored : bool
    event : str
        The role of the column that says which values are censored, if there is one.
    """

    steps_to_fit = 4
    remedy = (
        'Try equal variances (equal=["sigma"]), a "zero" class for excess zeros, a discrete '
        "family, fewer classes, or fit(prior=1)"
    )

    def __init__(
        self,
        predictors: Mapping[str, Sequence[Predictor | None]],
        families: Sequence[Family],
        column: int,
        name: str,
        moments: Moments,
    ) -> None:
        self.families = families
        self.step_halvings = 12 * any(isinstance(family, Relinked) for family in families)
        self._sd = float(moments.sd[column])
        self._groups: list[tuple[Family, list[int] | slice]] = []
        for family in dict.fromkeys(families):
            classes = [k for k, own in enumerate(families) if own == family]
            self._groups.append((family, classes if len(classes) < len(families) else slice(None)))
        self._atoms = [family for family in families if family.discrete and not family.links]
        masses = sorted({value for family in families for value in family.masses})
        self._censored = next((f for f in families if isinstance(f, Censored)), None)
        self.is_censored = self._censored is not None
        self.event = self._censored.event if self._censored else ""
        if len({family.discrete for family in families if family not in self._atoms}) > 1:
            raise InputError(
                "Discrete and continuous families cannot be mixed: their densities differ in kind."
            )
        discrete = all(family.discrete for family in families)
        self.responses = [Response(name, column, discrete, (), True, families, masses, self.event)]
        self.to_identify = _to_identify(families)

        with np.errstate(all="ignore"):  # a response outside the support is refused later
            starts = [f.start(moments.mean[column], self._sd, moments.trials) for f in families]
        self.predictors: dict[str, Predictors] = {}
        for dpar, row in predictors.items():
            origin, unit = np.zeros((len(row), 1)), np.ones((len(row), 1))
            for k, (family, (typical, spread)) in enumerate(zip(families, starts, strict=True)):
                origin[k] = dict(zip(family.links, typical, strict=True)).get(dpar, 0.0)
                if dpar == "mu":
                    origin[k], unit[k] = origin[k] - moments.offset, spread
            role: Role = "location" if dpar == "mu" else "dispersion"
            self.predictors[dpar] = Predictors([[p] for p in row], moments, role, origin, unit)

        tables = list(self.predictors.values())
        self.blocks = [table.block for table in tables]
        self.designs = {p.design for table in tables for _, _, p in table.cells}
        self._slots = dict(zip(predictors, slices([t.basis.size for t in tables]), strict=True))
        self.initial = np.hstack([table.block.origin for table in tables])
        self.labels = [(f, *(t.labels[k] for t in tables)) for k, f in enumerate(families)]
        self.footprint = sum(t.basis.size**2 // 2 + 6 * len(families) for t in tables)
        self.rows_needed = np.sum([table.own_columns for table in tables], axis=0)
        self._can_collapse = np.array([not f.discrete and "sigma" in f.links for f in families])
        self._populations = Populations(self.predictors["sigma"]) if "sigma" in predictors else None
        if not self._can_collapse.any():  # probabilities are bounded, so no value traps a class
            self.remedy = ""
        # Only in these families is sigma in the response's units.
        in_units = np.array([f.name in ("gaussian", "student") for f in families])
        self._rounding = moments.rounding_variance[column] * in_units

    def objection(self, rows: Rows, labels: pd.Index | None = None) -> str:
        y, families = rows.responses[:, self.columns[0]], [family for family, _ in self._groups]
        events = rows.extras[self.event][~np.isnan(y)] if self.event else np.ones(0)
        if len(odd := events[(events != 0) & (events != 1)]):
            found = "is missing" if np.isnan(odd[0]) else f"holds {odd[0]:g}"
            return (
                f"event must be 1 where {self.outcomes[0]!r} was observed and 0 where it was "
                f"censored, but {found} in a row that has a time."
            )
        possible = np.any([self._possible(family, rows) for family in families], axis=0)
        if not len(odd := y[~possible & ~np.isnan(y)]):
            return ""
        domains = "; ".join(f"{family.name} takes {family.domain}" for family in families)
        return f"{self.outcomes[0]!r} holds {odd[0]:.10g}, outside its family's support: {domains}."

    def _possible(self, family: Family, rows: Rows) -> Array:
        """Return whether the family can produce each row's response."""
        y = rows.responses[:, self.columns[0]]
        possible = family.supports(y, _trials(family, rows))
        # A density has no mass at a point, so it never holds a value that an atom can.
        for atom in () if family.discrete else self._atoms:
            possible = possible & (
                ~atom.supports(y, _trials(atom, rows)) | is_among(y, family.masses)
            )
        return possible

    def _uncensored(self, rows: Rows) -> Array | None:
        """Return whether each row's response (n,) is known exactly; None without censoring."""
        y, family = rows.responses[:, self.columns[0]], self._censored
        return None if family is None else 1.0 * family.uncensored(y, _trials(family, rows))

    def count_uncensored(self, rows: Rows) -> int:
        """Count the responses that are known exactly, if `is_censored`."""
        return int(np.count_nonzero(np.asarray(self._uncensored(rows))))

    def prepare(self, rows: Rows, precompute: bool) -> _Data:
        y, responses = np.ascontiguousarray(rows.responses[:, self.columns[0]]), []
        for family, _ in self._groups:
            possible = self._possible(family, rows)
            harmless = np.where(possible, y, 0.0 if family.discrete else 1.0)
            mask = None if possible.all() else (possible, np.where(np.isnan(y), 0, -np.inf))
            responses.append((family.prepare(harmless, _trials(family, rows)), mask))
        x = {dpar: table.basis.project(rows) for dpar, table in self.predictors.items()}
        return _Data(rows, x, responses, self._uncensored(rows))

    def kernel(self, state: Array) -> _Kernel:
        coefficients = {
            dpar: table.coefficients(state[..., None, self._slots[dpar]])[..., 0, :]
            for dpar, table in self.predictors.items()
        }
        return _Kernel(state, coefficients)

    def _etas(self, kernel: _Kernel, x: Mapping[str, Array], rows: Rows) -> dict[str, Array]:
        """Return each parameter's predictor (..., K, n or 1)."""
        offset, coefficients = rows.extras.get("offset"), kernel.coefficients
        etas = {d: c if c.shape[-1] == 1 else apply(c, x[d]) for d, c in coefficients.items()}
        return etas if offset is None else etas | {"mu": etas["mu"] + offset}

    def _by_family(self, kernel: _Kernel, data: _Data) -> list[_FamilyTerms]:
        """Return each family with its classes, response, mask and predictors."""
        etas = self._etas(kernel, data.x, data.rows)
        return [
            _FamilyTerms(family, classes, y, mask, [etas[d][:, classes] for d in family.links])
            for (family, classes), (y, mask) in zip(self._groups, data.responses, strict=True)
        ]

    def expect(self, kernel: _Kernel, data: _Data) -> tuple[Array, Accumulator[_Stats]]:
        groups, (S, K, _) = self._by_family(kernel, data), kernel.state.shape
        log_density = np.empty((S, K, data.x["mu"].shape[1]))
        scorings = []
        for family, classes, y, mask, eta in groups:
            own, scoring = family.evaluate(y, eta)
            scorings.append(scoring)
            log_density[:, classes] = own if mask is None else np.where(mask[0], own, mask[1])

        def accumulate(resp: Array) -> _Stats:
            rows = np.empty((S, K))
            gradients = {dpar: np.zeros((S, K, len(x))) for dpar, x in data.x.items()}
            information = {dpar: np.zeros((S, K, len(x), len(x))) for dpar, x in data.x.items()}
            for (family, classes, _, mask, _), scoring in zip(groups, scorings, strict=True):
                own = resp[:, classes] if mask is None else resp[:, classes] * mask[0]
                rows[:, classes] = own.sum(-1)
                for dpar, first, second in zip(family.links, *scoring(), strict=True):
                    gradients[dpar][:, classes] = weighted_sums(own * first, data.x[dpar])
                    information[dpar][:, classes] = weighted_gram(own * second, data.x[dpar])
            for dpar, table in self.predictors.items():
                gradients[dpar] *= table.unit
                information[dpar] *= table.unit[..., None] ** 2
            uncensored = rows if data.uncensored is None else resp @ data.uncensored
            sums = tuple(gradients.values()), tuple(information.values())
            return _Stats(rows, resp.sum(-1) - rows, uncensored, *sums)

        return log_density, accumulate

    def _unasked(self, stats: _Stats) -> Array:
        """Mark the classes (S, K) that lack the response, as non-smokers lack a daily count.

        They have too few rows to estimate its parameters, which EM therefore leaves as they are.
        That is no sign of a collapse, since the other responses hold such a class up.
        """
        return stats.rows < np.minimum(self.rows_needed + 1, _UNASKED * stats.missing)

    def update(self, kernel: _Kernel, stats: _Stats, step: Array) -> Array:
        asked = ~self._unasked(stats)[..., None]
        moves = [
            table.block.newton_step(information, gradient * asked, _LONGEST_STEP.get(dpar, 1.0))
            for (dpar, table), gradient, information in zip(
                self.predictors.items(), stats.gradients, stats.information, strict=True
            )
        ]
        return kernel.state + step * np.concatenate(moves, axis=-1)

    def gradient(self, local: Array, kernel: _Kernel, stats: _Stats) -> Array:
        return np.concatenate(stats.gradients, axis=-1)[0]

    def information_diagonal(self, local: Array, kernel: _Kernel, stats: _Stats) -> Array:
        return np.hstack([diagonal(information[0]) for information in stats.information])

    def differentiate(self, kernel: _Kernel, data: _Data) -> UnitDerivatives:
        q, n = self.initial.shape[1], len(data.rows.responses)
        terms = {term.family: term for term in self._by_family(kernel, data)}

        @cache
        def of_class(k: int) -> tuple[_FamilyTerms, list[tuple[slice, Array]]]:
            """Return class k's own terms, and each parameter's slots and columns (r, n)."""
            term = terms[self.families[k]]
            place = k if isinstance(term.classes, slice) else term.classes.index(k)
            tables = {dpar: self.predictors[dpar] for dpar in term.family.links}
            columns = [(self._slots[d], data.x[d] * table.unit[k]) for d, table in tables.items()]
            if term.mask is not None:
                columns = [(slot, x * term.mask[0]) for slot, x in columns]
            return term._replace(eta=[eta[0, place] for eta in term.eta]), columns

        @cache
        def scores(k: int) -> Array:
            (family, _, y, _, eta), columns = of_class(k)
            by_row = np.zeros((q, n))
            for (slot, x), first in zip(columns, family.gradient(y, eta), strict=True):
                np.multiply(x, first, out=by_row[slot])
            return by_row

        def hessian(k: int, resp: Array) -> Array:
            (family, _, y, _, eta), columns = of_class(k)
            total = np.zeros((q, q))
            for (slot, x), row in zip(columns, family.hessian(y, eta), strict=True):
                for (other, z), second in zip(columns, row, strict=False):
                    total[slot, other] = (x * (resp * second)) @ z.T
                    total[other, slot] = total[slot, other].T
            return total

        return UnitDerivatives(lambda k, units: scores(k).take(units, 1), hessian)

    def contains(self, other: Component) -> bool:
        return isinstance(other, Regression) and list(other.families) == list(self.families)

    def covariates(self, data: _Data) -> Array:
        return max(data.x.values(), key=len)

    def embed(self, kernel: _Kernel, data: _Data) -> Array:
        family, _, y, mask, eta = next(t for t in self._by_family(kernel, data) if t.family.links)
        residuals = family.gradient(y, eta)[0][0, 0] * (1.0 if mask is None else mask[0])
        # Classes that differ in a slope differ in the residual times that slope's column.
        return data.x["mu"] * (residuals / (residuals.std() or 1.0))

    def to_interior(self, state: Array) -> Array:
        state = state.copy()
        for family, classes in self._groups:
            for dpar in set(family.has_limit) & set(family.links):
                intercepts = np.s_[:, classes, self._slots[dpar].start]
                state[intercepts] = state[intercepts].clip(-_INTERIOR_RANGE, _INTERIOR_RANGE)
        return state

    def diagnostics(self, kernel: _Kernel, stats: _Stats, counts: Array) -> Diagnostics:
        unasked = self._unasked(stats)
        rows = stats.rows + stats.missing * unasked
        if not self._can_collapse.any():
            return Diagnostics(rows)
        # The constant's coefficient is the mean log(sigma), and the others bound its swing.
        log_sigma = kernel.state[..., self._slots["sigma"]]
        variance = np.exp(2 * log_sigma[..., 0])
        lowest = variance * np.exp(-2 * np.linalg.norm(log_sigma[..., 1:], axis=-1))
        narrowness = relative_variances(lowest, variance, stats.uncensored * self._can_collapse)
        # A censored row adds a probability, so only the others can lift the likelihood unboundedly.
        at_risk = self._can_collapse & (stats.uncensored > _NO_ROWS if self.is_censored else True)
        at_risk = at_risk & ~(unasked & (stats.rows < _NO_ROWS))
        narrowness = np.where(at_risk, narrowness, 1.0)
        too_fine = at_risk & (variance * self._sd**2 < self._rounding)
        if self._populations:
            # The information about log(sigma) is a multiple of its columns' cross-products.
            information = stats.information[list(self.predictors).index("sigma")]
            multiple = stats.uncensored * at_risk / np.maximum(information[..., 0, 0], _NO_ROWS)
            products = information * multiple[..., None, None]
            sizes, variances = self._populations.variances(products, log_sigma[..., None, :])
            rounding = self._rounding[:, None, None] / self._sd**2
            too_fine |= has_spike(sizes, variances, variances, rounding)
        rows = np.where(narrowness < NARROW, stats.uncensored, rows)
        return Diagnostics(rows, narrowness, too_fine)

    def describe_collapse(self, state: Array, k: int) -> str:
        coefficients = self.kernel(state).coefficients
        typical = [coefficients[dpar][k, :1] for dpar in self.families[k].links]
        if np.abs(state[k, self._slots["mu"]][1:]).max(initial=0) < 1e-3:
            value = self.families[k].mean(typical, np.ones(1)).item()
            return f"rows with {name_value(self.outcomes[0], value, self._sd)}"
        return f"rows where {self.outcomes[0]} fits a regression exactly"

    def linear_predictors(self, state: Array, rows: Rows) -> dict[str, Array]:
        """Return each parameter's predictor (K, n), with any offset."""
        x = {dpar: table.basis.project(rows) for dpar, table in self.predictors.items()}
        etas = self._etas(self.kernel(state), x, rows)
        return {d: np.broadcast_to(e, (len(state), len(rows.responses))) for d, e in etas.items()}

    def quantities(self) -> list[Quantities]:
        def natural(dpar: str, k: int, state: Array) -> Array:
            return self.families[k].natural(dpar, self.kernel(state).coefficients[dpar][k, :1])

        return [
            Quantities(
                "further",
                [name],
                _BOUNDS.get(self.families[k].links[dpar], (-np.inf, np.inf)),
                partial(natural, dpar, k),
                has_limit=dpar in self.families[k].has_limit,
            )
            for dpar, table in self.predictors.items()
            for name, k in table.constants().items()
        ]

    def response_covariances(self, state: Array) -> Array | None:
        sigma = self.predictors.get("sigma")
        if not sigma or sigma.basis.size > 1 or any(f.name != "gaussian" for f in self.families):
            return None
        return np.exp(2 * self.kernel(state).coefficients["sigma"])[..., None]

    def dpars(self, state: Array, rows: Rows) -> dict[str, Array]:
        etas = self.linear_predictors(state, rows)
        return {
            predictor.name: self.families[k].natural(dpar, etas[dpar][k])
            for dpar, table in self.predictors.items()
            for k, _, predictor in table.cells
        }

    def means(self, state: Array, rows: Rows) -> Array:
        pairs = zip(self.families, self.marginals(state, rows, self.columns[0]), strict=True)
        means = [family.mean(eta, trials) for family, (_, eta, trials) in pairs]
        return np.array(np.broadcast_arrays(*means))[..., None]

    def marginals(self, state: Array, rows: Rows, column: int) -> list[Marginal]:
        etas = self.linear_predictors(state, rows)
        return [
            Marginal(family, [etas[dpar][k] for dpar in family.links], _trials(family, rows))
            for k, family in enumerate(self.families)
        ]

    def draw(self, state: Array, rows: Rows, classes: Array, rng: np.random.Generator) -> Array:
        marginals = self.marginals(state, rows, self.columns[0])
        draws = np.empty((len(rows), 1))
        for k, family in enumerate(self.families):
            _, eta, trials = marginals[k].take(classes == k)
            means = family.mean(eta, trials)
            if not (np.abs(means) < (_LARGEST_COUNT if family.discrete else np.inf)).all():
                raise InputError(
                    f"Class {k + 1} has an impossible mean of {self.outcomes[0]!r} in some rows, "
                    "whose covariates lie far outside those of the fit."
                )
            draws[classes == k, 0] = family.draw(rng, eta, trials)
        return draws

    def censor(self, rows: Rows, drawn: Rows, rng: np.random.Generator) -> Rows:
        if self._censored is None or not self.event:
            return drawn
        (j,), events = self.columns, _trials(self._censored, rows)
        ends = draw_censoring_times(rows.responses[:, j], events, rows.per_row(rows.weights), rng)
        responses, observed = drawn.responses.copy("F"), drawn.responses[:, j] <= ends
        responses[:, j] = np.minimum(responses[:, j], ends)
        extras = {**drawn.extras, self.event: 1.0 * observed}
        return replace(drawn, responses=responses, extras=extras)


def _to_identify(families: Sequence[Family]) -> str:
    """Return `Component.to_identify`. Few values say little, and so do zeros in excess."""
    huge = np.array([1e9])
    unbounded = [f for f in families if not f.discrete or f.supports(huge, np.ones(1)).any()]
    if not unbounded:
        return "give each unit more trials or more responses"
    if all(isinstance(family, ZeroInflated) for family in unbounded):
        return 'let the classes share their excess zeros, with equal=["zi"]'
    return ""


def relative_variances(own: Array, typical: Array, rows: Array) -> Array:
    """Divide variances (S, K) by the pooled `typical` ones; zero where all have collapsed."""
    pooled = (typical * rows).sum(1, keepdims=True) / rows.sum(1, keepdims=True)
    return np.where(own > 1e-20, own / pooled, 0.0)


def _trials(family: Family, rows: Rows) -> Array:
    return rows.extras.get(family.role, np.ones(len(rows.responses)))
