"""The E-step and M-step of a gate and its components, for many starts at once.

This is the EM algorithm of Dempster, Laird and Rubin (1977), as McLachlan and Peel (2000), "Finite
Mixture Models", apply it to mixtures. The parts' log-densities add, Bayes' rule turns them into
responsibilities, and each part sums its statistics by those. The M-step sees only the sums.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from frmpy.compiled.forms import ClosedForm
from frmpy.components import Component, Gate, LatentStructure
from frmpy.components.base import Accumulator
from frmpy.components.noise import with_last_class
from frmpy.data import Chunks, Rows, Source
from frmpy.likelihood.posterior import normalise
from frmpy.linalg import Array
from frmpy.parameters import ParameterMap, slices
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
        The prepared data of the gate, then of each component.
    evidence : (K, U) ndarray or None
        Log-densities that have no parameters, such as minus infinity where a label rules a class
        out.
    series_weights : ndarray or None
        Where the class can change within several series, each row has its own entry in the other
        fields. `sampling` and these weights have one for each series.
    merged : Chunk or None
        The same series, in which equal rows have one entry. That is enough for an E-step.
    """

    weights: Array
    sampling: Array | None
    parts: tuple[Any, ...]
    evidence: Array | None = None
    series_weights: Array | None = None
    merged: "Chunk | None" = None

    @property
    def unit_weights(self) -> Array:
        """The weights of what is independent, and so has a score."""
        return self.weights if self.series_weights is None else self.series_weights


# A chunk's share of the objective (S,), and each part's statistics.
Sums = tuple[Array, tuple[Any, ...]]
Logs = tuple[Array, list[Accumulator[Any]], Array | float]


class Expectation(NamedTuple):
    """The result of an E-step for S starts.

    Attributes
    ----------
    objective : (S,) ndarray
        The log-likelihood, plus the log-prior if there is one.
    kernels, stats : sequence
        Those of the gate, then of each component.
    """

    objective: Array
    kernels: Sequence[Any]
    stats: Sequence[Any]

    @property
    def counts(self) -> Array:
        """Each class's summed responsibilities (S, K)."""
        return self.stats[0].sums[..., 0]


