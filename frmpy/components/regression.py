"""One response, with a regression for each parameter of each class's family.

This is the mixture of generalised linear models (Wedel and DeSarbo, 1995, Journal of
Classification 12). There is no finite sufficient statistic, so the statistics are each
parameter's gradient and information, and the M-step is one step of Fisher scoring in each
parameter. Where those are `coupled`, or truncation couples them, it is one Newton step in them all.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from frmpy.compiled.forms import ClosedForm, NormalClasses
from frmpy.compiled.layouts import NARROW, padded
from frmpy.components.base import Component, Diagnostics, Response, name_value
from frmpy.components.part import Accumulator, Quantities, UnitDerivatives
from frmpy.components.populations import Populations, has_spike
from frmpy.components.predictors import (
    LONGEST_STEP,
    Predictor,
    Predictors,
    apply,
    weighted_gram,
    weighted_products,
    weighted_sums,
)
from frmpy.covariance import Structure
from frmpy.data import Chunks, Moments, Rows
from frmpy.data.roles import column_for, offset_for
from frmpy.exceptions import InputError
from frmpy.families import Family
from frmpy.families.base import is_among
from frmpy.families.censored import Censored, draw_censoring_times
from frmpy.families.circular import wrapped
from frmpy.families.expansions import Etas, Triangle
from frmpy.families.marginal import Marginal
from frmpy.linalg import Array, diagonal, eigh, packing, transposed
from frmpy.parameters import ParameterMap, Role, slices
from frmpy.report import list_names

# A truncated class takes Newton's step once that is shorter than this.
_NEAR = 0.3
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
    uncensored: Array | None  # (n,) ones and zeros, if some values have a probability of their own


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
    entropy: Array  # (S, K) minus the sum of their log-densities, if the classes are truncated
    gradient: Array  # (S, K, M)
    information: Array  # (S, K, M, M) positive, with nothing between different parameters
    hessian: Array  # (S, K, M, M) if the M-step needs it; otherwise empty


class Regression(Component[_Data, Array, _Stats]):
    """Generalised linear classes. The state holds each parameter's r coefficients in turn.

    Parameters
    ----------
    predictors : mapping of str to sequence of Predictor or None
        For ``mu``, ``sigma`` and so on, the predictor of each class that has the parameter.
    families : sequence of Family
        One for each class; classes with equal families are computed together.
    """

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
        self.families, self._name, self._sd = families, name, float(moments.sd[column])
        self._groups: list[tuple[Family, list[int] | slice]] = []
        for family in dict.fromkeys(families):
            classes = [k for k, other in enumerate(families) if other == family]
            self._groups.append((family, classes if len(classes) < len(families) else slice(None)))
        self._atoms = [family for family in families if family.discrete and not family.links]
        others = [family for family in families if family not in self._atoms]
        if len({(family.discrete, family.circular) for family in others}) > 1:
            raise InputError(
                "Discrete, continuous and circular families cannot be mixed: their densities "
                "differ in kind."
            )
        first = others[0]  # If any class has events, all do.
        self.event = first.event if isinstance(first, Censored) else ""
        self._masses = sorted({value for family in others for value in family.masses})
        masses = sorted({value for family in families for value in family.masses})
        self.responses = [
            Response(name, column, first.discrete, (), True, families, masses, self.event)
        ]
        self.to_identify = _to_identify(families)

        with np.errstate(all="ignore"):  # a response outside the support is refused later
            starts = [f.start(moments.mean[column], self._sd, moments.trials) for f in families]
        self._tables: dict[str, Predictors] = {}
        for dpar, row in predictors.items():
            origin, unit = np.zeros((len(row), 1)), np.ones((len(row), 1))
            for k, (family, (typical, spread)) in enumerate(zip(families, starts, strict=True)):
                origin[k] = dict(zip(family.links, typical, strict=True)).get(dpar, 0.0)
                if dpar == "mu":
                    origin[k], unit[k] = origin[k] - moments.offset, spread
            role: Role = "location" if dpar == "mu" else "dispersion"
            self._tables[dpar] = Predictors([[p] for p in row], moments, role, origin, unit)

        tables = list(self._tables.values())
        self.blocks = [table.block for table in tables]
        self.designs = {p.design for table in tables for _, _, p in table.cells}
        self.initial = np.hstack([table.block.origin for table in tables])
        self.labels = [(f, *(t.labels[k] for t in tables)) for k, f in enumerate(families)]
        self.footprint = sum(t.basis.size**2 // 2 + 6 * len(families) for t in tables)
        self.rows_needed = np.sum([table.own_columns for table in tables], axis=0)
        self._slots = dict(zip(predictors, slices([t.basis.size for t in tables]), strict=True))
        # The predictors' coefficients (K, M) are the state times the units, plus the origins.
        self._units = np.hstack([t.unit.repeat(t.basis.size, 1) for t in tables])
        self._origins = np.hstack([t.origin * np.eye(1, t.basis.size) for t in tables])

        is_truncated = np.isfinite([family.truncation for family in families]).any()
        self._coupled = any(family.coupled for family in families)
        self._needs_hessian = self._coupled or (is_truncated and len(tables) > 1)
        self.steps_to_fit = 8 if self._coupled else 4
        self.step_halvings = 12 if any(family.can_fail for family in families) else 0
        # The predictors of angles that have an intercept, and the classes that can turn alone.
        means = tables[0].cells if first.circular else []
        self._angles = {k: p for k, _, p in means if "Intercept" in p.columns}
        self._turning = [k for k, p in self._angles.items() if "Intercept" not in p.shared]

        self._can_collapse = np.array([not f.discrete and f.spread in f.links for f in families])
        self._needs_entropy = is_truncated and self._can_collapse.any()
        self._populations = Populations(self._tables["sigma"]) if "sigma" in predictors else None
        if not self._can_collapse.any():  # probabilities are bounded, so no value traps a class
            self.remedy = ""
        # Only in these families is sigma in the response's units.
        self._in_units = np.array([f.name in ("gaussian", "student") for f in families])
        self._rounding = moments.rounding_variance[column] * self._in_units

    def objection(self, rows: Rows, labels: pd.Index | None = None) -> str:
        y, families = rows.responses[:, self.columns[0]], [family for family, _ in self._groups]
        events = self._events(rows)
        if (odd := (events != 0) & (events != 1) & ~np.isnan(y)).any():
            found = "is missing" if np.isnan(first := events[odd][0]) else f"holds {first:g}"
            return (
                f"event must be 1 where {self._name!r} was observed and 0 where it was censored, "
                f"but {found} in a row that has a time{name_rows(odd, labels)}."
            )
        possible = np.any([self._possible(family, rows) for family in families], axis=0)
        if not (odd := ~possible & ~np.isnan(y)).any():
            return ""
        domains = "; ".join(f"{family.name} takes {family.domain}" for family in families)
        return (
            f"{self._name!r} holds {y[odd][0]:.10g}, outside its family's support"
            f"{name_rows(odd, labels)}: {domains}."
        )

    def _trials(self, rows: Rows) -> Array:
        trials = column_for(rows.extras, "trials", self._name)
        return np.ones(len(rows.responses)) if trials is None else trials

    def _events(self, rows: Rows) -> Array:
        return rows.extras.get(self.event, np.ones(len(rows.responses)))

    def _possible(self, family: Family, rows: Rows) -> Array:
        """Return whether the family can produce each row's response."""
        y, trials = rows.responses[:, self.columns[0]], self._trials(rows)
        possible = family.supports(y, trials)
        # A density has no mass at a point, so it never holds a value that an atom can.
        for atom in () if family.discrete else self._atoms:
            possible = possible & (~atom.supports(y, trials) | is_among(y, family.masses))
        return possible

    def _uncensored(self, rows: Rows) -> Array:
        """Say which responses (n,) are neither censored nor at any other mass."""
        y = rows.responses[:, self.columns[0]]
        return ~np.isnan(y) & ~is_among(y, self._masses) & (self._events(rows) == 1)

    def count_uncensored(self, rows: Rows) -> int:
        """Count the responses that are known exactly, and are at no mass."""
        return int(self._uncensored(rows).sum())

    def prepare(self, rows: Rows, precompute: bool) -> _Data:
        y, responses = np.ascontiguousarray(rows.responses[:, self.columns[0]]), []
        events = [self._events(rows)] if self.event else []
        for family, _ in self._groups:
            possible = self._possible(family, rows)
            harmless = np.where(possible, y, 0.0 if family.discrete else 0.5)
            mask = None if possible.all() else (possible, np.where(np.isnan(y), 0, -np.inf))
            responses.append((family.prepare(harmless, self._trials(rows), *events), mask))
        x = {dpar: table.basis.project(rows) for dpar, table in self._tables.items()}
        uncensored = 1.0 * self._uncensored(rows) if self._masses or events else None
        return _Data(rows, x, responses, uncensored)

    def _coefficients(self, state: Array) -> dict[str, Array]:
        """Return those of each parameter's predictor (..., K, r)."""
        coefficients = state * self._units + self._origins
        return {dpar: coefficients[..., slot] for dpar, slot in self._slots.items()}

    def _etas(self, state: Array, x: Mapping[str, Array], rows: Rows) -> dict[str, Array]:
        """Return each parameter's predictor (..., K, n or 1)."""
        offset, coefficients = offset_for(rows.extras, self._name), self._coefficients(state)
        etas = {d: c if c.shape[-1] == 1 else apply(c, x[d]) for d, c in coefficients.items()}
        return etas if offset is None else etas | {"mu": etas["mu"] + offset}

    def _by_family(self, kernel: Array, data: _Data) -> list[_FamilyTerms]:
        """Return each family with its classes, response, mask and predictors."""
        etas = self._etas(kernel, data.x, data.rows)
        return [
            _FamilyTerms(family, classes, y, mask, [etas[d][:, classes] for d in family.links])
            for (family, classes), (y, mask) in zip(self._groups, data.responses, strict=True)
        ]

    def expect(self, kernel: Array, data: _Data) -> tuple[Array, Accumulator[_Stats]]:
        groups, (S, K, M) = self._by_family(kernel, data), kernel.shape
        log_density = np.empty((S, K, data.x["mu"].shape[1]))
        derivatives = []
        for family, classes, y, mask, eta in groups:
            logs, scoring, curvature = family.expand(y, eta)
            derivatives.append((family, classes, mask, scoring, curvature))
            log_density[:, classes] = logs if mask is None else np.where(mask[0], logs, mask[1])
        surprise = self._surprise(log_density, data.rows) if self._needs_entropy else 0.0

        def accumulate(resp: Array) -> _Stats:
            rows, gradient = np.empty((S, K)), np.zeros((S, K, M))
            information = np.zeros((S, K, M, M))
            hessian = np.zeros((S, K, M, M) if self._needs_hessian else 0)
            for family, classes, mask, scoring, curvature in derivatives:
                weights = resp[:, classes] if mask is None else resp[:, classes] * mask[0]
                rows[:, classes] = weights.sum(-1)
                for dpar, first, second in zip(family.links, *scoring(), strict=True):
                    slot, x = self._slots[dpar], data.x[dpar]
                    gradient[:, classes, slot] = weighted_sums(weights * first, x)
                    information[:, classes, slot, slot] = weighted_gram(weights * second, x)
                if self._needs_hessian:
                    hessian[:, classes] = self._hessian(family, curvature(), data, weights)
            uncensored = rows if data.uncensored is None else resp @ data.uncensored
            entropy = (resp * surprise).sum(-1) if self._needs_entropy else np.zeros(0)
            sums = gradient * self._units, information * self._units[..., None] ** 2, hessian
            return _Stats(rows, resp.sum(-1) - rows, uncensored, entropy, *sums)

        return log_density, accumulate

    def _surprise(self, log_density: Array, rows: Rows) -> Array:
        """Return minus the uncensored log-densities (S, K, n): of log(y) if sigma is relative."""
        y, exact = rows.responses[:, self.columns[0]], self._uncensored(rows)
        if not self._in_units.any():
            log_density = log_density + np.log(np.where(y > 0, y, 1.0))
        return np.where(exact & np.isfinite(log_density), -log_density, 0.0)

    def _hessian(self, family: Family, rows: Triangle, data: _Data, weights: Array) -> Array:
        """Sum the Hessian (..., M, M) by the predictors' coefficients, with weights (..., n)."""
        total = np.zeros((*weights.shape[:-1], *2 * self.initial.shape[1:]))
        columns = [(self._slots[dpar], data.x[dpar]) for dpar in family.links]
        for (slot, x), row in zip(columns, rows, strict=True):
            for (other, z), second in zip(columns, row, strict=False):
                block = weighted_products(weights * second, x, z)
                total[..., slot, other], total[..., other, slot] = block, transposed(block)
        return total

    def _unasked(self, stats: _Stats) -> Array:
        """Mark the classes (S, K) that lack the response, as non-smokers lack a daily count.

        They have too few rows to estimate its parameters, which EM therefore leaves as they are.
        That is no sign of a collapse, since the other responses hold such a class up.
        """
        return stats.rows < np.minimum(self.rows_needed + 1, _UNASKED * stats.missing)

    def update(self, kernel: Array, stats: _Stats, step: Array) -> Array:
        gradient = stats.gradient * ~self._unasked(stats)[..., None]
        move = np.empty(gradient.shape)
        for dpar, slot in self._slots.items():
            longest = LONGEST_STEP if dpar == "mu" else 1.0
            sums = stats.information[..., slot, slot], gradient[..., slot]
            move[..., slot] = self._tables[dpar].block.newton_step(*sums, longest)
        if self._needs_hessian:
            joint = self._joint_step(gradient, stats.hessian)
            # From afar, Newton's steps would take a truncated class off towards a flat density.
            is_near = np.abs(joint).max((1, 2), keepdims=True) < _NEAR
            move = np.where(is_near | self._coupled, joint, move)
        if self._turning and (turns := self._half_turns(stats)).any():
            # The classes may share other parameters, so the rest of such a start waits.
            return kernel + np.where(turns.any((1, 2), keepdims=True), turns, step * move)
        return kernel + step * move

    def _half_turns(self, stats: _Stats) -> Array:
        """Return the moves (S, K, M) that turn round each class that points away from its angles.

        That raises the likelihood, whereas a step from there would wind the slopes into a spiral.
        """
        unit, free, turns = self._units[:, 0], self._turning, np.zeros(stats.gradient.shape)
        # The sum of kappa cos(y - mu) is its excess over its expectation, and that expectation.
        excess = stats.gradient[..., self._slots["mu"].stop]
        is_away = (excess + stats.information[..., 0, 0] / unit**2 < 0) & ~self._unasked(stats)
        turns[:, free, 0] = (is_away * np.pi / unit)[:, free]
        return turns

    @cached_property
    def _lift(self) -> Array:
        """The derivative (K M, p) of the state by the p free parameters."""
        lift = ParameterMap(self.blocks, len(self.families)).lift
        return lift @ np.eye(lift.shape[1])

    def _joint_step(self, gradient: Array, hessian: Array) -> Array:
        """Return Newton's step (S, K, M), shortened and turned uphill along each principal axis."""
        lift = self._lift.reshape(*self._units.shape, -1) * self._units[..., None]
        curvatures, axes = eigh((transposed(lift) @ hessian @ lift).sum(1, keepdims=True))
        curvatures = np.abs(curvatures) + 1e-12 * np.abs(curvatures).max(-1, keepdims=True)
        axes = self._lift @ axes[:, 0]
        slopes = gradient.reshape(len(gradient), 1, -1) @ axes
        along = slopes / (curvatures + np.abs(slopes) / LONGEST_STEP + 1e-300)
        return (along @ transposed(axes)).reshape(gradient.shape)

    def closed_form(self, data: _Data) -> ClosedForm | None:
        """Return plain normal regressions, with equal or free SDs, as one response's classes."""
        y, K = data.rows.responses[:, self.columns[0]], len(self.families)
        if not self.responses[0].is_normal or np.isnan(y).any():
            return None
        mu, sigma = self._tables["mu"], self._tables["sigma"]
        if not mu.block.unconstrained or sigma.basis.size > 1:
            return None
        if not (volume := {1: "E", K: "V"}.get(len(sigma.block.parameters))):
            return None
        if (offset := offset_for(data.rows.extras, self._name)) is not None:
            y = y - offset
        z = np.vstack([data.x["mu"], (y - mu.origin[0]) / self._sd])
        sharing, rounding = Structure(volume, "I", "I").sharing(np.ones(1)), self._rounding[:1]
        log_volume, r = float(np.log(2 * np.pi * self._sd**2)), mu.basis.size
        normals = NormalClasses.of(K, r, sharing, log_volume, np.zeros(1), rounding / self._sd**2)
        features, needed = packing(r + 1, r + 1).products(padded(z)), np.full(K, self.rows_needed)
        return ClosedForm(features, needed, 1, normals._replace(has_log_sd=True))

    def gradient(self, local: Array, kernel: Array, stats: _Stats) -> Array:
        return stats.gradient[0]

    def information_diagonal(self, local: Array, kernel: Array, stats: _Stats) -> Array:
        return diagonal(stats.information[0])

    def differentiate(self, kernel: Array, data: _Data) -> UnitDerivatives:
        terms = {term.family: term for term in self._by_family(kernel, data)}

        def of_class(k: int) -> tuple[Family, object, Etas, Array | float]:
            """Return class k's family, response and predictors, and the rows that it can have."""
            family, classes, y, mask, eta = terms[self.families[k]]
            place = k if isinstance(classes, slice) else classes.index(k)
            return family, y, [e[0, place] for e in eta], 1.0 if mask is None else mask[0]

        @cache
        def scores(k: int) -> Array:
            family, y, eta, possible = of_class(k)
            by_row = np.zeros((self.initial.shape[1], len(data.rows)))
            for dpar, first in zip(family.links, family.gradient(y, eta), strict=True):
                first = first * (possible * self._tables[dpar].unit[k])
                np.multiply(data.x[dpar], first, out=by_row[self._slots[dpar]])
            return by_row

        def hessian(k: int, resp: Array) -> Array:
            family, y, eta, possible = of_class(k)
            total = self._hessian(family, family.hessian(y, eta), data, resp * possible)
            return total * np.outer(self._units[k], self._units[k])

        return UnitDerivatives(lambda k, units: scores(k).take(units, 1), hessian)

    def to_local(self, state: Array) -> Array:
        # An angle's intercept is reported from -pi to pi.
        return self._turned(state, self._coefficients(state)["mu"])

    def aligned(self, local: Array, wanted: Array) -> Array:
        return self._turned(local, ((local - wanted) * self._units)[:, self._slots["mu"]])

    def _turned(self, local: Array, coefficients: Array) -> Array:
        """Take from an angle's mu the whole turns in the intercepts of some coefficients (K, r)."""
        local, table = local.copy(), self._tables["mu"]
        for k, mu in self._angles.items():
            intercept = table.public(mu, coefficients[k])[mu.columns.index("Intercept")]
            local[k, 0] += (wrapped(intercept) - intercept) / self._units[k, 0]
        return local

    def contains(self, other: Component) -> bool:
        return isinstance(other, Regression) and list(other.families) == list(self.families)

    def covariates(self, data: _Data) -> Array:
        return max(data.x.values(), key=len)

    def embed(self, kernel: Array, data: _Data) -> Array:
        family, _, y, mask, eta = next(t for t in self._by_family(kernel, data) if t.family.links)
        scores = [first[0, 0] for first in family.gradient(y, eta)[: 2 if family.circular else 1]]
        # Classes that differ in a slope differ in the residual times that slope's column. An angle
        # has two residuals: the sine and the cosine.
        residuals = np.array(scores) * (1.0 if mask is None else mask[0])
        return np.vstack(list(residuals[:, None] * data.x["mu"] / (residuals.std() or 1.0)))

    def to_interior(self, state: Array) -> Array:
        state = state.copy()
        for family, classes in self._groups:
            for dpar in set(family.has_limit) & set(family.links):
                intercepts = np.s_[:, classes, self._slots[dpar].start]
                state[intercepts] = state[intercepts].clip(-_INTERIOR_RANGE, _INTERIOR_RANGE)
        return state

    def _variances(self, kernel: Array, stats: _Stats) -> Array:
        """Return each class's typical and least variances (2, S, K), as ratios to its first."""
        if self._needs_entropy:
            # A class can shrink onto a limit by moving beyond it, whatever its spread. So take
            # the variance of the normal distribution with the same entropy.
            entropy = stats.entropy / np.maximum(stats.uncensored, _NO_ROWS)
            unit = self._sd**2 if self._in_units.any() else 1.0
            return np.array([np.exp(2 * entropy - 1) / (2 * np.pi * unit)] * 2)
        log_sds = np.zeros((2, *kernel.shape[:2]))
        for family, classes in self._groups:
            if family.spread in family.links:
                slot = self._slots[family.spread]
                # The constant's coefficient is the predictor's mean; the others bound its swing.
                spread, origin = kernel[:, classes, slot], self._origins[classes, slot.start]
                centre, swing = origin + spread[..., 0], np.linalg.norm(spread[..., 1:], axis=-1)
                least = np.minimum(family.log_sd(centre - swing), family.log_sd(centre + swing))
                log_sds[:, :, classes] = [family.log_sd(centre), least] - family.log_sd(origin)
        return np.exp(2 * log_sds)

    def diagnostics(self, kernel: Array, stats: _Stats, counts: Array) -> Diagnostics:
        unasked = self._unasked(stats)
        rows = stats.rows + stats.missing * unasked
        if not self._can_collapse.any():
            return Diagnostics(rows)
        variance, lowest = self._variances(kernel, stats)
        narrowness = relative_variances(lowest, variance, stats.uncensored * self._can_collapse)
        # A censored row adds a probability, so only the others can lift the likelihood unboundedly.
        at_risk = self._can_collapse & ~(unasked & (stats.rows < _NO_ROWS))
        if self._masses or self.event:
            at_risk &= stats.uncensored > _NO_ROWS
        narrowness = np.where(at_risk, narrowness, 1.0)
        too_fine = at_risk & (variance * self._sd**2 < self._rounding)
        if self._populations:
            # The information about log(sigma) is a multiple of its columns' cross-products.
            slot = self._slots["sigma"]
            information = stats.information[..., slot, slot]
            multiple = stats.uncensored * at_risk / np.maximum(information[..., 0, 0], _NO_ROWS)
            products = information * multiple[..., None, None]
            sizes, variances = self._populations.variances(products, kernel[..., None, slot])
            rounding = self._rounding[:, None, None] / self._sd**2
            too_fine |= has_spike(sizes, variances, variances, rounding)
        rows = np.where(narrowness < NARROW, stats.uncensored, rows)
        return Diagnostics(rows, narrowness, too_fine)

    def describe_collapse(self, state: Array, k: int) -> str:
        coefficients = self._coefficients(state)
        typical = [coefficients[dpar][k, :1] for dpar in self.families[k].links]
        if np.abs(state[k, self._slots["mu"]][1:]).max(initial=0) < 1e-3:
            value = self.families[k].mean(typical, np.ones(1)).item()
            return f"rows with {name_value(self._name, value, self._sd)}"
        return f"rows where {self._name} fits a regression exactly"

    def _by_class(self, state: Array, rows: Rows) -> list[tuple[Family, Etas]]:
        """Return each class's family, with its predictors (n,) and any offset."""
        x = {dpar: table.basis.project(rows) for dpar, table in self._tables.items()}
        etas, n = self._etas(state, x, rows), len(rows.responses)
        return [
            (family, [np.broadcast_to(etas[dpar][k], n) for dpar in family.links])
            for k, family in enumerate(self.families)
        ]

    def quantities(self) -> list[Quantities]:
        def natural(dpar: str, k: int, state: Array) -> Array:
            return self.families[k].natural(dpar, self._coefficients(state)[dpar][k, :1])

        return [
            Quantities(
                "further",
                [name],
                _BOUNDS.get(self.families[k].links[dpar], (-np.inf, np.inf)),
                partial(natural, dpar, k),
                has_limit=dpar in self.families[k].has_limit,
            )
            for dpar, table in self._tables.items()
            for name, k in table.constants().items()
        ]

    def response_covariances(self, state: Array) -> Array | None:
        sigma = self._tables.get("sigma")
        if not sigma or sigma.basis.size > 1 or any(f.name != "gaussian" for f in self.families):
            return None
        return np.exp(2 * self._coefficients(state)["sigma"])[..., None]

    def dpars(self, state: Array, rows: Rows) -> dict[str, Array]:
        etas = [dict(zip(f.links, eta, strict=True)) for f, eta in self._by_class(state, rows)]
        return {
            predictor.name: self.families[k].natural(dpar, etas[k][dpar])
            for dpar, table in self._tables.items()
            for k, _, predictor in table.cells
        }

    def means(self, state: Array, rows: Rows) -> Array:
        trials = self._trials(rows)
        means = [family.mean(eta, trials) for family, eta in self._by_class(state, rows)]
        return np.array(np.broadcast_arrays(*means))[..., None]

    def average_means(self, state: Array, chunks: Chunks[Rows]) -> Array:
        if not self.responses[0].circular:
            return super().average_means(state, chunks)

        def resultants(rows: Rows) -> Array:
            by_row = [family.resultant(eta) for family, eta in self._by_class(state, rows)]
            return np.array(by_row) @ rows.per_row(rows.weights)

        return np.angle(chunks.total(resultants))[:, None]

    def marginals(self, state: Array, rows: Rows, column: int) -> list[Marginal]:
        return [Marginal(*pair, self._trials(rows)) for pair in self._by_class(state, rows)]

    def draw(self, state: Array, rows: Rows, classes: Array, rng: np.random.Generator) -> Array:
        marginals = self.marginals(state, rows, self.columns[0])
        draws = np.empty((len(rows), 1))
        for k, family in enumerate(self.families):
            _, eta, trials = marginals[k].take(classes == k)
            means = family.mean(eta, trials)
            if not (np.abs(means) < (_LARGEST_COUNT if family.discrete else np.inf)).all():
                raise InputError(
                    f"Class {k + 1} has an impossible mean of {self._name!r} in some rows, "
                    "whose covariates lie far outside those of the fit."
                )
            draws[classes == k, 0] = family.draw(rng, eta, trials)
        return draws

    def censor(self, rows: Rows, drawn: Rows, rng: np.random.Generator) -> Rows:
        if not self.event:
            return drawn
        (j,), events = self.columns, self._events(rows)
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
    if all("zi" in family.links for family in unbounded):
        return 'let the classes share their excess zeros, with equal=["zi"]'
    return ""


def relative_variances(least: Array, typical: Array, rows: Array) -> Array:
    """Divide variances (S, K) by the pooled `typical` ones; zero where all have collapsed."""
    pooled = (typical * rows).sum(1, keepdims=True) / rows.sum(1, keepdims=True)
    return np.where(least > 1e-20, least / pooled, 0.0)


def name_rows(chosen: Array, labels: pd.Index | None) -> str:
    """Name the rows that a mask (n,) picks, in parentheses, if their labels are known."""
    if labels is None:
        return ""
    names = [repr(label) for label in labels[chosen].tolist()]
    return f" ({'rows' if len(names) > 1 else 'row'} {list_names(names, 5)})"
