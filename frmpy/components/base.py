"""The interface of a component: one factor of each class's density, for some of the responses.

A new component sets `blocks`, `initial`, `labels` and `responses`, and writes the six abstract
methods of `Part` and the three here. Every other member has a default that assumes nothing of it.
It sees single rows and the regular classes: the likelihood adds groups and any noise class.
"""

from abc import abstractmethod
from collections.abc import Collection, Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from frmpy.compiled.forms import ClosedForm
from frmpy.components.part import Data, Kernel, Part, Stats
from frmpy.components.predictors import Predictor
from frmpy.data import Chunks, Rows
from frmpy.exceptions import InputError
from frmpy.families import Family, Gaussian
from frmpy.families.marginal import Marginal
from frmpy.linalg import Array


class Response(NamedTuple):
    """What a component says of one of its responses.

    Attributes
    ----------
    column : int
        Its position among the model's responses.
    discrete : bool
        Whether its likelihood is a probability, and not a density.
    levels : sequence
        Those of a categorical *item*, which are coded 0, 1, ... Other responses have none.
    ordered : bool
        Whether the model uses the order of its values.
    families : sequence of Family
        Its distribution in each class, given the covariates alone, if that is of some family.
    masses : sequence of float
        The values that have a probability of their own beside a density, as censoring limits do.
    event : str
        The role of the column that says which values are censored, if there is one.
    """

    name: str
    column: int
    discrete: bool
    levels: Sequence[Hashable] = ()
    ordered: bool = True
    families: Sequence[Family] = ()
    masses: Sequence[float] = ()
    event: str = ""

    @property
    def outcomes(self) -> list[str]:
        """The names of its means: the probability of each level, or else the one mean."""
        return [f"{self.name}[{level}]" for level in self.levels] or [self.name]

    @property
    def is_normal(self) -> bool:
        """Whether it has a plain normal distribution in every class."""
        return {type(family) for family in self.families} == {Gaussian}

    @property
    def circular(self) -> bool:
        """Whether it is an angle."""
        return any(family.circular for family in self.families)

    def bounds(self, classes: slice = slice(None)) -> tuple[float, float]:
        """Return the range of its `outcomes`, in a mixture of some classes."""
        if self.levels:
            return 0.0, 1.0
        ranges = [family.bounds for family in self.families[classes]] or [(-np.inf, np.inf)]
        return min(low for low, _ in ranges), max(high for _, high in ranges)


class Diagnostics(NamedTuple):
    """The measures by which a collapsed or spurious class is recognised.

    Attributes
    ----------
    rows : (S, K) ndarray
        The effective number of rows.
    narrowness : (S, K) ndarray or float
        A lower bound on the ratio, in any direction, of the class's variance to the pooled one.
    too_fine : (S, K) boolean ndarray or bool
        Whether the class's variance in some response is less than its rounding alone would give,
        or the class is a spike within one population.
    """

    rows: Array
    narrowness: Array | float = 1.0
    too_fine: Array | bool = False


