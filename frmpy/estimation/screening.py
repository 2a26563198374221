"""Tell regular maxima from degenerate and spurious ones.

A mixture's likelihood is unbounded where a class shrinks onto a few rows, and has high but
meaningless maxima near those points. The fit stays plain maximum likelihood, and solutions are
judged afterwards by how narrow each class is beside the pooled within-class spread.
"""

import numpy as np

from frmpy.components.base import NARROW
from frmpy.components.populations import ROWS_PER_DIMENSION
from frmpy.likelihood import Expectation, MixtureLikelihood
from frmpy.linalg import Array

REGULAR, SPURIOUS, DEGENERATE = range(3)

_COLLAPSED = 1e-8
# Effective rows are fractions, so a class may fall this far short of the rows that it needs.
_SLACK = 0.5


def screen(likelihood: MixtureLikelihood, expectation: Expectation, exact: bool) -> Array:
    """Return the verdict (S,) on each start; unless `exact`, only DEGENERATE is reliable."""
    counts = expectation.counts
    verdict = np.zeros(len(counts), dtype=int)
    for i, part in enumerate(likelihood.components, 1):
        support = part.diagnostics(expectation.kernels[i], expectation.stats[i], counts, exact)
        rows, narrowness, too_fine = support
        if likelihood.pseudo_weight:  # the prior itself keeps classes from shrinking
            verdict[np.broadcast_to(narrowness == 0, counts.shape).any(1)] = DEGENERATE
            continue
        degenerate = (narrowness < _COLLAPSED) | (rows < part.rows_needed - _SLACK)
        few = rows < ROWS_PER_DIMENSION * (len(part.columns) + 1)
        # With no row to spare, a class merely repeats its rows: one outlier, say.
        spurious = ((narrowness < NARROW) & few) | too_fine | (rows < part.rows_needed + _SLACK)
        own = np.where(degenerate, DEGENERATE, spurious & (likelihood.K > 1))
        verdict = np.maximum(verdict, own.max(1))
    return verdict


def diagnose(likelihood: MixtureLikelihood, state: Array, expectation: Expectation) -> str:
    """Say what is wrong with a state (K, M) that is not regular, given its E-step."""
    counts, states = expectation.counts, likelihood.split_state(state)
    findings = []
    for i, part in enumerate(likelihood.components, 1):
        support = part.diagnostics(expectation.kernels[i], expectation.stats[i], counts, True)
        narrowness = np.nan_to_num(np.broadcast_to(support.narrowness, counts.shape)[0], nan=1.0)
        findings.append((narrowness.min(), i, int(narrowness.argmin())))
    narrowness, i, k = min(findings)
    if narrowness < NARROW:
        part = likelihood.parts[i]
        return f"a class collapses onto {part.describe_collapse(states[i], k)}. {part.remedy}"
    return (
        "a class keeps too few rows for its own parameters. "
        "Try fewer classes, a simpler model, or fit(prior=1)"
    )
