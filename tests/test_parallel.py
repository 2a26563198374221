"""Tasks through joblib, and the progress bar."""

import os
import threading
import time
from concurrent.futures import CancelledError

import joblib
import numpy as np
import pytest

import frmpy.formula.api as fmf
from frmpy.data import Basis, LocalSource
from frmpy.parallel import CORES, Progress, in_threads, run_tasks, stop_if_cancelled, thread_count
from frmpy.sklearn import GaussianMixture


def test_threads_are_counted_as_joblib_counts_jobs():
    assert [thread_count(n) for n in (None, -1, 3, -4096)] == [CORES, CORES, 3, 1]


@pytest.mark.parametrize("n_jobs", [None, 1, 2])
def test_results_keep_their_order(n_jobs):
    assert list(run_tasks(abs, range(-20, 0), n_jobs)) == list(range(20, 0, -1))


@pytest.mark.parametrize("show", [True, False, None])
def test_short_work_shows_a_bar_only_on_request(show, capsys):
    with Progress(show, "Counting", 3) as bar:
        bar.tick()
    assert ("Counting" in capsys.readouterr().err) == bool(show)


def test_one_job_in_joblibs_configuration_keeps_the_work_on_this_thread():
    with joblib.parallel_config(n_jobs=1):
        assert thread_count(None) == 1
        threads = set(run_tasks(lambda _: threading.get_ident(), range(8), None))
    assert threads == {threading.get_ident()}


def test_work_stays_in_this_process_unless_a_backend_is_named():
    assert set(run_tasks(lambda _: os.getpid(), range(8), 2)) == {os.getpid()}
    with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
        assert list(run_tasks(abs, [-1, -2, -3], None)) == [1, 2, 3]


def test_one_job_uses_no_other_thread_for_a_fit_or_what_follows_it(monkeypatch):
    rng = np.random.default_rng(0)
    data = {"y": rng.normal([0, 5] * 150_000), "z": rng.normal(size=300_000)}
    model, threads, original = fmf.mixture("y ~ 1", data), set(), Basis.project

    def watched(*arguments):
        threads.add(threading.get_ident())
        return original(*arguments)

    monkeypatch.setattr(Basis, "project", watched)
    results = model.fit(starts=1, n_jobs=1, cov_type="HC0")
    results.summary(), results.class_means, results.distal("z")
    results.classify(), results.predict(data), results.impute()
    assert threads == {threading.get_ident()}


def test_one_job_uses_no_other_thread_in_the_sklearn_estimator(monkeypatch):
    asked, original = set(), LocalSource.chunks

    def watched(source, *arguments):
        asked.add(source.threads)
        return original(source, *arguments)

    monkeypatch.setattr(LocalSource, "chunks", watched)
    GaussianMixture(2, n_jobs=1).fit(np.random.default_rng(0).normal([[0], [5]] * 200))
    assert asked == {1}


def test_a_caller_that_leaves_ends_the_tasks_under_way():
    begun, ended = threading.Event(), []

    def task(is_endless):
        if not is_endless:
            return begun.wait(30)
        begun.set()
        try:
            for _ in range(30_000):
                stop_if_cancelled()
                time.sleep(0.001)
        except CancelledError:
            ended.append("cancelled")

    results = in_threads(task, [False, True], 2)
    next(results)
    results.close()
    assert ended == ["cancelled"]