class MixtureLikelihood:
    """A gate and components, whose states (S, K, M) and local coordinates (K, q) are joined.

    Parameters
    ----------
    labelled : sequence of float
        For each of the first classes, the share of the units whose label puts them in it.

    Attributes
    ----------
    parts : tuple of Component
        The gate, then the components.
    K, regular_classes : int
        The number of classes, with and without any noise class.
    parameters : ParameterMap
    df : int
        The parameters, and any other quantities estimated from the data.
    work : int
        Roughly the cost of one row in an E-step, in numbers touched.
    pseudo_weight : float
        The prior: besides its place in the mixture, every unit counts as a known member of
        every class with this share of its weight.
    """

    def __init__(
        self,
        gate: LatentStructure[Any, Any],
        components: Sequence[Component],
        labelled: Sequence[float] = (),
    ) -> None:
        self.gate, self.components, self.labelled = gate, tuple(components), labelled
        self.parts: tuple[Component, ...] = (gate, *components)
        self.K, self.regular_classes = len(gate.initial), gate.reference + 1
        self.parameters = ParameterMap([b for part in self.parts for b in part.blocks], self.K)
        self.df = len(self.parameters) + sum(part.extra_df for part in components)
        self.initial = self.join([part.initial for part in self.parts])
        known = [min(k, len(labelled)) for k in range(self.K)]
        self.labels = list(zip(known, *(part.labels for part in self.parts), strict=True))
        self.outcomes = [name for part in self.parts for name in part.outcomes]
        self.footprint = sum(part.footprint for part in self.parts) + 3 * self.K
        self.work = self.K * (self.footprint + _WORK_OF_A_POSTERIOR)
        self.pseudo_weight, self.restrictions = 0.0, Restrictions()
        self._state_slots = slices([part.initial.shape[1] for part in self.parts])
        self._local_slots = slices([sum(b.width for b in part.blocks) for part in self.parts])

    def with_prior(self, pseudo_weight: float) -> "MixtureLikelihood":
        """Return the same likelihood with another `pseudo_weight`."""
        other = copy(self)
        other.pseudo_weight = pseudo_weight
        return other

    def restricted(self, restrictions: Restrictions) -> "MixtureLikelihood":
        """Return the likelihood with some parameters held or tied, which its M-step ignores."""
        if not (names := set(restrictions.names)):
            return self
        other, whole = copy(self), self.parameters
        other.restrictions, other.parameters = restrictions, RestrictedMap(whole, restrictions)
        other.df -= len(whole) - len(other.parameters)
        # A class that a restriction names cannot trade places, nor can a named logit's reference.
        named = [p for p in whole.entries if p.name in names]
        pinned = {k for p in named for k in (p.k, p.other)}
        pinned |= {self.regular_classes for p in named if p.kind == "theta"}
        other.labels = [(*label, k * (k in pinned)) for k, label in enumerate(self.labels, 1)]
        return other

    # Data

    def prepare(self, rows: Rows, precompute: bool = False) -> Chunk:
        """Return these rows as one chunk."""
        units = rows.units
        sampling = units.extras.get("sampling_weights")
        parts = tuple(part.prepare(rows, precompute) for part in self.parts)
        sampling, evidence = None if sampling is None else units.per_unit(sampling), None
        if (known := rows.known_classes) is not None:
            evidence = np.where(np.isnan(known) | (known == np.c_[: self.K]), 0.0, -np.inf)
        return Chunk(
            rows.weights, sampling, parts, evidence, None if units is rows else units.weights
        )

    @property
    def chunk_rows(self) -> int:
        """The number of rows to work on at a time."""
        rows = min(max(_CHUNK_ROOM // self.footprint, 2048), 16384)
        residuals = self.K * sum(len(part.columns) for part in self.parts)
        return min(rows, max(_CHUNK_ROOM // max(residuals, 1), 256))

    @property
    def rows_needed(self) -> float:
        """The fewest rows, over all classes, that can carry the most demanding component."""
        return max(float(np.sum(part.rows_needed * np.ones(self.K))) for part in self.parts)

    def can_precompute(self, n_rows: int) -> bool:
        """Say whether this many rows are few enough to be held in an expanded form."""
        return n_rows * self.footprint <= _MOST_PRECOMPUTED

    def prepare_all(self, source: Source) -> Chunks[Chunk]:
        """Return all the rows of a source as chunks."""
        precompute = self.can_precompute(source.n_rows)
        return source.chunks(self.chunk_rows).transform(lambda rows: self.prepare(rows, precompute))

    # Coordinates

    def _split(self, whole: Array, slots: Sequence[slice]) -> list[Array]:
        pairs = zip(self.parts, slots, strict=True)
        return [whole[..., : len(part.initial), slot] for part, slot in pairs]

    def split_state(self, state: Array) -> list[Array]:
        """Return each part's piece of a state (..., K, M). Only the gate's has a noise class."""
        return self._split(state, self._state_slots)

    def split_local(self, working: Array) -> list[Array]:
        """Return each part's local coordinates at working parameters (P,), in the same way."""
        return self._split(self.parameters.expand(working), self._local_slots)

    def join(self, pieces: Sequence[Array]) -> Array:
        """Put together what was split, with zeros where a noise class has no parameters."""
        if self.regular_classes < self.K:
            pieces = [pieces[0], *(with_last_class(x, axis=x.ndim - 2) for x in pieces[1:])]
        return np.concatenate(pieces, axis=-1)

    def to_state(self, working: Array) -> Array:
        """Return the state (K, M) at working parameters (P,)."""
        pairs = zip(self.parts, self.split_local(working), strict=True)
        return self.join([part.to_state(local) for part, local in pairs])

    def to_working(self, state: Array) -> Array:
        """Return the working parameters (P,) of a state (K, M)."""
        pairs = zip(self.parts, self.split_state(state), strict=True)
        return self.parameters.locate(self.join([part.to_local(piece) for part, piece in pairs]))

    def parameters_of(self, i: int) -> Array:
        """Return the positions of the parameters on which part i depends."""
        return self.parameters.pull_part(slice(None), self._local_slots[i])[0]

    # EM

    def kernels(self, state: Array) -> list[Any]:
        """Return each part's kernel for a state (S, K, M)."""
        return [p.kernel(x) for p, x in zip(self.parts, self.split_state(state), strict=True)]

    def log_joint(self, kernels: Sequence[object], chunk: Chunk) -> Logs:
        """Return the log joint densities (S, K, U), the accumulators, and the log-prior (S,)."""
        return self.log_densities(kernels, chunk, first_part=0)

    def log_densities(self, kernels: Sequence[object], chunk: Chunk, first_part: int = 1) -> Logs:
        """Do as `log_joint` does, but by default without the classes' own probabilities."""
        triples = list(zip(self.parts, kernels, chunk.parts, strict=True))[first_part:]
        logs, accumulators = zip(*[part.expect(*at) for part, *at in triples], strict=True)
        log_prior: Array | float = 0.0
        for log in logs if self.pseudo_weight else ():
            possible = np.where(np.isneginf(log), 0.0, log)
            log_prior += self.pseudo_weight * (possible.sum(1) * chunk.weights).sum(-1)
        total = logs[-1]
        if total.shape[-1] < chunk.weights.shape[-1]:  # a gate alone, with no covariates
            total = total.repeat(chunk.weights.shape[-1], axis=-1)
        for log in logs[:-1]:
            total += log
        if chunk.evidence is not None:
            total += chunk.evidence
        return total, list(accumulators), log_prior

    def responsibilities(self, kernels: Sequence[Any], chunk: Chunk) -> tuple[Array, Sums]:
        """Return a chunk's responsibilities (S, K, U), and its part of an E-step."""
        log_joint, accumulators, log_prior = self.log_joint(kernels, chunk)
        resp, log_density = normalise(log_joint, chunk.weights, floored=True)
        if self.pseudo_weight:
            resp += self.pseudo_weight * chunk.weights
        stats = tuple(accumulate(resp) for accumulate in accumulators)
        return resp, (log_density @ chunk.weights + log_prior, stats)

    def expect(self, state: Array, data: Chunks[Chunk]) -> Expectation:
        """Take an E-step from a state (S, K, M)."""
        kernels = self.kernels(state)
        objective, stats = data.total(
            lambda chunk: self.responsibilities(kernels, chunk.merged or chunk)[1]
        )
        return Expectation(objective, kernels, stats)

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
        gate, has_shares = self.gate, self.gate.constant or self.K == 1
        if len(self.components) != 1 or not (isinstance(gate, Gate) and gate.basis.size == 1):
            return None
        return self.components[0].closed_form(chunk.parts[1]) if has_shares else None

    def fit_to(self, resp: Array, state: Array, chunk: Chunk) -> Array:
        """Move a state (S, K, M) towards the best one for fixed responsibilities (S, K, U)."""
        fitted = []
        for part, piece, data in zip(self.parts, self.split_state(state), chunk.parts, strict=True):
            for _ in range(part.steps_to_fit):
                kernel = part.kernel(piece)
                stats, step = part.statistics(kernel, data, resp), np.ones((len(resp), 1, 1))
                piece = part.update(kernel, stats, step)
                for _ in range(part.step_halvings):
                    invalid = np.isnan(part.expect(part.kernel(piece), data)[0]).any((1, 2))
                    if not invalid.any():
                        break
                    step[invalid] /= 2
                    piece = part.update(kernel, stats, step)
            fitted.append(piece)
        return self.join(fitted)

    def sampling_keys(self, chunk: Chunk) -> Array:
        """Return a key that orders the units by their data, and a boost to their chance (2, U).

        Neither depends on the units of measure. The boost brings enough rows of a rare factor
        level or label into a sample; choosing rows by their covariates does not bias a fit.
        """
        keys = np.ones((2, len(chunk.weights)))
        for part, kernel, data in zip(self.parts, self._initial_kernels, chunk.parts, strict=True):
            keys[0] += part.outlyingness(kernel, data)
            if (x := part.covariates(data)) is not None and len(x) > 1:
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

    def from_nested(self, other: "MixtureLikelihood", state: Array) -> Array:
        """Return the state (K, M) that equals a state of a model with simpler covariances."""
        triples = zip(self.parts, other.parts, other.split_state(state), strict=True)
        return self.join([part.from_nested(nested.regular, x) for part, nested, x in triples])

    def to_interior(self, state: Array) -> Array:
        """Move a state (S, K, M) off any boundary that EM could not leave."""
        pairs = zip(self.parts, self.split_state(state), strict=True)
        return self.join([part.to_interior(piece) for part, piece in pairs])

    def gradient(self, working: Array, expectation: Expectation) -> Array:
        """Return the gradient (P,) of the objective, from the E-step at `working`."""
        parts = zip(self.parts, self.split_local(working), *expectation[1:], strict=True)
        return self.parameters.pull(self.join([part.gradient(*at) for part, *at in parts]))

    def information_diagonal(self, working: Array, expectation: Expectation) -> Array:
        """Return roughly the diagonal (P,) of the complete-data information."""
        parts = zip(self.parts, self.split_local(working), *expectation[1:], strict=True)
        local = self.join([part.information_diagonal(*at) for part, *at in parts])
        return self.parameters.pull_diagonal(local)

    def least_information(self, working: Array) -> Array:
        """Return the information (P,) below which each parameter is on a boundary."""
        pairs = zip(self.parts, self.split_local(working), strict=True)
        return self.parameters.pull_diagonal(self.join([p.least_information(x) for p, x in pairs]))

    # Prediction

    def posterior(self, kernels: Sequence[object], chunk: Chunk) -> tuple[Array, Array]:
        """Return the posteriors (S, K, U) and log-densities (S, U) of a chunk's units."""
        return normalise(self.log_joint(kernels, chunk)[0])

    def scorer(self, state: Array) -> Callable[[Rows], tuple[Array, Array]]:
        """Return a function from rows to their posteriors (U, K) and log-densities (U,)."""
        kernels = self.kernels(state[None])

        def score(rows: Rows) -> tuple[Array, Array]:
            posterior, log_density = self.posterior(kernels, self.prepare(rows))
            return posterior[0].T, log_density[0]

        return score

    def log_likelihood(self, state: Array, data: Chunks[Chunk]) -> float:
        """Return the log-likelihood at a state (K, M), without any prior."""
        kernels = self.kernels(state[None])
        return float(data.total(lambda chunk: self.posterior(kernels, chunk)[1][0] @ chunk.weights))

    def class_probabilities(self, state: Array, rows: Rows) -> Array:
        """Return each unit's prior class probabilities (K, U), for a state (K, M)."""
        return self.gate.probabilities(self.split_state(state)[0], rows)

    def means(self, state: Array, rows: Rows) -> Array:
        """Return each class's expected outcomes (K, n, len(outcomes)), for a state (K, M)."""
        pairs = zip(self.components, self.split_state(state)[1:], strict=True)
        return np.concatenate([part.means(piece, rows) for part, piece in pairs], axis=-1)

    def observed(self, rows: Rows) -> Array:
        """Return the outcomes (n, len(outcomes)) of which `means` are the expectations."""
        return np.hstack([part.observed(rows) for part in self.components])

    def draw(self, state: Array, rows: Rows, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw each unit's class (U,) and then its responses (n, D), for a state (K, M)."""
        classes = self.gate.draw_classes(self.split_state(state)[0], rows, rng)
        responses = np.empty(rows.responses.shape, order="F")
        for part, piece in zip(self.components, self.split_state(state)[1:], strict=True):
            responses[:, list(part.columns)] = part.draw(piece, rows, classes, rng)
        return classes, responses

    def censor(self, rows: Rows, responses: Array, rng: np.random.Generator) -> Rows:
        """Return the rows with drawn responses (n, D), and new events for any survival times."""
        drawn = replace(rows, responses=responses)
        for part in self.components:
            drawn = part.censor(rows, drawn, rng)
        return drawn

    def redrawn(self, state: Array, rows: Rows, rng: np.random.Generator) -> Rows:
        """Return the rows with responses and labels from `draw`, missing in the same places."""
        classes, responses = self.draw(state, rows, rng)
        responses[np.isnan(rows.responses)] = np.nan
        extras = dict((drawn := self.censor(rows, responses, rng)).extras)
        if "labels" in extras:
            classes = rows.per_row(classes)
            unknown = np.isnan(extras["labels"]) | (classes >= len(self.labelled))
            extras["labels"] = np.where(unknown, np.nan, classes)
        return replace(drawn, extras=extras)
