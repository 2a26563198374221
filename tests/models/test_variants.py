import numpy as np
import pytest
from numpy.testing import assert_allclose

import frmpy
import frmpy.formula.api as fmf
from frmpy.covariance import STRUCTURES

AIR = frmpy.datasets.load("airquality")


@pytest.mark.parametrize(
    "keywords",
    [{}, {"equal": ["sigma", "Temp"]}, {"theta": "~ Temp"}, {"mu2": "~ 1"}, {"noise": True}],
    ids=str,
)
def test_a_model_of_another_structure_is_the_one_built_directly(keywords):
    def build(name):
        return fmf.mixture_mvn("Ozone + Wind ~ Temp", AIR, K=2, model=name, **keywords)

    first = model = build("VVV")
    for name in STRUCTURES:
        model, direct = model.variant(name, 2), build(name)
        assert (repr(model), model.exog_names) == (repr(direct), direct.exog_names)
        params = np.linspace(0.1, 0.9, direct.nparams)
        assert_allclose(model.score(params), direct.score(params))
    assert first.variant("EII", 2).nparams < first.nparams == direct.nparams
    assert first.loglike(params) == direct.loglike(params)
