"""With seven classes and long names, no text is cut off or lies over other text or a panel."""

from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import frmpy.formula.api as fmf
from frmpy.plots import style

NAMES = [f"Class number {k} of those who earn between $5 and $10" for k in range(7)]
COLUMNS = [f"depressive_symptoms_total_score_at_wave_{j}" for j in range(4)]


@cache
def seven(kind):
    rng, classes = np.random.default_rng(0), np.arange(700) % 7
    y = rng.normal(size=(700, 4)) + 4 * rng.normal(size=(7, 4))[classes]
    data = pd.DataFrame(y, columns=COLUMNS).assign(x=rng.normal(size=700), g=np.arange(700) % 140)
    if kind == "wide":
        model = fmf.mixture_mvn(" + ".join(COLUMNS) + " ~ x", data, K=7, model="EEI")
    else:
        model = fmf.mixture(f"{COLUMNS[0]} ~ x", data, K=7, groups="g")
    return model.fit(start_classes=classes).relabel(names=NAMES)


@pytest.mark.parametrize(
    ("kind", "plot", "options"),
    [
        ("wide", "pairs", {}),
        ("wide", "profiles", {}),
        ("wide", "means", {}),
        ("wide", "trajectories", {"by_class": True, "data": False}),
        ("long", "trajectories", {"data": False}),
    ],
)
def test_nothing_overlaps_or_leaves_the_figure(kind, plot, options):
    figure = np.ravel(getattr(seven(kind), f"plot_{plot}")(**options))[0].figure
    figure.draw_without_rendering()
    axes = [ax for ax in figure.axes if ax.axison]
    parts = [*figure.legends, *filter(None, (ax.get_legend() for ax in figure.axes))]
    for ax in axes:
        words = [ax.title, ax.xaxis.label, ax.yaxis.label]
        words += [tick for tick in ax.get_xticklabels() if "_" in tick.get_text()]
        parts += [ax, *(word for word in words if word.get_text() and word.get_visible())]
    boxes = [part.get_window_extent().padded(-1) for part in parts]
    assert not [pair for pair in combinations(boxes, 2) if pair[0].overlaps(pair[1])]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert min(style.inches(ax).min() for ax in axes) > 1.2


def test_classes_differ_without_colour():
    assert len({style.marker(k) for k in range(7)}) == 7
    assert len({style.line(k)["linestyle"] for k in range(7)}) == 7


def test_names_break_at_underscores_and_keep_their_ends():
    assert style.text("hours_of_sleep a night", 10) == "hours_of_\nsleep a\nnight"
    assert style.text("word " * 30 + "17", 10).endswith("17")
