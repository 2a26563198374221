"""The interface of a latent structure: how units get their classes, and the inference about that.

It is given `logs` (S, K, U), the log-densities of each unit's responses in each class, which it
may overwrite. It knows nothing else of the components.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np

from frmpy.components.categorical import draw_categories
from frmpy.components.part import Data, Part, Stats
from frmpy.data import Rows
from frmpy.latent.scores import ClassScores, MissingInformation, Term
from frmpy.linalg import Array
from frmpy.parameters import LinearBlock

# The squared distance, in SDs of a unit, under which two classes are one. The likelihood is so flat
# there that a converged fit may leave them this far apart.
SAME_CLASS = 2.5e-3


class Latent(Part[Data, Array, Stats]):
    """What gives the classes their probabilities before any response is seen.

    `expect` gives the logs of those probabilities, and statistics that have `sums` (S, K, ...), of
    which the first counts each class's units.

    Attributes
    ----------
    reference : int
        The class, from 0, that the logits `theta` are against.
    constant : bool
        Whether it has no covariates.
    is_shares : bool
        Whether it is nothing but K free shares, the same for all units.
    changes : bool
        Whether the class changes over time. Then each row is a unit, and the series are what is
        independent.
    terms : sequence of Term
        Those of the missing information, which may be summed in separate passes over the data.
    """

    reference: int
    constant: bool
    is_shares: bool = False
    changes: bool = False
    terms: Sequence[Term]
    rows_needed = 0.0

    # Inference

    @abstractmethod
    def infer(
        self, kernel: Array, data: Data, logs: Array, weights: Array, pseudo_weight: float
    ) -> tuple[Array, Array, Stats]:
        """Return the objective (S,), the responsibilities (S, K, U) and the statistics.

        The units have weights (U,). Of the prior that `MixtureLikelihood` describes, the objective
        has the latent structure's own term.
        """

    @abstractmethod
    def posterior(self, kernel: Array, data: Data, logs: Array) -> tuple[Array, Array]:
        """Return the posteriors (S, K, U), and terms (S, U) that add to the log-likelihood."""

    def at_steps(self, kernel: Array, data: Data, logs: Array, smooth: bool) -> Array:
        """Return one start's posteriors (K, m), which include those of any missed visits.

        Unless they are to be `smooth`, they ignore what is seen later.
        """
        return self.posterior(kernel, data, logs)[0][0]

    def best_path(self, kernel: Array, data: Data, logs: Array) -> Array:
        """Return the classes (m,), from 0, that are jointly the most likely for one start."""
        return self.at_steps(kernel, data, logs, smooth=True).argmax(0)

    def statistics(self, kernel: Array, data: Data, resp: Array) -> Stats:
        """Return the statistics for given responsibilities (S, K, U)."""
        return self.expect(kernel, data)[1](resp)

    def merged(self, data: Data, rows: Rows) -> tuple[Data, Rows] | None:
        """Return the different rows, and data for an E-step on them, if that would save much."""
        return None

    # Derivatives, for a kernel of one start

    @abstractmethod
    def unit_scores(self, kernel: Array, data: Data, logs: Array, scores: ClassScores) -> Array:
        """Return the scores (P, U) of what is independent, not multiplied by its weights."""

    @abstractmethod
    def missing_information(
        self, kernel: Array, data: Data, logs: Array, scores: ClassScores, terms: Sequence[Term]
    ) -> MissingInformation:
        """Return some `terms` of the variance of the score over the unknown classes."""

    @abstractmethod
    def normaliser_hessian(self, stats: Stats, kernel: Array) -> Array:
        """Return the summed second derivative (K, q, K, q) of the logits' log normalisers."""

    # Search and identification

    def contexts(self, coordinates: Array, data: Data) -> list[Array]:
        """Return what a unit's neighbours say of its class (d, U), given everyone's `embed`."""
        return []

    def reordered(self, local: Array, order: Sequence[int]) -> Array:
        """Return the local coordinates (K, q) in which the old class ``order[k]`` is class k."""
        return self.to_local(local[list(order)])

    def is_seen_directly(self, data: Iterable[Data]) -> bool:
        """Say whether the units' classes, if they were known, would plainly identify it."""
        return True

    def most_telling(self, data: Data) -> Array:
        """Return a state (K, M) near which the units say most about its parameters."""
        return self.initial

    def still_alike(self, state: Array, data: Iterable[Data], alike: Array) -> Array:
        """Of the classes with the same densities (K, K), keep those that it does not tell apart."""
        return alike

    # For likelihood-ratio tests

    def contains(self, other: "Latent") -> bool:
        """Say whether another is a regular special case of this, leaving aside their predictors."""
        return False

    def logits_over_time(self, rows: Rows) -> list[tuple[Array, LinearBlock]]:
        """Return each block whose design is not the rows' own, after its basis columns (r, m)."""
        return []

    # Prediction, at a state (K, M)

    @abstractmethod
    def probabilities(self, state: Array, rows: Rows) -> Array:
        """Return each unit's prior class probabilities (K, U)."""

    def draw_classes(self, state: Array, rows: Rows, rng: np.random.Generator) -> Array:
        """Draw each unit's class (U,)."""
        return draw_categories(self.probabilities(state, rows), rng)
