"""Mixtures of multivariate normal classes."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from frmpy.components import Component, Gaussian
from frmpy.covariance import STRUCTURES, Structure, find_structure
from frmpy.data import Moments
from frmpy.exceptions import InputError, require_size
from frmpy.models.base import MixtureModel
from frmpy.models.keywords import MAX_PARAMETERS, Terms, read_structure
from frmpy.models.reading import Arguments
from frmpy.typing import Data

MAX_RESPONSES = 300
# Past this, rounding error swamps the small principal axes.
_WIDEST_SD_RATIO = 1e10
_KINDS = ("mu", "theta")


class MixtureMVN(MixtureModel):
    """K multivariate normal classes, with a regression for each mean and each mixing logit.

    Parameters
    ----------
    endog : (n, D) array_like
        NaN where missing.
    exog : (n, m) array_like, optional
        The design of every mean, used as it is. By default an intercept.
    K : int
    model : str
        One of mclust's 14 covariance structures.
    **keywords
        As for `from_formula`, with a design matrix in place of each formula.
    """

    __module__ = "frmpy"
    kind = "MixtureMVN"
    structures = tuple(STRUCTURES)

    def __init__(
        self,
        endog: ArrayLike,
        exog: ArrayLike | None = None,
        K: int | None = None,
        model: str = "VVV",
        **keywords: object,
    ) -> None:
        arguments = Arguments(K, {"model": model}, keywords, _KINDS)
        super().__init__(*arguments.read_arrays(endog, {"exog": exog}))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Data,
        K: int | None = None,
        model: str = "VVV",
        D: int | None = None,
        **keywords: object,
    ) -> MixtureMVN:
        """Specify a mixture of multivariate normal classes.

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
        **keywords
            A right side for any distributional parameter, such as ``mu2d1="~ 1"`` or
            ``theta1="~ z"``. ``mu2``, ``mud1``, ``mu`` and ``theta`` each cover a set, and the
            more specific name wins.
        equal : list of str
            Terms or parameters that are equal across classes.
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
        arguments = Arguments(K, {"model": model}, keywords, _KINDS)
        built = cls.from_parts(*arguments.read_formula(formula, data))
        if D not in (None, built.D):
            raise InputError(f"D={D!r}, but the left side of the formula has {built.D} responses.")
        return built

    @property
    def structure(self) -> str:
        """The name of the covariance structure; ``equal=["sigma"]`` makes every V an E."""
        name = read_structure(self.specification.options["model"]).name
        return name.replace("V", "E") if "sigma" in self.specification.equal else name

    @property
    def D(self) -> int:  # noqa: N802
        """The number of responses."""
        return len(self.observations.recipe.responses)

    def _components(self, terms: Terms, moments: Moments) -> list[Component]:
        K, D, structure = self.K, self.D, find_structure(self.structure)
        if D < 2:
            raise InputError("mixture_mvn needs two or more responses; for one, use mixture().")
        terms.is_equal("sigma")
        require_size("responses", D, MAX_RESPONSES)
        frames = {"I": 0, "E": 1, "V": K}[structure.orientation]
        require_size("correlation parameters", frames * D * (D - 1) // 2, MAX_PARAMETERS)
        names = self.observations.recipe.responses
        means = [
            [terms.predictor("mu", k, name, f"d{j}", main=True) for j, name in enumerate(names, 1)]
            for k in range(1, K + 1)
        ]
        return [Gaussian(means, structure, names, moments)]

    def _label(self) -> str:
        return f'mixture_mvn(K = {self.K}, D = {self.D}, model = "{self.structure}")'

    def require_enough_rows(self) -> None:
        K, D, n, structure = self.K, self.D, self.nobs, find_structure(self.structure)
        for_means = np.sum(
            self.problem.likelihood.components[0].rows_needed
        ) - K * structure.spare_rows(D)

        def needed(candidate: Structure) -> float:
            return for_means + candidate.spare_rows_in_all(K, D)

        spreads, names = self.problem.sample.moments.sd, self.observations.recipe.responses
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
            )
