"""Fits on a cluster of two worker processes."""

import os

import dask
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from dask.distributed import get_task_stream, get_worker

import frmpy
import frmpy.formula.api as fmf
from frmpy.parallel import run_tasks
from tests.cases import BUILDERS, simulated
from tests.distributed.support import WORKER_ROOM, assert_same_fit


@pytest.fixture(scope="module")
def frame():
    """Enough rows that the search begins on a sample."""
    return simulated(6000)


@pytest.fixture(scope="module")
def parquet(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(frame, npartitions=4).to_parquet(folder)
    return dd.read_parquet(folder)


def _held(client):
    """The number of partitions that each worker holds."""
    return {worker: len(keys) for worker, keys in client.has_what().items()}


@pytest.mark.parametrize("name", ["VVV missing", "poisson", "items"])
def test_a_fit_equals_that_in_memory(client, frame, parquet, name):
    ours, reference = BUILDERS[name](parquet).fit(), BUILDERS[name](frame).fit()
    assert_same_fit(ours, reference)
    assert sum(_held(client).values()) >= 4
    pd.testing.assert_frame_equal(
        ours.mixture_probs().compute(), reference.mixture_probs(), atol=1e-4
    )


def test_data_that_the_workers_must_spill_to_disk(client):
    def partition(seed):
        rng = np.random.default_rng(seed)
        values = rng.normal(size=(20_000, 4)) + 3 * rng.integers(2, size=(20_000, 1))
        return pd.DataFrame(values, columns=["y1", "y2", "y3", "y4"])

    data, size = dd.from_map(partition, range(12)), 12 * 20_000 * 4 * 8
    ours, reference = (
        fmf.mixture_mvn("y1 + y2 + y3 + y4 ~ 1", rows).fit(starts=1)
        for rows in (data, data.compute())
    )
    assert_same_fit(ours, reference)
    spilled = sum(client.run(lambda dask_worker: dask_worker.data.spilled_total.memory).values())
    # The prepared rows, with their weights and constants, are all that is held.
    assert size - 2 * WORKER_ROOM < spilled < 2 * size


def test_the_scheduler_changes_no_digit(client, parquet):
    model = BUILDERS["own family"](parquet)
    params = np.linspace(0, 1, model.nparams)
    on_workers = model.score(params)
    # A model goes on working without the client that holds its rows.
    with dask.config.set(scheduler="threads"):
        np.testing.assert_array_equal(model.score(params), on_workers)


def test_the_callers_functions_reach_the_workers(client, frame, parquet):
    variables = {"curvature": lambda x: np.tanh(x / width)}
    width = 2.0
    ours, reference = (
        fmf.mixture("y1 ~ center(curvature(x))", data, eval_env=variables).fit(starts=1)
        for data in (parquet, frame)
    )
    assert_same_fit(ours, reference)
    pd.testing.assert_series_equal(reference.predict(parquet).compute(), reference.predict(frame))


def test_select_on_a_dask_frame(client, frame, parquet):
    def select(data):
        return frmpy.MixtureMVN.select("y1 + y2 ~ x", data, K=[1, 2], model="VVV", starts=1)

    # The cells must stay in this process, with the frame, even when joblib could send them away.
    with joblib.parallel_config(backend="dask", client=client):
        ours = select(parquet)
    reference = select(frame)
    np.testing.assert_allclose(ours.table["llf"], reference.table["llf"], rtol=1e-9)


def test_tasks_spread_through_joblib(client):
    def where(task):
        return task, get_worker().address

    with joblib.parallel_config(backend="dask", client=client):
        tasks, workers = zip(*run_tasks(where, range(20), None), strict=True)
    assert tasks == tuple(range(20))
    assert set(workers) == set(client.has_what())


@pytest.mark.parametrize("name", ["own family", "VVV"])
def test_a_bootstrap_gives_the_same_results_on_dask_workers(client, name):
    def job(data):
        return BUILDERS[name](data).fit(starts=1).bootstrap(8).params

    expected = job(simulated())
    with joblib.parallel_config(backend="dask", client=client), get_task_stream(client) as stream:
        spread = job(simulated())
    assert stream.data
    pd.testing.assert_frame_equal(spread, expected, rtol=1e-9)


def test_a_fit_survives_the_loss_of_a_worker(client, parquet):
    model = BUILDERS["tied"](parquet)
    start = model.fit(starts=1).params + 0.05
    undisturbed, lost = model.fit(start, method="bfgs"), []

    def crash_once(params):
        if not lost:
            held = _held(client)
            lost.append(max(held, key=held.get))
            with pytest.raises(OSError, match="closed"):
                client.run(os._exit, 1, workers=lost)

    results = model.fit(start, method="bfgs", callback=crash_once)
    assert results.mle_retvals["iterations"] > 1
    assert lost[0] not in client.has_what()
    # With AVX-512 kernels, BLAS on the replacement worker can differ in the last bits.
    pd.testing.assert_series_equal(results.params, undisturbed.params, rtol=1e-10, atol=0)
    assert_same_fit(results, undisturbed)
