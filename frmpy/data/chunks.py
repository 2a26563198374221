"""Sums over chunks of data, on one thread or several.

The likelihood needs nothing else from its data, so the chunks may as well be Dask partitions.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from typing import Any, Protocol, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
R = TypeVar("R")

# Chunks are summed in fixed runs, so that rounding does not depend on the number of threads.
_CHUNKS_PER_TASK = 8
_WORKER = "frmpy-chunks"


class Chunks(Protocol[T_co]):
    """Chunks of data, wherever they are held."""

    def map(self, function: Callable[[T_co], R]) -> Iterator[R]:
        """Yield the function's value on each chunk, in order."""

    def total(self, function: Callable[[T_co], R]) -> R:
        """Return the sum, by `add`, of the function's values."""

    def transform(self, function: Callable[[T_co], R]) -> "Chunks[R]":
        """Return the function's values as new chunks, held where these are."""

    def using(self, threads: int) -> "Chunks[T_co]":
        """Return the same chunks, to be worked on by this many threads."""


def add(left: Any, right: Any) -> Any:
    """Add two values, going into equally nested tuples, and into dicts whose keys may differ."""
    if isinstance(left, tuple):
        return getattr(left, "_make", tuple)(map(add, left, right))
    if isinstance(left, dict):
        return left | {key: add(left[key], x) if key in left else x for key, x in right.items()}
    return left + right


@dataclass(frozen=True, eq=False)
class LocalChunks(Chunks[T]):
    """`Chunks` in this process's memory."""

    items: Sequence[T]
    threads: int = 1

    def map(self, function: Callable[[T], R]) -> Iterator[R]:
        for values in self._run(lambda task: [function(item) for item in task]):
            yield from values

    def total(self, function: Callable[[T], R]) -> R:
        if len(self.items) == 1:  # small data, where the set-up below would show
            return function(self.items[0])
        return reduce(add, self._run(lambda task: reduce(add, map(function, task))))

    def transform(self, function: Callable[[T], R]) -> Chunks[R]:
        return LocalChunks(list(self.map(function)), self.threads)

    def using(self, threads: int) -> Chunks[T]:
        return LocalChunks(self.items, threads)

    def _run(self, work: Callable[[Sequence[T]], R]) -> Iterator[R]:
        starts = range(0, len(self.items), _CHUNKS_PER_TASK)
        tasks = [self.items[start : start + _CHUNKS_PER_TASK] for start in starts]
        # A worker that waited for tasks in its own pool could wait for ever.
        if self.threads == 1 or len(tasks) < 3 or _WORKER in threading.current_thread().name:
            yield from map(work, tasks)
            return
        # Threads do not inherit the caller's handling of floating-point errors.
        handling: Any = np.geterr()

        def run(task: Sequence[T]) -> R:
            with np.errstate(**handling):
                return work(task)

        # Leaving `map` early, as on Ctrl-C, cancels the tasks that have not begun.
        with one_blas_thread():
            yield from _pool(self.threads, os.getpid()).map(run, tasks)


@lru_cache(maxsize=2)
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Return a lasting pool. A forked process has none of its parent's threads, hence the key."""
    return ThreadPoolExecutor(threads, _WORKER)


_blas = cache(ThreadpoolController)
_blas_lock, _blas_limit, _blas_users = threading.RLock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS on the calling thread: chunks are too small to share, and we thread over them.

    The limit holds for the whole process, so of calls that overlap the last to end lifts it.
    """
    global _blas_users
    with _blas_lock:
        if not _blas_users:
            _blas_limit.enter_context(_blas().limit(limits=1, user_api="blas"))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.close()
