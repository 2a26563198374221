"""Settings for all the tests."""

import gc
import os

import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="session")
def _one_thread_for_each_worker():
    """Under ``pytest -n auto`` every core has a worker, so BLAS threads would only wait."""
    with threadpool_limits(1 if "PYTEST_XDIST_WORKER" in os.environ else None):
        yield


def pytest_collection_finish():
    """Spare the garbage collector the modules and the thousands of tests, which all stay."""
    gc.freeze()
    gc.set_threshold(20_000)
