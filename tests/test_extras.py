import sys

import numpy as np
import pytest

from frmpy.exceptions import require


def test_an_installed_module_is_returned():
    assert require("numpy.linalg", "any") is np.linalg


def test_a_missing_module_names_its_package_and_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    with pytest.raises(ImportError, match=r"pip install scikit-learn.*\[sklearn\]"):
        require("sklearn.base", "sklearn")
