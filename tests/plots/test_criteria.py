import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from frmpy import InputError
from frmpy.plots import plot_criteria

TABLE = pd.DataFrame(
    {
        "model": ["EEE"] * 3 + ["VVV"] * 3,
        "K": [1, 2, 3] * 2,
        "aic": [25, 15, 11, 25, 5, np.nan],
        "bic": [30, 20, 22, 30, 18, np.nan],
        "entropy": [np.nan, 0.7, 0.9, np.nan, 0.8, np.nan],
    }
)


def lines(ax):
    return {line.get_label(): line.get_ydata() for line in ax.lines}


def rings(ax):
    return [ring.get_offsets()[0].tolist() for ring in ax.collections]


def test_a_line_for_each_model_with_gaps_and_the_best_marked():
    ax = plot_criteria(TABLE)
    assert_array_equal(lines(ax)["EEE"], [30, 20, 22])
    assert_array_equal(lines(ax)["VVV"], [30, 18, np.nan])
    assert rings(ax) == [[2, 18]]
    assert rings(plot_criteria(TABLE, "entropy")) == [[3, 0.9]]


def test_one_model_shows_every_criterion_unless_given_a_list():
    ax = plot_criteria(TABLE[:3])
    assert list(lines(ax)) == ["AIC", "BIC"]
    assert rings(ax) == [[3, 11], [2, 20]]
    assert ax.get_title("left") == "Best by BIC: K = 2"
    assert list(lines(plot_criteria(TABLE[:3], ["aic"]))) == ["AIC"]


def test_a_hopeless_model_is_cut_off_and_named():
    ax = plot_criteria(pd.concat([TABLE, TABLE[:3].assign(model="EII", bic=5000)]))
    assert 30 < ax.get_ylim()[1] < 100
    assert "EII (off the top)" in [entry.get_text() for entry in ax.get_legend().get_texts()]


def test_alternatives_have_panels_or_else_share_the_callers_axes():
    shapes = {"flat": TABLE, "sloped": TABLE.assign(bic=TABLE["bic"] - 3)}
    table = pd.concat(shapes, names=["formula"]).reset_index("formula")
    flat, sloped = plot_criteria(table)
    assert [ax.get_title("left") for ax in (flat, sloped)] == ["formula: flat", "formula: sloped"]
    assert_array_equal(lines(sloped)["EEE"], [27, 17, 19])
    assert (rings(flat), rings(sloped)) == ([], [[2, 15]])
    assert list(lines(plot_criteria(table[table["model"] == "EEE"]))) == list(shapes)
    flat.clear()
    assert len(lines(plot_criteria(table, ax=flat))) == 4
    assert flat.get_title("left") == "Best: sloped, VVV, K = 2"


@pytest.mark.parametrize(
    ("table", "criterion", "message"),
    [
        (TABLE, "dic", "'dic'"),
        (TABLE, ["aic", "bic"], "single model"),
        (TABLE[5:], "bic", "No row"),
        (TABLE.drop(columns="K"), "bic", "'K'"),
        (pd.concat([TABLE, TABLE]), "bic", "two rows"),
    ],
)
def test_refusals(table, criterion, message):
    with pytest.raises(InputError, match=message):
        plot_criteria(table, criterion)
