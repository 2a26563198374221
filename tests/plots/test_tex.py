"""Under matplotlib's ``text.usetex``, labels are still plain text."""

import re

import matplotlib
import pytest
from matplotlib.text import Text

import frmpy.formula.api as fmf
from tests.cases import simulated

NAME = "a_b & c^2 ≥ 5% #β"
SAFE = r"\\[&%#_]|\\ensuremath\{\\\w+\}|\\textasciicircum\{\}|^\$.*\$$"


def figures():
    data = simulated().assign(**{NAME: lambda d: d["y1"]})
    data["level"] = data["i1"].map({0: NAME, 1: "none"})
    names, named = [NAME, "50%"], f"Q({NAME!r})"
    profiles = fmf.mixture_mvn(f"{named} + y2 + y3 ~ 1", data).fit(starts=1).relabel(names=names)
    yield from (profiles.plot_pairs, profiles.plot_profiles, profiles.plot_projection)
    yield profiles.plot_uncertainty
    line = fmf.mixture(f"y2 ~ {named} + level", data, theta="~ level").fit(starts=1)
    yield from (lambda: line.plot_means(NAME), line.plot_probs, line.plot_diagnostics)
    yield fmf.mixture("scale ~ 1", data, censored=(-0.75, 8.5)).fit(starts=1).plot_density
    yield fmf.lca("level + i2 + i3 + i4 ~ 1", data).fit(starts=1).relabel(names=names).plot_items
    chain = fmf.mixture(f"{named} ~ 1", data, transition="~ 1").fit(starts=1).relabel(names=names)
    yield from (chain.plot_transitions, chain.plot_series)
    yield fmf.select("y1 ~ 1", data, K=[1, 2], starts=1, n_jobs=1).plot


@pytest.mark.filterwarnings("ignore")
def test_no_label_leaves_a_special_character_active(monkeypatch):
    # Measuring a label would run LaTeX once for each.
    measure = "matplotlib.texmanager.TexManager.get_text_width_height_descent"
    monkeypatch.setattr(measure, lambda *args, **keywords: (40.0, 10.0, 2.0))
    with matplotlib.rc_context({"text.usetex": True}):
        for draw in figures():
            axes = draw()
            figure = (axes.flat[0] if hasattr(axes, "flat") else axes).figure
            for text in figure.findobj(Text):
                assert not re.search("[&%#_^$]|[^\0-~…]", re.sub(SAFE, "", text.get_text()))
