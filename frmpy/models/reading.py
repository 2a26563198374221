"""From a model's arguments, with formulas or with arrays, to observations and a specification."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from frmpy import design, distributed
from frmpy.data import INTERCEPT
from frmpy.design.rows import WEIGHTS
from frmpy.exceptions import FormulaError, InputError
from frmpy.models.keywords import as_names, is_dpar_keyword
from frmpy.observations import Observations
from frmpy.specification import Options, Specification

# The keywords that every model's `from_formula` takes, as an error message lists them.
COMMON_KEYWORDS = ("equal", *WEIGHTS, "missing", "subset")


class Arguments:
    """What a model was given besides its data and main formula, sorted by purpose.

    Parameters
    ----------
    options : mapping
        As in `Specification`.
    keywords : mapping
        The caller's ``**keywords``.
    stems : iterable of str
        Those of the model's distributional parameters, such as "mu".
    extras : mapping, optional
        The model's own values for each row, such as "groups".
    categorical : callable, optional
        Says by name whether a response is a categorical item.
    """

    def __init__(
        self,
        K: int,
        options: Options,
        keywords: Mapping[str, Any],
        stems: Iterable[str],
        extras: Mapping[str, Any] | None = None,
        categorical: Callable[[str], bool] | None = None,
    ) -> None:
        self._K, self._options, self._categorical = K, options, categorical
        rest = dict(keywords)
        self._equal = as_names(rest.pop("equal", None))
        self._missing = rest.pop("missing", "fiml")
        self._extras = {**(extras or {}), **{role: rest.pop(role, None) for role in WEIGHTS}}
        self._others = {name: x for name, x in rest.items() if not is_dpar_keyword(name, stems)}
        self._dpars = {n: x for n, x in rest.items() if n not in self._others and x is not None}

    def read_formula(
        self, formula: str, data: Any, sides: Sequence[str] = ()
    ) -> tuple[Observations, Specification]:
        """Read the data for a formula, and for any further right `sides` that the options name.

        Call this from `from_formula` itself: the user's variables are found by counting frames.
        """
        if isinstance(data, str) and not isinstance(formula, str):
            raise InputError(f"The formula comes first and the data second: ({data!r}, data).")
        others = dict(self._others)
        eval_env, subset = others.pop("eval_env", 0), others.pop("subset", None)
        namespace = design.capture(eval_env, reference=2)
        data_name = _name_in_caller(data, eval_env, reference=2)
        left, main = design.split_formula(formula)
        if not left:
            raise FormulaError(f"The formula {formula!r} needs responses on its left: 'y ~ x'.")
        keys = {name: design.right_side(text) for name, text in self._dpars.items()}
        specification = self._specify(formula, main, keys, others, data_name)
        rights = [main, *keys.values(), *sides]
        if distributed.is_dask_frame(data):
            observations = distributed.observe(
                data, subset, left, rights, namespace, **self._row_options
            )
            return observations, specification
        frame = design.as_frame(data)
        frame = frame if subset is None else frame.loc[subset]
        recipe, table = design.learn(frame, left, rights, namespace=namespace, **self._row_options)
        return Observations(recipe, table, frame), specification

    def read_arrays(
        self, endog: ArrayLike, designs: Mapping[str, Any]
    ) -> tuple[Observations, Specification]:
        """Read responses and design matrices, of which the main one is "exog"."""
        if formulas := [name for name, x in self._dpars.items() if isinstance(x, str)]:
            raise InputError(
                f"{formulas[0]}= takes a design matrix here; for a formula use from_formula."
            )
        main = INTERCEPT if designs["exog"] is None else "exog"
        specification = self._specify(None, main, {n: n for n in self._dpars}, self._others)
        recipe, table = design.learn_arrays(endog, {**designs, **self._dpars}, **self._row_options)
        return Observations(recipe, table), specification

    @property
    def _row_options(self) -> dict[str, Any]:
        return {"categorical": self._categorical, "extras": self._extras, "missing": self._missing}

    def _specify(
        self,
        formula: str | None,
        main: str,
        keys: dict[str, str],
        unknown: Iterable[str],
        data_name: str = "data",
    ) -> Specification:
        # Unknown keywords are refused by `Terms`, which by then can list the valid ones.
        keys = keys | dict.fromkeys(unknown, INTERCEPT)
        return Specification(self._K, formula, main, keys, self._equal, self._options, data_name)


def _name_in_caller(data: Any, eval_env: Any, reference: int) -> str:
    """Return the user's name for the data, from the frame that `design.capture` would read."""
    if type(eval_env) is not int or eval_env < 0:
        return "data"
    variables = sys._getframe(eval_env + reference + 1).f_locals.items()
    return next((name for name, x in variables if x is data and name[0] != "_"), "data")
