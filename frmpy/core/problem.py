"""A likelihood with its data, and that likelihood's value and derivatives at any parameters.

The rows are prepared once, as chunks. The value is one E-step over them, the score follows from the
same statistics by Fisher's identity, and the information is that of `Derivatives`.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from frmpy.components import Component, Predictor
from frmpy.data import Chunks, LocalSource, Moments, Rows, Source
from frmpy.exceptions import InputError
from frmpy.likelihood import Chunk, Derivatives, MixtureLikelihood
from frmpy.linalg import Array
from frmpy.observations import Observations
from frmpy.parallel import CORES

# The most parameters of an information matrix. Only past `_WIDE` responses can a model be fitted
# in far less time and memory than that matrix takes.
_WIDE, _MOST_IF_WIDE, _MOST_PARAMETERS = 300, 4000, 20_000


@dataclass(frozen=True, eq=False)
class Sample:
    """The units that a likelihood sums over. All the models of a grid share one.

    Attributes
    ----------
    data : Observations or Rows
        A user's data, or bare rows such as a bootstrap replicate's.
    moments : Moments
        What the likelihood was centred and scaled by.
    merge : bool
        Whether identical rows are likely, as with categorical items, and worth merging.
    """

    data: Observations | Rows
    moments: Moments
    merge: bool = False

    @property
    def rows(self) -> Rows:
        """Every unit, unmerged; an InputError if they are not in memory."""
        return self.data if isinstance(self.data, Rows) else self.data.rows

    @property
    def n_units(self) -> float:
        """The number of independent units, counting frequency weights."""
        return float(self.data.weights.sum()) if isinstance(self.data, Rows) else self.data.nobs

    @property
    def nobs(self) -> float:
        """The n of information criteria and of degrees of freedom."""
        return self.n_units if isinstance(self.data, Rows) else self.data.sample_size

    @cached_property
    def source(self) -> Source:
        if isinstance(self.data, Rows):
            return LocalSource(self.data.collapsed() if self.merge else self.data)
        return self.data.source(self.merge)


@dataclass(frozen=True, eq=False)
class Problem:
    """A likelihood to maximise. Its methods take working parameters (P,).

    Attributes
    ----------
    predictors : sequence of Predictor
        Those of the components, and then of the gate.
    label : str
        The model's name in print.
    names : sequence
        Those of the first classes; the others go by their numbers.
    baseline : MixtureLikelihood, optional
        The model without its keywords for single classes, whose fit says which class is which.
    free_groups : str, optional
        The design of a factor whose levels have their own parameters within the classes.
    prior : float
        The imaginary units that the likelihood is penalised with.
    prepared : Chunks, optional
        The sample's `chunks`, if they have been made already.
    """

    likelihood: MixtureLikelihood
    sample: Sample
    predictors: Sequence[Predictor] = ()
    label: str = ""
    names: Sequence[Hashable] = ()
    baseline: MixtureLikelihood | None = None
    free_groups: str | None = None
    prior: float = 0.0
    threads: int = CORES
    prepared: Chunks[Chunk] | None = None

    @property
    def observations(self) -> Observations:
        """The user's data, with their labels."""
        if isinstance(self.sample.data, Rows):
            raise TypeError("A problem of bare rows has no labels.")
        return self.sample.data.using(self.threads)

    @property
    def classes(self) -> list[Hashable]:
        """Each class's label in tables: its name, or else ``class<k>``."""
        K = self.likelihood.regular_classes
        numbered = [f"class{k + 1}" for k in range(len(self.names), K)]
        return [*self.names, *numbered, *["noise"] * (self.likelihood.K - K)]

    @property
    def class_values(self) -> list[Hashable]:
        """What stands for each class in a column: its number from 1, unless classes have names."""
        K = 0 if self.names else self.likelihood.regular_classes
        return [*range(1, K + 1), *self.classes[K:]]

    @property
    def source(self) -> Source:
        return self.sample.source.using(self.threads)

    @cached_property
    def chunks(self) -> Chunks[Chunk]:
        """The units, prepared for the likelihood."""
        if self.prepared is None:
            return self.likelihood.prepare_all(self.source)
        return self.prepared.using(self.threads)

    def arranged(self, order: Array | None) -> Chunks[Chunk]:
        """Return the chosen units (u,) as `chunks` in that order or, for None, all of them."""
        if order is None:
            return self.chunks
        rows = self.sample.rows.take_units(order, self.sample.rows.units.weights[order])
        return self.likelihood.prepare_all(LocalSource(rows, self.threads))

    @property
    def too_large_note(self) -> str:
        """Why the problem has no standard errors; "" if its information matrix can be formed."""
        P, D = len(self.likelihood.parameters), len(self.sample.moments.sd)
        limit = _MOST_IF_WIDE if D > _WIDE else _MOST_PARAMETERS
        if limit >= P:
            return ""
        return (
            f"Standard errors need a matrix of all {P:,} parameters by themselves, and with {D:,} "
            f"responses the limit is {limit:,}. bootstrap() gives errors without that matrix."
        )

    def require_information(self) -> None:
        """Refuse an information matrix that is too large."""
        if self.too_large_note:
            raise InputError(self.too_large_note)

    def with_settings(self, prior: float, threads: int = CORES) -> "Problem":
        """Return the problem under a prior, and with the threads that its sums may use."""
        likelihood = self.likelihood.with_prior(prior / (self.likelihood.K * self.sample.n_units))
        prepared = vars(self).get("chunks", self.prepared)
        return replace(self, likelihood=likelihood, prior=prior, threads=threads, prepared=prepared)

    def with_rows(self, rows: Rows) -> "Problem":
        """Return the problem for other weights or responses, as one task among many."""
        sample = replace(self.sample, data=rows)
        return replace(self, sample=sample, threads=1, prepared=None)

    @np.errstate(all="ignore")
    def loglike(self, working: Array) -> float:
        """Return the log-likelihood, without the prior."""
        return self.likelihood.log_likelihood(self.likelihood.to_state(working), self.chunks)

    @np.errstate(all="ignore")
    def score(self, working: Array) -> Array:
        """Return the gradient (P,) of the log-likelihood and log-prior."""
        return self.likelihood.gradient(working, self.likelihood.expect_at(working, self.chunks))

    @np.errstate(all="ignore")
    def information(self, working: Array) -> Array:
        """Return the observed information (P, P), with that of the prior."""
        self.require_information()
        return -Derivatives(self.likelihood, working).hessian(self.chunks)


def require_valid(
    likelihood: MixtureLikelihood,
    predictors: Sequence[Predictor],
    observations: Observations,
    responses: bool = True,
) -> None:
    """Refuse a gating covariate that varies in a group, or a response that cannot occur."""
    for key in {predictor.design for predictor in predictors if predictor.kind == "theta"}:
        observations.require_unit_level(key)
    # A pass over the rows is dear with Dask, so it is spared where no component could object.
    parts = [p for p in likelihood.components if type(p).objection is not Component.objection]

    def objections(rows: Rows, labels: pd.Index | None = None) -> list[str]:
        return [message for part in parts if (message := part.objection(rows, labels))]

    if responses and parts and (found := observations.source().chunks().total(objections)):
        if observations.has_rows:  # only then can the rows be named
            found = objections(observations.rows, observations.row_index[observations.positions])
        raise InputError(found[0])
