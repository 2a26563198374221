"""Habits from other packages get an error that says what to write."""

import inspect

import pytest

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError

SLEEP = frmpy.datasets.load("sleepstudy").assign(late=lambda d: d["Days"].gt(4).map(str))
ONE, TWO = "Reaction ~ Days", "Reaction + Days ~ 1"

MISTAKES = [
    ("Did you mean K=3", lambda: frmpy.MixtureMVN(SLEEP[["Reaction", "Days"]], 3)),
    ("Did you mean K=3", lambda: frmpy.LCA(SLEEP[["late", "Days"]], 3)),
    ("Did you mean K=3", lambda: frmpy.Mixture(SLEEP["Days"], 3)),
    ("'Days' is both", lambda: fmf.lca("late + Days ~ Days", SLEEP)),
    ("'Days' is both", lambda: fmf.mixture_mvn(TWO, SLEEP, theta="~ I(Days > 2)")),
    ("'Days' is both", lambda: frmpy.Mixture(SLEEP["Days"], SLEEP[["Days", "Reaction"]])),
    ("Use K=", lambda: fmf.mixture(ONE, SLEEP, k=3)),
    ("Use K=", lambda: frmpy.MixtureMVN.select(TWO, SLEEP, G=3)),
    ("Use freq_weights=", lambda: frmpy.Mixture(SLEEP["Days"], weights=SLEEP["Days"])),
    ("Use rng=", lambda: fmf.mixture(ONE, SLEEP).fit(seed=1)),
    ("lists the arguments", lambda: fmf.mixture(ONE, SLEEP).fit(other=1)),
    ('groups="Subject"', lambda: fmf.mixture(ONE + " | Subject", SLEEP)),
    ("responses on its left", lambda: fmf.lca("~ late + Days", SLEEP)),
    ("select", lambda: fmf.mixture(ONE, SLEEP, K=range(1, 4))),
    ('model="VVV"', lambda: fmf.mixture_mvn(TWO, SLEEP, model="full")),
    ("for one response", lambda: frmpy.MixtureMVN.select(TWO, SLEEP, model=["V"])),
    ("ngroup", lambda: fmf.mixture(ONE, SLEEP, groups=["late", "Subject"])),
    ("late == 'True'", lambda: fmf.mixture("late ~ Reaction", SLEEP, family="binomial")),
    ("formula comes first", lambda: fmf.mixture(SLEEP, ONE)),
    ("formula comes first", lambda: frmpy.LCA.select(SLEEP, TWO)),
]


@pytest.mark.parametrize(("advice", "mistake"), MISTAKES)
def test_advice(advice, mistake):
    with pytest.raises(InputError, match=advice):
        mistake()


def test_change_may_be_regressed_on_its_baseline():
    assert fmf.mixture("I(Reaction - Days) ~ Days", SLEEP).nobs == 180


def test_groups_may_name_the_index():
    indexed = SLEEP.set_index("Subject")
    results = fmf.mixture(ONE, indexed, groups="Subject").fit(starts=1)
    expected = fmf.mixture(ONE, SLEEP, groups="Subject").fit(starts=1).classify()
    assert results.classify(indexed).equals(expected)


def test_help_shows_annotations_as_written():
    assert "start_params: 'Params | None'" in str(inspect.signature(frmpy.Mixture.fit))
