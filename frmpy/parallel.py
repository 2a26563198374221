"""Long work: independent tasks through joblib, under a progress bar."""

from collections import deque
from collections.abc import Callable, Sequence
from math import inf
from multiprocessing import parent_process
from time import perf_counter
from typing import Any, TypeVar

from joblib import Parallel, cpu_count, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from frmpy.exceptions import InputError, whole_number

T = TypeVar("T")
R = TypeVar("R")

# A worker process already shares the cores with its siblings.
CORES = 1 if parent_process() else cpu_count()
_QUIET_SECONDS = 2.0
# Starting worker processes costs a second or two, which shorter work cannot repay.
_SECONDS_WORTH_PROCESSES, _SECONDS_WORTH_SENDING = 4.0, 0.5
# joblib keeps its workers for 300 idle seconds, and until then they cost nothing to start.
_WORKERS_LAST, _workers_used = 290.0, -inf


def _configured(n_jobs: int | None) -> int | None:
    """Fill in `n_jobs` from an enclosing ``joblib.parallel_config``, if that gives it."""
    return get_active_backend()[1] if n_jobs is None else n_jobs


def thread_count(n_jobs: int | None) -> int:
    """Return the threads for one fit: as joblib counts `n_jobs`, but None is every core."""
    n_jobs = _configured(n_jobs)
    if n_jobs is not None and not whole_number("n_jobs", n_jobs, -4096, 4096):
        raise InputError("n_jobs cannot be 0; use 1 for no parallel work, or -1 for every core.")
    return n_jobs if n_jobs and n_jobs > 0 else max(CORES + 1 + (n_jobs or -1), 1)


class Progress:
    """A tqdm bar that exists only once the work has proved long.

    Parameters
    ----------
    show : bool or None
        None shows it after two seconds, on a terminal or in a notebook.
    """

    def __init__(self, show: bool | None, description: str, total: int | None = None) -> None:
        self._show = show
        self._settings: dict[str, Any] = {"desc": description, "total": total, "leave": False}
        self._began, self._done, self._long = perf_counter(), 0, False
        self._times = deque([self._began], maxlen=6)
        self._bar: Any = None

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def is_long(self) -> bool:
        """Say whether the pace has, at any time, made the rest worth spreading over processes."""
        rest = (self._settings["total"] or 0) - self._done
        are_running = perf_counter() < _workers_used + _WORKERS_LAST
        worth = _SECONDS_WORTH_SENDING if are_running else _SECONDS_WORTH_PROCESSES
        # A grid begins with its quickest cells, so only the latest pieces tell the pace.
        first, *later = self._times
        self._long = self._long or (self._times[-1] - first) * rest > worth * len(later) > 0
        return self._long

    def tick(self) -> None:
        """Count one more piece of work."""
        self._done += 1
        self._times.append(perf_counter())
        if self._bar is not None:
            self._bar.update()
        elif self._show or (self._show is None and perf_counter() - self._began > _QUIET_SECONDS):
            from tqdm.auto import tqdm  # slow to import, and most calls never need it

            disable = False if self._show else None
            self._bar = tqdm(initial=self._done, disable=disable, **self._settings)


def run_tasks(
    function: Callable[[T], R], tasks: Sequence[T], n_jobs: int | None, progress: Progress
) -> list[R]:
    """Return the function's value for each task, in order.

    With `n_jobs` None, an enclosing ``joblib.parallel_config`` decides. Failing that, tasks run
    here until the pace of `progress` shows that the rest is worth spreading over every core.
    """
    global _workers_used
    thread_count(n_jobs := _configured(n_jobs))
    results: list[R] = []
    # joblib's Dask backend ignores n_jobs, and would send the tasks away even when it is 1.
    if n_jobs == 1 or (n_jobs is None and effective_n_jobs(None) == 1):
        for task in tasks:
            slow = n_jobs is None and progress.is_long()
            if slow and len(tasks) - len(results) > 1:
                break
            results.append(function(task))
            progress.tick()
        n_jobs = -1
    if rest := tasks[len(results) :]:
        for result in Parallel(n_jobs, return_as="generator")(map(delayed(function), rest)):
            results.append(result)
            progress.tick()
        _workers_used = perf_counter()
    return results
