"""Tell regular maxima from degenerate and spurious ones.

A mixture's likelihood is unbounded where a class shrinks onto a few rows, and has high but
meaningless maxima near those points. The fit stays plain maximum likelihood, and solutions are
judged afterwards by how narrow each class is beside the pooled within-class spread.
"""

import numpy as np

from frmpy import compiled
from frmpy.compiled.layouts import NARROW, dense
from frmpy.likelihood import Expectation, MixtureLikelihood
from frmpy.linalg import Array


def screen(likelihood: MixtureLikelihood, expectation: Expectation) -> Array:
    """Return the verdict (S,) on each start, by the rule in `compiled.runs.screen`."""
    counts = dense(expectation.counts)
    verdicts, has_prior = np.zeros(len(counts), np.int64), likelihood.pseudo_weight > 0
    K, parts = likelihood.regular_classes, likelihood.components
    # These pass a noise class, which cannot collapse.
    rows, complete, narrowness = np.full((3, *counts.shape), np.inf)
    complete[:] = expectation.complete
    too_fine, needed = np.zeros(counts.shape, bool), np.zeros(counts.shape[1])
    for part, found in zip(parts, likelihood.diagnostics(expectation), strict=True):
        rows[:, :K], narrowness[:, :K], too_fine[:, :K], needed[:K] = *found, part.rows_needed
        limits = needed, len(part.columns), bool(has_prior)
        compiled.runs.screen(counts, rows, complete, narrowness, too_fine, *limits, verdicts)
    return verdicts


def diagnose(likelihood: MixtureLikelihood, state: Array, expectation: Expectation) -> str:
    """Say what a class of a state (K, M) collapses onto, given its E-step; "" if none is narrow."""
    findings = []
    for i, found in enumerate(likelihood.diagnostics(expectation)):
        narrowness = np.nan_to_num(np.broadcast_to(found.narrowness, found.rows.shape)[0], nan=1.0)
        findings.append((narrowness.min(), i, int(narrowness.argmin())))
    least, i, k = min(findings)
    if not least < NARROW:
        return ""
    part, piece = likelihood.with_states(state)[i]
    return f"a class collapses onto {part.describe_collapse(piece, k)}. {part.remedy}"
