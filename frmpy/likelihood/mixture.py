"""The E-step and M-step of a latent structure and its components, for many starts at once.

This is the EM algorithm of Dempster, Laird and Rubin (1977), as McLachlan and Peel (2000), "Finite
Mixture Models", apply it to mixtures. The components' log-densities add, the latent structure
turns them into responsibilities, and each part sums its statistics by those. The M-step sees only
the sums. Groups of rows and a noise class are added here, so that no component knows of them.
"""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from frmpy.compiled.forms import ClosedForm
from frmpy.components.base import Diagnostics
from frmpy.components.part import Accumulator
from frmpy.data import Chunks, Rows, Source
from frmpy.likelihood.distribution import MixtureDistribution
from frmpy.likelihood.groups import Grouping, prepared
from frmpy.likelihood.noise import with_last_class
from frmpy.linalg import Array
from frmpy.restrictions import RestrictedMap, Restrictions

# In numbers held. A chunk's work should stay in the cache, and only small data may be expanded.
_CHUNK_ROOM = 500_000
_MOST_PRECOMPUTED = 4_000_000
# Bayes' rule costs about as much, for one unit in one class, as touching this many numbers.
_WORK_OF_A_POSTERIOR = 60
# A factor level gets at least about one in this many of the rows of a sample.
_HIGH_LEVERAGE = 32


class Chunk(NamedTuple):
    """Units prepared for the components.

    Attributes
    ----------
    weights : (U,) ndarray
    sampling : (U,) ndarray or None
        The part of the weights that is not repetition.
    parts : tuple
        The prepared data of the latent structure, then of each component.
    evidence : (K, U) ndarray or None
        Log-densities that have no parameters, such as minus infinity where a label rules a class
        out.
    series_weights : ndarray or None
        Where the class can change within several series, each row has its own entry in the other
        fields. `sampling` and these weights have one for each series.
    merged : Chunk or None
        The same series, in which equal rows have one entry. That is enough for an E-step.
    groupings : tuple of Grouping
        For each part, if there are groups.
    sizes : (U,) ndarray or None
        The rows in each group.
    noise : (U,) ndarray or float
        The log-densities of any noise class.
    complete : (U,) ndarray or None
        Each unit's rows that have every response, if some have gaps and a class can collapse.
    """

    weights: Array
    sampling: Array | None
    parts: tuple[Any, ...]
    evidence: Array | None = None
    series_weights: Array | None = None
    merged: "Chunk | None" = None
    groupings: tuple[Grouping, ...] = ()
    sizes: Array | None = None
    noise: Array | float = 0.0
    complete: Array | None = None

    @property
    def unit_weights(self) -> Array:
        """The weights of what is independent, and so has a score."""
        return self.weights if self.series_weights is None else self.series_weights

    def grouping(self, i: int) -> Grouping:
        """Say how the rows that part i sees make up the units."""
        return self.groupings[i] if self.groupings else Grouping()


class Expectation(NamedTuple):
    """The result of an E-step for S starts.

    Attributes
    ----------
    objective : (S,) ndarray
        The log-likelihood, plus the log-prior if there is one.
    kernels, stats : sequence
        Those of the latent structure, then of each component.
    rows : (S, K) ndarray, optional
        Each class's expected rows, if they are not its `counts` of units.
    complete : (S, K) ndarray or float
        Those of them that have every response.
    """

    objective: Array
    kernels: Sequence[Any]
    stats: Sequence[Any]
    rows: Array | None = None
    complete: Array | float = np.inf

    @property
    def counts(self) -> Array:
        """Each class's summed responsibilities (S, K)."""
        return self.stats[0].sums[..., 0]


