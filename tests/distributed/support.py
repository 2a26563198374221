import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

# The bytes of data that a worker of the tests' cluster holds before it spills to disk.
WORKER_ROOM = 1_000_000


def split(frame, *edges):
    """The frame as a Dask one, cut at these rows; a repeated edge makes an empty partition."""
    bounds = zip([0, *edges], [*edges, len(frame)], strict=True)
    return dd.from_map(frame.iloc.__getitem__, [slice(*b) for b in bounds], meta=frame.iloc[:0])


def assert_same_fit(ours, reference):
    assert ours.llf == pytest.approx(reference.llf, rel=1e-9)
    assert ours.nobs == pytest.approx(reference.nobs, rel=1e-12)
    pd.testing.assert_series_equal(ours.bse, reference.bse, rtol=1e-4)
    assert np.abs((ours.params - reference.params) / reference.bse).max() < 1e-3


def assert_same_model(ours, reference):
    """Compare two models without the noise of an optimiser, at an arbitrary point."""
    assert ours.param_names == reference.param_names
    assert ours.observations.dropped == reference.observations.dropped
    assert ours.nobs == pytest.approx(reference.nobs, rel=1e-12)
    params = np.random.default_rng(0).normal(0, 0.3, reference.nparams)
    assert ours.loglike(params) == pytest.approx(reference.loglike(params), rel=1e-10)
    np.testing.assert_allclose(ours.score(params), reference.score(params), rtol=1e-7, atol=1e-7)
