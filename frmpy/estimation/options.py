"""The settings of a search, which each of its stages reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real

from frmpy.core.information import TOLERANCE
from frmpy.estimation.effort import MAX_STARTS
from frmpy.estimation.partition import Partition
from frmpy.exceptions import InputError, whole_number
from frmpy.linalg import Array

_STATSMODELS_NAMES = {
    "nm": "nelder-mead",
    "lbfgs": "l-bfgs-b",
    "ncg": "newton-cg",
    "newton": "trust-exact",
    "minimize": "bfgs",
}
# The order of the derivatives that each of scipy's methods takes.
DERIVATIVES = {
    **dict.fromkeys(["nelder-mead", "powell"], 0),
    **dict.fromkeys(["cg", "bfgs", "l-bfgs-b", "tnc", "slsqp"], 1),
    **dict.fromkeys(["newton-cg", "trust-ncg", "trust-exact", "trust-krylov", "trust-constr"], 2),
}


def scipy_method(method: str) -> str:
    """Return scipy's name for a method named as scipy or statsmodels names it."""
    name = _STATSMODELS_NAMES.get(str(method).lower(), str(method).lower())
    if name not in DERIVATIVES:
        names = ", ".join(sorted({*DERIVATIVES, *_STATSMODELS_NAMES}))
        raise InputError(f"method={method!r} is not available; use one of {names}.")
    return name


@dataclass(frozen=True, eq=False)
class SearchOptions:
    """Where a search begins, how hard it tries and how it is finished.

    Attributes
    ----------
    starts, allow_spurious, method, maxiter, tol, assign
        As for `MixtureModel.fit`.
    start : (P,) ndarray, optional
        Working parameters to climb from, with no search. The classes keep their order.
    partition : Partition, optional
        Likewise, classes to climb from.
    em : bool
        Whether the climb from `start` takes EM steps before scipy's.
    axes : (P, m) ndarray, optional
        Directions from `start`, each about one standard error long. They shorten the climb to a
        nearby maximum, and if m < P they confine it.
    hints : sequence of (K, M) ndarray
        Valid states. They are added to the search that would be made without them, and do not
        alter it. The result is no lower than any.
    callback : callable, optional
        Called with the working parameters after each of scipy's iterations.
    tick : callable
        Called after each stage of the work.
    """

    starts: int | None = None
    allow_spurious: bool = False
    method: str | None = None
    maxiter: int | None = None
    tol: float = TOLERANCE
    assign: str = "same"
    start: Array | None = None
    partition: Partition | None = None
    em: bool = True
    axes: Array | None = None
    hints: Sequence[Array] = ()
    callback: Callable[[Array], object] | None = None
    tick: Callable[[], object] = bool

    def __post_init__(self) -> None:
        if not (isinstance(self.tol, Real) and 0 < self.tol < 1):
            raise InputError(f"tol must lie between 0 and 1, not {self.tol!r}.")
        if self.maxiter is not None:
            whole_number("maxiter", self.maxiter, 0, 10**9)
        if self.method:
            scipy_method(self.method)
        if self.starts is not None:
            whole_number("starts", self.starts, 1, MAX_STARTS)
        if self.assign not in ("same", "best"):
            raise InputError(f'assign must be "same" or "best", not {self.assign!r}.')
