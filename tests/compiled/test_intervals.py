"""The normal distribution on intervals, against scipy's truncated normal."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from frmpy import compiled


def test_probabilities_and_moments_hold_in_both_tails():
    low = np.array([-np.inf, -np.inf, -9.0, -0.5, 0.0, 0.3, 8.0, 2.0, -np.inf])
    high = np.array([-7.0, 0.0, -8.5, 0.25, 1.0, 0.301, 9.0, np.inf, np.inf])
    limits, found = 1 + 2 * np.array([[low], [high]]), np.empty((3, 1, 1, len(low)))
    compiled.intervals.evaluate(limits, np.ones((1, 1, len(low))), np.log([[2.0]]), found)
    inside, point = stats.truncnorm(low, high), np.clip(0.0, low + 1e-4, high - 1e-4)
    logs = stats.norm.logpdf(point) - inside.logpdf(point)
    expected = logs, inside.mean(), inside.var() + inside.mean() ** 2
    assert_allclose(found[:, 0, 0], expected, rtol=1e-7, atol=1e-9)