class Component(Part[Data, Kernel, Stats]):
    """One factor of each class's density.

    Attributes
    ----------
    responses : sequence of Response
    spans_groups : bool
        Whether a group's rows depend on each other within a class. If so it is given the groups,
        and they are its units.
    random_design : str
        The key of the design of its random effects, if it has any.
    designs : collection of str or None
        The keys of the designs that it reads. If they are given, a row that recurs in many groups
        is computed once.
    extra_df : int
        The constants that were estimated from the data beforehand.
    remedy : str
        What the user can fit instead when a class collapses; "" if none can.
    to_identify : str
        What the user can do if a unit says too little to identify the classes; "" if one response
        is known to be enough, which spares the check.
    notes : sequence of str
        What a reader of the summary needs to know about its parameters.
    """

    responses: Sequence[Response]
    spans_groups: bool = False
    random_design: str = ""
    designs: Collection[str] | None = None
    extra_df: int = 0
    remedy: str = ""
    to_identify: str = "give each unit more responses"
    notes: Sequence[str] = ()

    @abstractmethod
    def embed(self, kernel: Kernel, data: Data) -> Array:
        """Return coordinates (d, U) in which to look for clusters, given classes all alike."""

    @abstractmethod
    def means(self, state: Array, rows: Rows) -> Array:
        """Return each class's expected `outcomes` (K, n, c), for a state (K, M)."""

    @abstractmethod
    def draw(self, state: Array, rows: Rows, classes: Array, rng: np.random.Generator) -> Array:
        """Return responses (n, len(responses)) drawn from each unit's class (U,)."""

    @cached_property
    def columns(self) -> list[int]:
        """The positions of the `responses`."""
        return [response.column for response in self.responses]

    @cached_property
    def outcomes(self) -> list[str]:
        """The names of the columns of `means`."""
        return [name for response in self.responses for name in response.outcomes]

    # For likelihood-ratio tests

    def contains(self, other: "Component") -> bool:
        """Say whether another component of the same responses is a regular special case of this.

        That leaves aside their predictors, which are compared separately.
        """
        return False

    def implied_predictors(self, wanted: Sequence[Predictor]) -> list[Predictor]:
        """Write as predictors the parameters that have none here, but may have in `wanted`."""
        return []

    # For the search

    def closed_form(self, data: Data) -> ClosedForm | None:
        """Return precomputed data in the form in which whole runs of EM are compiled, if any."""
        return None

    def diagnostics(self, kernel: Kernel, stats: Stats, counts: Array) -> Diagnostics:
        """Measure classes, given their rows (S, K). A bound must be on the right side of NARROW."""
        return Diagnostics(counts)

    def describe_collapse(self, state: Array, k: int) -> str:
        """Say where the narrow class k of a state (K, M) lies."""
        return ""

    # For checks of the data, and of a state (K, M)

    def objection(self, rows: Rows, labels: pd.Index | None = None) -> str:
        """Return a message about a response that no class can produce, or "" if there is none.

        It names the rows at fault by the caller's `labels` (n,), if it is given them.
        """
        return ""

    def far_outlier(self, state: Array, chunks: Chunks[Rows], n: float) -> float:
        """Return the distance in SDs of a row, among n, that no normal class explains; else 0."""
        return 0.0

    def nearly_collinear(self, state: Array) -> list[str]:
        """Name the responses that the others determine so nearly as to spoil the Hessian."""
        return []

    # For prediction, at a state (K, M)

    def observed(self, rows: Rows) -> Array:
        """Return the outcomes (n, c) of which `means` are the expectations."""
        return rows.responses[:, self.columns]

    def conditional_means(self, state: Array, rows: Rows) -> Array:
        """Return `means`, given each unit's observed responses."""
        return self.means(state, rows)

    def average_means(self, state: Array, chunks: Chunks[Rows]) -> Array:
        """Return `means` averaged over all the rows (K, c)."""

        def sums(rows: Rows) -> tuple[Array, float]:
            weights = rows.per_row(rows.weights)
            return weights @ self.means(state, rows), weights.sum()

        return np.divide(*chunks.total(sums))

    def ranks(self, state: Array, chunks: Chunks[Rows]) -> Array:
        """Return what the classes are numbered by (K, m), the first column first."""
        return self.average_means(state, chunks)

    def positions(self, means: Array) -> Array:
        """Turn `means` (..., c) into one for each response, with levels as their codes."""
        return means

    def response_covariances(self, state: Array) -> Array | None:
        """Return the responses' covariances (K, d, d) within classes, if they are parameters."""
        return None

    def marginals(self, state: Array, rows: Rows, column: int) -> list[Marginal]:
        """Return each class's distribution of one of the `columns`, for rows taken one by one.

        The other responses, and any random effects, are integrated out.
        """
        raise InputError(f"{type(self).__name__} gives no distribution function for one response.")

    def censor(self, rows: Rows, drawn: Rows, rng: np.random.Generator) -> Rows:
        """Return rows with `drawn` responses as a study like that of `rows` would observe them."""
        return drawn


def name_value(name: str, value: float, sd: float) -> str:
    """Write ``name = value``, without digits that are small beside the column's SD."""
    return f"{name} = {round(value, 4 - int(np.floor(np.log10(sd)))) + 0.0:.12g}"
