"""When the inner loops are compiled, where they are kept, and what the user sees of it."""

import os
import subprocess
import sys

import pytest

from frmpy.compiled import jit
from tests.cases import BUILDERS, fitted

# A small function stands for the rest, which would take some seconds.
INVERSE = (
    "import numpy as np; from frmpy.linalg import invert; print(invert(2 * np.eye(2))[0][0, 0])"
)
TERMINAL = "import sys; sys.stderr.isatty = lambda: True; "


def run(script, **environment):
    command = [sys.executable, "-W", "error::UserWarning", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip(), done.stderr


def test_importing_frmpy_does_not_import_numba():
    assert run("import sys, frmpy.formula.api; print('numba' in sys.modules)")[0] == "False"


def test_a_terminal_is_told_of_compiling_once_and_only_when_it_happens(tmp_path):
    first, again = (run(TERMINAL + INVERSE, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert first[0] == again[0] == "0.5"
    assert first[1].count("compiling") == first[1].count("\n") == 1
    assert not again[1]


def test_it_works_in_silence_where_no_folder_can_be_written():
    refuse = "import tempfile, numba; tempfile.TemporaryFile = lambda **_: open('/', 'w'); "
    assert run(refuse + INVERSE) == ("0.5", "")


@pytest.mark.parametrize("name", BUILDERS)
def test_no_model_has_a_function_compiled_again_for_another_layout(name):
    fitted(name).bse, fitted(name).mixture_probs()
    modules = [module for key, module in sys.modules.items() if key.startswith(jit.__package__)]
    for function in (x for module in modules for x in vars(module).values()):
        for signature in getattr(function, "signatures", ()):
            if "readonly" in (text := str(signature)) or "'A'" in text:
                pytest.fail(f"{function.__name__} was compiled for {text}")
