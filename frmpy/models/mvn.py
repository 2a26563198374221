"""`MixtureMVN`: classes of correlated normal or t responses."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from frmpy.components import FactorAnalysers, Gaussian
from frmpy.covariance import STRUCTURES, Structure
from frmpy.exceptions import InputError, require_size
from frmpy.likelihood import MixtureLikelihood
from frmpy.models.base import MixtureModel
from frmpy.models.reading import Arguments
from frmpy.models.spread import is_student, on_log_sds, structure_of, try_factors
from frmpy.specification import Options
from frmpy.typing import Data

# Past this, rounding error swamps the small principal axes.
_WIDEST_SD_RATIO = 1e10


class MixtureMVN(MixtureModel):
    """K multivariate normal or t classes, with a regression for each mean and each mixing logit.

    Parameters
    ----------
    endog : (n, D) array_like
        NaN where missing.
    exog : (n, m) array_like, optional
        The design of every mean, used as it is. By default an intercept.
    K : int
    model : str
        One of mclust's 14 covariance structures.
    factors : int, optional
        The number of factors in each class, in place of a structure.
    family : {"gaussian", "student"}
    **keywords
        As for `from_formula`, with a design matrix in place of each formula.
    """

    __module__ = "frmpy"
    kind = "MixtureMVN"
    structures = tuple(STRUCTURES)
    _most_parameters = 1_000_000

    def __init__(
        self,
        endog: ArrayLike,
        exog: ArrayLike | None = None,
        K: int | None = None,
        model: str = "VVV",
        *,
        factors: int | None = None,
        family: object = "gaussian",
        **keywords: object,
    ) -> None:
        arguments = _arguments(K, model, factors, family, keywords)
        super().__init__(*arguments.read_arrays(endog, {"exog": exog}))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Data,
        K: int | None = None,
        model: str = "VVV",
        D: int | None = None,
        *,
        factors: int | None = None,
        family: object = "gaussian",
        **keywords: object,
    ) -> MixtureMVN:
        """Specify a mixture of multivariate normal or t classes.

        Parameters
        ----------
        formula : str
            Such as ``"y1 + y2 ~ x"``. The right side applies to every mean ``mu<k>d<j>``.
        data : DataFrame or mapping of columns
        K : int, optional
            The number of classes: by default 2, or the number of different `labels`.
        model : str
            The covariance structure: EII, VII, EEI, VEI, EVI, VVI, EEE, VEE, EVE, VVE, EEV, VEV,
            EVV or VVV. The letters say whether volume, shape and orientation are equal across
            classes, varying, or the identity.
        D : int, optional
            The number of responses, checked against the left side.
        factors : int, optional
            In place of a structure, give each class the covariance L L' + diag(psi), with loadings
            L on this many factors and uniquenesses psi. The cost is linear in D. `equal` may hold
            "loadings", "uniquenesses", or "sigma" for both.
        family : {"gaussian", "student"}
            "student" gives multivariate t classes, with ``nu<k>`` degrees of freedom. The structure
            is then that of their scale matrices.
        **keywords
            A right side for any distributional parameter, such as ``mu2d1="~ 1"`` or
            ``theta1="~ z"``. ``mu2``, ``mud1``, ``mu`` and ``theta`` each cover a set, and the
            more specific name wins. Under VVV, VVI, EEE and EEI, ``sigma`` and its like give the
            log-SDs formulas in the same way.
        equal : list of str or tuple
            Terms or parameters that are equal across classes. Under VVV, "variances" or
            "covariances" shares only that part of the matrices. A tuple, such as
            ``("mu1d1_x", "mu3d1_x")``, ties any of `param_names` to one another.
        fixed : mapping of str to float
            Values at which to hold some of `param_names`, on the scale of ``params``. The
            intercept of a move may be ``-np.inf``, which rules that move out; so may the
            coefficient of a column of 0 and 1, which rules it out where that is 1.
        constraints : str or list of str
            Linear equations in `param_names`, written as for ``t_test``, such as
            ``"mu3d1_x = -mu1d1_x, mu1d1_z + mu2d1_z = 1"``.
        groups : str or array_like, optional
            Identifies rows that share a class, such as the visits of one person.
        transition : str, optional
            Let the class change from each row of a group to the next, as a Markov chain. This is
            the right side for the log odds of each move against staying, at the later row: "~ 1"
            for one table, or "~ C(wave)" for a table at each step. The coefficients have names
            such as ``transition1to2_Intercept``, and ``theta`` gives the first class. Without
            `groups` the rows are one series. `fit` then returns `MarkovResults`.
        transition_shared : str, optional
            Terms whose effect on arriving in a class, ``transition_to<k>``, is the same from
            every origin.
        time : str or array_like, optional
            With `transition` or a ``lag()`` in any formula, each row's place on a regular grid:
            numbers, dates or an ordered categorical. An absent time is a missed visit. By default
            the rows are in order.
        step : float or str, optional
            What one step is: a number, a pandas frequency such as "B" or "12h", or "rank", which
            makes each distinct time the next step. By default it is the shortest gap. Times that
            can be read in two ways, such as 201912 or trading days, are refused without it.
        begin : {"together", "own"}, optional
            Whether all series begin at the earliest time, so that late entrants have missed their
            first visits, or each at its own first row. It is asked for unless the times show which.
        initial : {"estimated", "stationary"}, optional
            With "stationary" the first class has the chain's stationary distribution, as in
            statsmodels, so there is no ``theta``.
        by : str, optional
            A column of observed groups, each with its own class shares and any moves.
        invariant : bool or list of str
            The responses whose parameters are the same in all those groups or, with `transition`
            and no `by`, at all times; by default all.
        labels : str or array_like
            Known classes, missing where unknown. The classes take the names and order of its
            levels, and a larger K adds classes that have no label.
        noise : bool or float
            Add a uniform class for outliers, named "noise". A number is its volume, which by
            default is that of the smallest box around the data.
        freq_weights, sampling_weights : str or array_like
        missing : {"fiml", "drop", "raise"}
            By default, rows that lack some responses are used in full.
        missing_values : list, or dict of lists by column
            Codes to read as missing, such as ``[-999]``. A value that looks like a code is
            refused unless it is named here; ``[]`` says that every value is real.
        subset : array_like
            The rows to use, as for ``data.loc``.
        eval_env : int or mapping
            Where the formulas find other names, as in statsmodels.
        """
        arguments = _arguments(K, model, factors, family, keywords)
        built = cls.from_parts(*arguments.read_formula(formula, data))
        if D not in (None, built.D):
            raise InputError(f"D={D!r}, but the left side of the formula has {built.D} responses.")
        return built

    @property
    def structure(self) -> str:
        """The name of the covariance structure; ``equal=["sigma"]`` makes every V an E."""
        if self.factors:
            return f"factors={self.factors}"
        return structure_of(self.specification, self.D).name

    @property
    def factors(self) -> int | None:
        """The number of factors in each class, if the classes are factor analysers."""
        return self.specification.options.get("factors")

    @property
    def D(self) -> int:  # noqa: N802
        """The number of responses."""
        return len(self.observations.recipe.responses)

    def variant(self, name: str, K: int) -> MixtureMVN:
        is_plain = self.specification.options.keys() == {"model"} and not self.problem.baseline
        has_log_sds = on_log_sds(self.specification.keywords)
        if K != self.K or name not in STRUCTURES or has_log_sds or not is_plain:
            return super().variant(name, K)
        # The gate and the means are most of the work of building, and no structure changes them.
        other: MixtureMVN = object.__new__(type(self))
        other.__dict__ = self.__dict__.copy()
        other.specification = replace(self.specification, options={"model": name})
        part = copy(cast(Gaussian, self.problem.likelihood.components[0]))
        part.set_structure(structure_of(other.specification, self.D))
        likelihood = MixtureLikelihood(self.problem.likelihood.latent, [part])
        require_size("parameters", len(likelihood.parameters), self._most_parameters)
        other._whole = replace(self.problem, likelihood=likelihood, label=other._label())
        other.problem = other._whole
        other._face_statsmodels()
        return other

    def _label(self) -> str:
        form = f"factors = {self.factors}" if self.factors else f'model = "{self.structure}"'
        if "student" in self.specification.options:
            form += ', family = "student"'
        return f"mixture_mvn(K = {self.K}, D = {self.D}, {form})"

    def require_enough_rows(self) -> None:
        K, D, n = self.K, self.D, self.observations.n_rows
        (part,) = self.problem.likelihood.components
        if self.observations.has_group_classes and self.nobs < K:
            super().require_enough_rows()
        if isinstance(part, FactorAnalysers):
            if n < part.rows_in_all:
                raise InputError(
                    f"Too few rows: factors={part.q} with K={K} needs at least "
                    f"{part.rows_in_all:g}, and the data have {n:g}. Use fewer factors, classes or "
                    "covariates."
                )
            return
        structure = cast(Gaussian, part).structure
        for_means = np.sum(part.rows_needed) - K * structure.spare_rows(D)

        def needed(candidate: Structure) -> float:
            return for_means + candidate.spare_rows_in_all(K, D)

        spreads, names = self.problem.sample.moments.sd, self.observations.recipe.responses
        if bulk := self.specification.options.get("student"):
            spreads = np.array(bulk["sd"])
        if structure.needs_axes and spreads.max() > _WIDEST_SD_RATIO * spreads.min():
            raise InputError(
                f"{structure.name} depends on units, and {names[spreads.argmax()]!r} "
                f"is over {_WIDEST_SD_RATIO:.0e} times as spread as {names[spreads.argmin()]!r}. "
                "Rescale them."
            )
        if n < needed(structure):
            able = ", ".join(name for name, other in STRUCTURES.items() if needed(other) <= n)
            raise InputError(
                f"Too few rows: {structure.name} with K={K} and {D} responses needs at least "
                f"{needed(structure):g}, and the data have {n:g}. "
                + (f"They can carry {able}." if able else "Use fewer classes or covariates.")
                + try_factors(K, D, min(int(n - for_means) // K - 1, 2))
            )


def _arguments(
    K: int | None, model: str, factors: int | None, family: object, keywords: Mapping[str, object]
) -> Arguments:
    """Sort the arguments of `MixtureMVN`; the number of factors is checked later."""
    if factors is not None and model != "VVV":
        raise InputError(
            f"model={model!r} and factors= each give the covariances their form; leave one out. "
            'With factors, equal=["loadings"] and equal=["uniquenesses"] share either part.'
        )
    options: Options = {"model": model}
    if factors is not None:
        options["factors"] = int(factors) if isinstance(factors, np.integer) else factors
    return Arguments(MixtureMVN.kind, K, options, keywords, student=is_student(family))
