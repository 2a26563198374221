"""The inner loops, compiled by numba: pure functions of arrays that release the GIL.

Reach a module as an attribute, as in ``compiled.bayes.normalise``. It is imported on first use, so
``import frmpy`` does not import numba. Only `layouts` may be imported directly.

A function here allocates nothing and raises nothing. Its caller passes every array, writable and
C-contiguous, since numba would compile the function again for any other layout. Failure is NaN.
"""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from frmpy.compiled import (
        bayes,
        chains,
        closed_form,
        covariances,
        gamma,
        gaps,
        intervals,
        items,
        matrices,
        normal,
        runs,
        starts,
    )
else:

    def __getattr__(name: str) -> ModuleType:
        if not find_spec(f"{__name__}.{name}"):  # as when inspect or doctest probes the package
            raise AttributeError(name)
        return import_module(f"{__name__}.{name}")