class MixtureLikelihood(MixtureDistribution):
    """A mixture's likelihood of chunks of units, with its EM steps and posteriors.

    Attributes
    ----------
    pseudo_weight : float
        The prior: besides its place in the mixture, every unit counts as a known member of
        every class with this share of its weight.
    restrictions : Restrictions
    """

    pseudo_weight, restrictions = 0.0, Restrictions()

    def with_prior(self, pseudo_weight: float) -> "MixtureLikelihood":
        """Return the same likelihood with another `pseudo_weight`."""
        other = copy(self)
        other.pseudo_weight = pseudo_weight
        return other

    def restricted(self, restrictions: Restrictions) -> "MixtureLikelihood":
        """Return the likelihood with some parameters held or tied, which its M-step ignores."""
        if not restrictions.names:
            return self
        other, whole = copy(self), self.parameters
        other.restrictions = restrictions
        other.parameters = RestrictedMap(whole, restrictions, self.angles)
        other.df -= len(whole) - len(other.parameters)
        # Two classes can trade places if an arbitrary point still obeys the restrictions then.
        bound, point = other.parameters, np.random.default_rng(0).random(len(other.parameters))

        def can_trade(j: int, k: int) -> bool:
            local = other.reordered(point, [{j: k, k: j}.get(i, i) for i in range(self.K)])
            return np.abs(bound.expand(bound.locate(local)) - local).max() < 1e-10

        other.labels = [
            (*x, next((j for j in range(k) if self.labels[j] == x and can_trade(j, k)), k))
            for k, x in enumerate(self.labels)
        ]
        return other

    # Data

    def prepare(self, rows: Rows, precompute: bool = False) -> Chunk:
        """Return these rows as one chunk."""
        chunk = self._chunk(rows, self.latent.prepare(rows, precompute), precompute)
        if precompute and (merged := self.latent.merged(chunk.parts[0], rows)):
            return chunk._replace(merged=self._chunk(merged[1], merged[0], precompute))
        return chunk

    def _chunk(self, rows: Rows, of_latent: object, precompute: bool) -> Chunk:
        units, evidence = rows.units, None
        pairs = [prepared(part, rows, precompute) for part in self.components]
        sampling = units.extras.get("sampling_weights")
        if (known := rows.known_classes) is not None:
            evidence = np.where(np.isnan(known) | (known == np.c_[: self.K]), 0.0, -np.inf)
        complete, can_collapse = None, any(part.remedy for part in self.components)
        if can_collapse and (gaps := np.isnan(rows.responses)).any():
            complete = rows.unit_sums(np.where(gaps.any(1), 0.0, 1.0))
        return Chunk(
            rows.weights,
            None if sampling is None else units.per_unit(sampling),
            (of_latent, *(data for data, _ in pairs)),
            evidence,
            series_weights=None if units is rows else units.weights,
            groupings=(Grouping(), *(grouping for _, grouping in pairs)),
            sizes=None if rows.bounds is None else np.diff(rows.bounds).astype(float),
            noise=self.noise.log_density(rows) if self.noise else 0.0,
            complete=complete,
        )

    @cached_property
    def footprint(self) -> int:
        """The numbers held for each row while a chunk is worked on."""
        return sum(part.footprint for part in self.parts) + 3 * self.K

    @property
    def work(self) -> int:
        """Roughly the cost of one row in an E-step, in numbers touched."""
        return self.K * (self.footprint + _WORK_OF_A_POSTERIOR)

    @property
    def chunk_rows(self) -> int:
        """The number of rows to work on at a time."""
        rows = min(max(_CHUNK_ROOM // self.footprint, 2048), 16384)
        residuals = self.K * len(self.responses)
        return min(rows, max(_CHUNK_ROOM // max(residuals, 1), 256))

    @property
    def rows_needed(self) -> float:
        """The fewest rows, over all classes, that can carry the most demanding component."""
        return max(float(np.sum(p.rows_needed * np.ones(len(p.initial)))) for p in self.parts)

    def can_precompute(self, n_rows: int) -> bool:
        """Say whether this many rows are few enough to be held in an expanded form."""
        return n_rows * self.footprint <= _MOST_PRECOMPUTED

    def prepare_all(self, source: Source) -> Chunks[Chunk]:
        """Return all the rows of a source as chunks."""
        precompute = self.can_precompute(source.n_rows)
        return source.chunks(self.chunk_rows).transform(lambda rows: self.prepare(rows, precompute))

    # EM

    def kernels(self, state: Array) -> list[Any]:
        """Return each part's kernel for a state (S, K, M)."""
        return [p.kernel(x) for p, x in zip(self.parts, self.split_state(state), strict=True)]

    def log_densities(
        self, kernels: Sequence[object], chunk: Chunk
    ) -> tuple[Array, Accumulator[list[Any]], Array | float]:
        """Return the responses' log-densities (S, K, U), with any evidence.

        With them come the accumulator of the components' statistics, and their log-prior (S,).
        """
        K, accumulators = self.regular_classes, []
        log_prior: Array | float = 0.0
        total = np.empty(0)
        for i, part in enumerate(self.components, 1):
            logs, accumulate = chunk.grouping(i).expect(part, kernels[i], chunk.parts[i])
            accumulators.append(accumulate)
            if self.pseudo_weight:
                possible = np.where(np.isneginf(logs), 0.0, logs)
                log_prior += self.pseudo_weight * possible.sum(1) @ chunk.weights
            total = logs if i == 1 else np.add(total, logs, out=total)
        if not self.components:
            total = np.zeros((len(np.asarray(kernels[0])), K, chunk.weights.shape[-1]))
        if self.noise:
            total = with_last_class(total, chunk.noise, 1)
            log_prior += self.pseudo_weight * np.sum(chunk.noise * chunk.weights)
        if chunk.evidence is not None:
            total += chunk.evidence
        return total, lambda resp: [each(resp[:, :K]) for each in accumulators], log_prior

    def statistics(self, kernels: Sequence[Any], chunk: Chunk, resp: Array) -> tuple[Any, ...]:
        """Return each part's statistics for given responsibilities (S, K, U)."""
        return tuple(self._statistics(i, kernel, chunk, resp) for i, kernel in enumerate(kernels))

    def _statistics(self, i: int, kernel: Any, chunk: Chunk, resp: Array) -> object:
        if i == 0:
            return self.latent.statistics(kernel, chunk.parts[0], resp)
        accumulate = chunk.grouping(i).expect(self.parts[i], kernel, chunk.parts[i])[1]
        return accumulate(resp[:, : self.regular_classes])

    def expect(self, state: Array, data: Chunks[Chunk]) -> Expectation:
        """Take an E-step from a state (S, K, M)."""
        kernels = self.kernels(state)

        def sums(chunk: Chunk) -> tuple[Array, tuple[Any, ...], Array, Array]:
            chunk = chunk.merged or chunk
            logs, accumulate, log_prior = self.log_densities(kernels, chunk)
            given = chunk.parts[0], logs, chunk.weights, self.pseudo_weight
            objective, resp, stats = self.latent.infer(kernels[0], *given)
            rows = stats.sums[..., 0] if chunk.sizes is None else resp @ chunk.sizes
            complete = rows if chunk.complete is None else resp @ chunk.complete
            return objective + log_prior, (stats, *accumulate(resp)), rows, complete

        objective, stats, rows, complete = data.total(sums)
        return Expectation(objective, kernels, stats, rows, complete)

    def expect_at(self, working: Array, data: Chunks[Chunk]) -> Expectation:
        """Take an E-step from working parameters (P,)."""
        return self.expect(self.to_state(working)[None], data)

    def update(self, expectation: Expectation, step: Array | float = 1.0) -> Array:
        """Take an M-step, with Newton steps shortened by `step` (S, 1, 1); return (S, K, M)."""
        triples = zip(self.parts, expectation.kernels, expectation.stats, strict=True)
        step = np.asarray(step)
        return self.join([part.update(kernel, stats, step) for part, kernel, stats in triples])

    def closed_form(self, chunk: Chunk) -> ClosedForm | None:
        """Return a chunk in the form in which whole runs are compiled, if it has one."""
        is_plain = self.latent.is_shares and not self.noise and chunk.sizes is None
        if len(self.components) != 1 or not is_plain:
            return None
        return self.components[0].closed_form(chunk.parts[1])

    def diagnostics(self, expectation: Expectation) -> list[Diagnostics]:
        """Return each component's measures of the regular classes."""
        _, kernels, stats, rows, _ = expectation
        rows = (expectation.counts if rows is None else rows)[:, : self.regular_classes]
        triples = zip(self.components, kernels[1:], stats[1:], strict=True)
        return [part.diagnostics(kernel, sums, rows) for part, kernel, sums in triples]

    def fit_to(self, resp: Array, state: Array, chunk: Chunk) -> Array:
        """Move a state (S, K, M) towards the best one for fixed responsibilities (S, K, U)."""
        fitted = []
        for i, (part, piece) in enumerate(zip(self.parts, self.split_state(state), strict=True)):
            for _ in range(part.steps_to_fit):
                kernel, step = part.kernel(piece), np.ones((len(resp), 1, 1))
                stats = self._statistics(i, kernel, chunk, resp)
                piece = part.update(kernel, stats, step)
                for _ in range(part.step_halvings):
                    logs = part.expect(part.kernel(piece), chunk.parts[i])[0]
                    if not (invalid := np.isnan(logs).any((1, 2))).any():
                        break
                    step[invalid] /= 2
                    piece = part.update(kernel, stats, step)
            fitted.append(piece)
        return self.join(fitted)

    def embed(self, state: Array, chunk: Chunk) -> Array:
        """Return the units' coordinates (d, U), for a state (1, K, M) with classes all alike."""
        kernels = self.kernels(state)
        return np.vstack(
            [
                chunk.grouping(i).means(part.embed(kernels[i], chunk.parts[i]))
                for i, part in enumerate(self.components, 1)
            ]
        )

    def sampling_keys(self, chunk: Chunk) -> Array:
        """Return a key that orders the units by their data, and a boost to their chance (2, U).

        Neither depends on the units of measure. The boost brings enough rows of a rare factor
        level or label into a sample; choosing rows by their covariates does not bias a fit.
        """
        keys = np.ones((2, len(chunk.weights)))
        for i, (part, kernel) in enumerate(zip(self.parts, self._initial_kernels, strict=True)):
            data, grouping = chunk.parts[i], chunk.grouping(i)
            keys[0] += grouping.sums(part.outlyingness(kernel, data))
            if (x := part.covariates(data)) is not None and len(x) > 1:
                x = grouping.means(x)
                leverage = np.einsum("ru,ru->u", x, x)
                keys[0] += leverage
                np.maximum(keys[1], leverage / max(_HIGH_LEVERAGE, 3 * len(x)), out=keys[1])
        if self.labelled and chunk.evidence is not None:
            is_known = np.isinf(chunk.evidence).any(0)
            shares = np.take(self.labelled, chunk.evidence.argmax(0))
            np.maximum(keys[1], is_known / (_HIGH_LEVERAGE * shares), out=keys[1])
        return keys

    @cached_property
    def _initial_kernels(self) -> list[object]:
        return self.kernels(self.initial[None])

    def gradient(self, working: Array, expectation: Expectation) -> Array:
        """Return the gradient (P,) of the objective, from the E-step at `working`."""
        parts = zip(self.parts, self.split_local(working), *expectation[1:3], strict=True)
        return self.parameters.pull(self.join([part.gradient(*at) for part, *at in parts]))

    def information_diagonal(self, working: Array, expectation: Expectation) -> Array:
        """Return roughly the diagonal (P,) of the complete-data information."""
        parts = zip(self.parts, self.split_local(working), *expectation[1:3], strict=True)
        local = self.join([part.information_diagonal(*at) for part, *at in parts])
        return self.parameters.pull_diagonal(local)

    def least_information(self, working: Array) -> Array:
        """Return the information (P,) below which each parameter is on a boundary."""
        pairs = zip(self.parts, self.split_local(working), strict=True)
        return self.parameters.pull_diagonal(self.join([p.least_information(x) for p, x in pairs]))

    # Posteriors

    def posterior(self, kernels: Sequence[Any], chunk: Chunk) -> tuple[Array, Array]:
        """Return the posteriors (S, K, U) and log-densities (S, U) of a chunk's units."""
        logs = self.log_densities(kernels, chunk)[0]
        return self.latent.posterior(kernels[0], chunk.parts[0], logs)

    def at_steps(self, kernels: Sequence[Any], chunk: Chunk, smooth: bool) -> Array:
        """Return one start's filtered or smoothed posteriors (K, m), with any missed visits."""
        logs = self.log_densities(kernels, chunk)[0]
        return self.latent.at_steps(kernels[0], chunk.parts[0], logs, smooth)

    def best_path(self, state: Array, rows: Rows) -> Array:
        """Return the jointly most likely classes (m,), from 0, for a state (K, M)."""
        kernels, chunk = self.kernels(state[None]), self.prepare(rows)
        logs = self.log_densities(kernels, chunk)[0]
        return self.latent.best_path(kernels[0], chunk.parts[0], logs)

    def scorer(self, state: Array) -> Callable[[Rows], tuple[Array, Array]]:
        """Return a function from rows to their posteriors (U, K) and log-densities (U,)."""
        kernels = self.kernels(state[None])

        def score(rows: Rows) -> tuple[Array, Array]:
            posterior, log_density = self.posterior(kernels, self.prepare(rows))
            return posterior[0].T, log_density[0]

        return score

    def class_log_densities(self, kernels: Sequence[object], rows: Rows) -> Array:
        """Return the log-density (K, U) of each unit's responses, whatever its known label."""
        chunk = self._chunk(rows, None, False)._replace(evidence=None)
        return self.log_densities(kernels, chunk)[0][0]

    def log_likelihood(self, state: Array, data: Chunks[Chunk]) -> float:
        """Return the log-likelihood at a state (K, M), without any prior."""
        kernels = self.kernels(state[None])
        return float(data.total(lambda chunk: self.posterior(kernels, chunk)[1][0] @ chunk.weights))
