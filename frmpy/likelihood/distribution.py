"""The distribution that a latent structure and components make: its parameters, means and draws."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from frmpy.components import Component, Part, Response
from frmpy.data import Chunks, Rows
from frmpy.families.marginal import Marginal
from frmpy.latent import Latent
from frmpy.likelihood.noise import Noise, with_last_class
from frmpy.linalg import Array
from frmpy.parameters import CONSTANTS, ParameterMap, slices


class MixtureDistribution:
    """Parts whose states (S, K, M) and local coordinates (K, q) are joined.

    Parameters
    ----------
    labelled : sequence of float
        For each of the first classes, the share of the units whose label puts them in it.
    noise : Noise, optional
        A last class, which the latent structure has and the components do not.

    Attributes
    ----------
    parts : tuple of Part
        The latent structure, then the components.
    responses : list of Response
        In the order of the components, as are their `outcomes`.
    K, regular_classes : int
        The number of classes, with and without any noise class.
    parameters : ParameterMap
    df : int
        The parameters, and any other quantities estimated from the data.
    """

    def __init__(
        self,
        latent: Latent[Any, Any],
        components: Sequence[Component],
        labelled: Sequence[float] = (),
        noise: Noise | None = None,
    ) -> None:
        self.latent, self.components = latent, tuple(components)
        self.labelled, self.noise = labelled, noise
        self.parts: tuple[Part, ...] = (latent, *components)
        self.K, self.regular_classes = len(latent.initial), latent.reference + 1
        self.parameters = ParameterMap([b for part in self.parts for b in part.blocks], self.K)
        self.df = len(self.parameters) + sum(x.extra_df for x in (*components, noise) if x)
        self.initial = self.join([part.initial for part in self.parts])
        known = [min(k, len(labelled)) for k in range(self.K)]
        # Only the latent structure labels a noise class, which can therefore trade with no other.
        self.labels = list(zip_longest(known, *(p.labels for p in self.parts), fillvalue="noise"))
        self.responses = [response for part in components for response in part.responses]
        self.outcomes = [name for part in components for name in part.outcomes]
        self._state_slots = slices([part.initial.shape[1] for part in self.parts])
        self._local_slots = slices([sum(b.width for b in part.blocks) for part in self.parts])

    # Coordinates

    def _split(self, whole: Array, slots: Sequence[slice]) -> list[Array]:
        pairs = zip(self.parts, slots, strict=True)
        return [whole[..., : len(part.initial), slot] for part, slot in pairs]

    def split_state(self, state: Array) -> list[Array]:
        """Return each part's piece of a state (..., K, M). Only the first has a noise class."""
        return self._split(state, self._state_slots)

    def with_states(self, state: Array) -> list[tuple[Component, Array]]:
        """Return each component with its piece of a state (K, M)."""
        return list(zip(self.components, self.split_state(state)[1:], strict=True))

    def split_local(self, working: Array) -> list[Array]:
        """Return each part's local coordinates at working parameters (P,), in the same way."""
        return self._split(self.parameters.expand(working), self._local_slots)

    def join(self, pieces: Sequence[Array]) -> Array:
        """Put together what was split, with zeros where a noise class has no parameters."""
        if self.noise:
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

    @property
    def angles(self) -> Array:
        """Which public parameters (P,) are directions, so that whole turns make no difference."""
        means = {("mu", y.name) for y in self.responses if y.circular}
        entries = self.parameters.entries
        return np.array([(p.kind, p.response) in means and p.term in CONSTANTS for p in entries])

    def reordered(self, working: Array, order: list[int]) -> Array:
        """Return the local coordinates (K, q) in which the old class ``order[k]`` is class k."""
        gate, *rest = self.split_local(working)
        return self.join([self.latent.reordered(gate, order), *(x[order[: len(x)]] for x in rest)])

    def parameters_of(self, i: int) -> Array:
        """Return the positions of the parameters on which part i depends."""
        return self.parameters.pull_part(slice(None), self._local_slots[i])[0]

    def from_nested(self, other: "MixtureDistribution", state: Array) -> Array:
        """Return the state (K, M) that equals a state of a model with simpler covariances."""
        triples = zip(self.parts, other.parts, other.split_state(state), strict=True)
        return self.join([part.from_nested(nested, x) for part, nested, x in triples])

    def to_interior(self, state: Array) -> Array:
        """Move a state (S, K, M) off any boundary that EM could not leave."""
        pairs = zip(self.parts, self.split_state(state), strict=True)
        return self.join([part.to_interior(piece) for part, piece in pairs])

    # Prediction

    def class_probabilities(self, state: Array, rows: Rows) -> Array:
        """Return each unit's prior class probabilities (K, U), for a state (K, M)."""
        return self.latent.probabilities(self.split_state(state)[0], rows)

    def means(self, state: Array, rows: Rows) -> Array:
        """Return each class's expected outcomes (K, n, len(outcomes)), for a state (K, M)."""
        return self.join_means([part.means(x, rows) for part, x in self.with_states(state)])

    def conditional_means(self, state: Array, rows: Rows) -> Array:
        """Return `means`, given each unit's observed responses."""
        return self.join_means([p.conditional_means(x, rows) for p, x in self.with_states(state)])

    def average_means(self, state: Array, chunks: Chunks[Rows]) -> Array:
        """Return `means` averaged over all the rows (K, len(outcomes))."""
        return self.join_means([p.average_means(x, chunks) for p, x in self.with_states(state)])

    def join_means(self, pieces: Sequence[Array]) -> Array:
        """Put together the components' means (K, ..., c), and add those of any noise class."""
        means = np.concatenate(pieces, axis=-1)
        if not self.noise:
            return means
        return with_last_class(means, self.noise.centre[[y.column for y in self.responses]])

    def response(self, column: int) -> Response:
        """Return the response at this position."""
        return next(response for response in self.responses if response.column == column)

    def marginals(self, state: Array, rows: Rows, column: int) -> list[Marginal]:
        """Return each class's distribution of one response, for rows taken one by one."""
        part, piece = next(pair for pair in self.with_states(state) if column in pair[0].columns)
        classes = part.marginals(piece, rows := rows.ungrouped(), column)
        return [*classes, self.noise.marginal(column, len(rows))] if self.noise else classes

    def observed(self, rows: Rows) -> Array:
        """Return the outcomes (n, len(outcomes)) of which `means` are the expectations."""
        return np.hstack([part.observed(rows) for part in self.components])

    def draw(self, state: Array, rows: Rows, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw each unit's class (U,) and then its responses (n, D), for a state (K, M)."""
        classes = self.latent.draw_classes(self.split_state(state)[0], rows, rng)
        return classes, self.draw_responses(state, rows, classes, rng)

    def draw_responses(
        self, state: Array, rows: Rows, classes: Array, rng: np.random.Generator
    ) -> Array:
        """Draw the responses (n, D) of units in given classes (U,), for a state (K, M)."""
        responses = np.empty(rows.responses.shape, order="F")
        by_unit = rows, np.minimum(classes, self.regular_classes - 1)
        by_row = rows.ungrouped(), rows.per_row(by_unit[1])
        for part, piece in self.with_states(state):
            given = by_unit if part.spans_groups else by_row
            responses[:, part.columns] = part.draw(piece, *given, rng)
        if self.noise:
            is_noise = rows.per_row(classes == self.regular_classes)
            responses[is_noise] = self.noise.draw(is_noise.sum(), rng)
        return responses

    def censor(self, rows: Rows, responses: Array, rng: np.random.Generator) -> Rows:
        """Return the rows with drawn responses (n, D), and new events for any survival times."""
        drawn = replace(rows, responses=responses)
        for part in self.components:
            drawn = part.censor(rows, drawn, rng)
        return drawn

    def redrawn(self, state: Array, rows: Rows, rng: np.random.Generator) -> Rows:
        """Return the rows with responses and labels from `draw`, missing in the same places."""
        return self.as_observed(rows, *self.draw(state, rows, rng), rng)

    def as_observed(
        self, rows: Rows, classes: Array, responses: Array, rng: np.random.Generator
    ) -> Rows:
        """Return drawn classes (U,) and responses (n, D) as the study of `rows` would see them."""
        responses[np.isnan(rows.responses)] = np.nan
        extras = dict((drawn := self.censor(rows, responses, rng)).extras)
        if "labels" in extras:
            classes = rows.per_row(classes)
            unknown = np.isnan(extras["labels"]) | (classes >= len(self.labelled))
            extras["labels"] = np.where(unknown, np.nan, classes)
        return replace(drawn, extras=extras)
