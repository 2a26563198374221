"""Long work: independent tasks on threads, or through joblib, under a progress bar."""

import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar
from multiprocessing import parent_process
from threading import Event
from time import perf_counter
from typing import Any, TypeVar

from joblib import Parallel, cpu_count, delayed
from joblib.parallel import get_active_backend

from frmpy.exceptions import InputError, whole_number

T = TypeVar("T")
R = TypeVar("R")

# A worker process already shares the cores with its siblings.
CORES = 1 if parent_process() else cpu_count()
_QUIET_SECONDS = 2.0
_caller_left: ContextVar[Event] = ContextVar("caller_left")


def _configured(n_jobs: int | None) -> int | None:
    """Fill in `n_jobs` from an enclosing ``joblib.parallel_config``, if that gives it."""
    return get_active_backend()[1] if n_jobs is None else n_jobs


def thread_count(n_jobs: int | None) -> int:
    """Return the threads for one fit: as joblib counts `n_jobs`, but None is every core."""
    n_jobs = _configured(n_jobs)
    if n_jobs is not None and not whole_number("n_jobs", n_jobs, -4096, 4096):
        raise InputError("n_jobs cannot be 0; use 1 for no parallel work, or -1 for every core.")
    return n_jobs if n_jobs and n_jobs > 0 else max(CORES + 1 + (n_jobs or -1), 1)


class Progress(AbstractContextManager["Progress"]):
    """A tqdm bar that exists only once the work has proved long.

    Parameters
    ----------
    show : bool or None
        None shows it after two seconds, on a terminal or in a notebook.
    """

    def __init__(self, show: bool | None, description: str, total: int | None = None) -> None:
        self._show = show
        self._settings: dict[str, Any] = {"desc": description, "total": total, "leave": False}
        self._began, self._done = perf_counter(), 0
        self._bar: Any = None

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def tick(self) -> None:
        """Count one more piece of work."""
        self._done += 1
        if self._bar is not None:
            self._bar.update()
        elif self._show or (self._show is None and perf_counter() - self._began > _QUIET_SECONDS):
            from tqdm.auto import tqdm  # slow to import, and most calls never need it

            disable = False if self._show else None
            self._bar = tqdm(initial=self._done, disable=disable, **self._settings)


def in_threads(function: Callable[[T], R], tasks: Sequence[T], threads: int) -> Iterator[R]:
    """Yield the function's value for each task, in order.

    Leaving early, as on Ctrl-C, cancels the tasks, each at its next `stop_if_cancelled`.
    """
    if threads == 1 or len(tasks) < 2:
        yield from map(function, tasks)
        return
    left = Event()
    with ThreadPoolExecutor(threads, initializer=_caller_left.set, initargs=(left,)) as pool:
        try:
            yield from pool.map(function, tasks)
        finally:
            left.set()


def stop_if_cancelled() -> None:
    """End a task of `in_threads` whose result nobody waits for."""
    if (left := _caller_left.get(None)) and left.is_set():
        raise CancelledError


def run_tasks(
    function: Callable[[T], R], tasks: Sequence[T], n_jobs: int | None
) -> Generator[R, None, None]:
    """Do as `in_threads` does, or use the backend that a ``joblib.parallel_config`` names."""
    threads, (backend, _) = thread_count(n_jobs), get_active_backend(prefer="threads")
    # joblib's Dask backend ignores n_jobs, and would send the tasks away even when it is 1.
    if getattr(backend, "uses_threads", False) or _configured(n_jobs) == 1:
        yield from in_threads(function, tasks, threads)
        return
    manner = "generator" if backend.supports_return_generator else "list"
    with warnings.catch_warnings():  # joblib warns a caller that leaves early
        warnings.filterwarnings("ignore", r"\d+ tasks ", UserWarning)
        yield from Parallel(_configured(n_jobs) or -1, return_as=manner)(
            map(delayed(function), tasks)
        )
