"""A spike within one population is spurious, as it is when that population is fitted alone."""

import warnings

import numpy as np
import pandas as pd
import pytest

import frmpy
import frmpy.formula.api as fmf

FREE = {"by": "site", "invariant": False}
MODELS = {
    "one response": lambda d, **more: fmf.mixture("a ~ 1", d, **more),
    "profiles": lambda d, **more: fmf.mixture_mvn("a + b ~ 1", d, model="VVI", **more),
    "random effects": lambda d, **more: fmf.mixture(
        "a ~ 1", d, groups="id", re_formula="~ 1", **more
    ),
}


def sites(odd, rows, sd):
    """In the odd site the second class has only so many rows, with this SD."""
    rng = np.random.default_rng(0)
    site, at = np.divmod(np.arange(360), 120)
    second = np.where(site == odd, at < rows, at < 60)
    a, b = 9 * second + rng.normal(size=(2, 360)) * np.where(second & (site == odd), sd, 1)
    person = np.arange(360) // 2
    a += rng.normal(size=180)[person] * np.where(second & (site == odd), sd, 0.5)
    return pd.DataFrame({"a": a, "b": b, "site": site, "second": second, "id": person})


def is_spurious(model):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(start_classes="second")
    return any(warning.category is frmpy.SpuriousFitWarning for warning in caught)


@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize(
    ("odd", "rows", "sd", "expected"),
    [(0, 8, 0.02, True), (2, 8, 0.02, True), (1, 8, 1.0, False), (1, 30, 0.02, False)],
)
def test_each_site_is_judged_as_it_would_be_alone(build, odd, rows, sd, expected):
    data = sites(odd, rows, sd)
    alone = is_spurious(build(data[data["site"] == odd]))
    assert is_spurious(build(data, **FREE)) == alone == expected
