"""How the inner loops are compiled and cached, and the notice that says so."""

import sys
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import TypeVar, cast

import numpy as np
from llvmlite.ir import IRBuilder, Value
from numba import njit
from numba.core import event, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from frmpy.compiled.layouts import Floats

Function = TypeVar("Function", bound=Callable[..., object])

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    # Sums may be reordered, so that they vectorise. Full fastmath would assume away our NaNs.
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    # Nothing is allocated, and counting references to views would cost more than a small M-step.
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_VERSION = sha256(_SOURCES).hexdigest()[:8]


def jit(function: Function) -> Function:
    """Compile a function at its first call, and keep the result on disk."""
    # numba names its cache by this, and would not itself notice a change in a callee's file.
    function.__qualname__ += f"_{_VERSION}"
    dispatcher = njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # neither the package nor the user's cache folder is writable
        dispatcher.enable_caching()
    return cast(Function, dispatcher)


def inner(function: Function) -> Function:
    """Compile a function that only compiled code may call, which takes less time."""
    return cast(Function, njit(no_cpython_wrapper=True, **_OPTIONS)(function))


@njit(no_cpython_wrapper=True, **_OPTIONS | {"_nrt": True})  # which numba's dot needs
def multiply(left: Floats, right: Floats, product: Floats) -> None:
    """Fill in a matrix product by BLAS. `right` may be a transpose."""
    np.dot(left, right, product)


@intrinsic
def offset(_: object, position: types.Integer) -> tuple[Signature, Callable[..., object]]:
    """Return a position that is known not to be negative, which spares a test at each use of it."""

    def clear_sign(_: object, builder: IRBuilder, __: object, given: list[Value]) -> object:
        return builder.and_(given[0], given[0].type(2**62 - 1))

    return types.intp(types.intp), clear_sign


def _marker(*attributes: str) -> Callable[[], None]:
    """Return a function whose call gives the compiled function around it some LLVM attributes."""

    def mark(context: BaseContext, builder: IRBuilder, *_: object) -> object:
        for attribute in attributes:
            builder.function.attributes.add(attribute)
        return context.get_dummy_value()

    return cast(Callable[[], None], intrinsic(lambda _: (types.void(), mark)))


# Not to unroll or inline a function runs a little faster, and halves the time that LLVM takes.
short_loops = _marker("optsize", "noinline")
# Where every loop is over a few numbers, the masks and gathers of vectors cost more than they save.
tiny_loops = _marker("optsize", "noinline", "noimplicitfloat")


class _Notice(event.Listener):
    """Explains the pause on a terminal, when the first function is missing from the cache."""

    is_due = True

    def on_start(self, compiling: event.Event) -> None:
        if self.is_due and compiling.data["dispatcher"].__module__.startswith(f"{__package__}."):
            self.is_due = False
            if sys.stderr is not None and sys.stderr.isatty():
                print(
                    "frmpy is compiling its inner loops, once, for some seconds.", file=sys.stderr
                )

    def on_end(self, compiling: event.Event) -> None:
        pass


event.register("numba:compile", _Notice())
