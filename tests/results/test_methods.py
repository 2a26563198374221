"""A function of a fit, once the results offer it, behaves as a method written in the class."""

import inspect
import pickle
import pydoc

import pytest
from numpy.testing import assert_allclose

import frmpy
import frmpy.formula.api as fmf

METHODS = [
    (name, member)
    for results in (frmpy.MixtureResults, frmpy.MarkovResults)
    for name, member in inspect.getmembers(results, inspect.isfunction)
    if hasattr(member, "__wrapped__")
]


@pytest.fixture(scope="module")
def results():
    return fmf.mixture("waiting ~ 1", frmpy.datasets.load("faithful")).fit(n_jobs=1)


def test_each_has_its_own_name_and_docs_and_takes_self():
    assert len(METHODS) > 20
    for name, member in METHODS:
        assert member.__name__ == name
        assert member.__doc__
        assert next(iter(inspect.signature(member).parameters)) == "self"


def test_help_shows_the_arguments_and_the_docs(results):
    shown = pydoc.render_doc(results.plot_density, renderer=pydoc.plaintext)
    assert "plot_density(response=None, *, ax=None)" in shown
    assert "Plot a histogram of one response" in shown


def test_a_method_can_be_sent_to_another_process(results):
    assert_allclose(pickle.loads(pickle.dumps(results.cdf))(), results.cdf())


def test_stepwise_formulas_see_the_callers_own_functions(results):
    def halved(x):
        return x / 2

    whole, half = results.distal("eruptions"), results.distal("halved(eruptions)")
    assert_allclose(half.params.iloc[:2], whole.params.iloc[:2] / 2)
    whole = results.membership("~ eruptions", "naive")
    half = results.membership("~ halved(eruptions)", "naive")
    assert half.params.iloc[1] == pytest.approx(2 * whole.params.iloc[1], rel=1e-3)
