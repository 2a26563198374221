"""A `Source` and `Chunks` whose rows stay in the partitions of a Dask frame.

A sum is taken within each partition and then across them. The search's sample is systematic along
each partition's keys, with a different phase in each.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np

from frmpy.data import Chunks, LocalChunks, Rows
from frmpy.data.source import SCAN_ROWS, spaced_units
from frmpy.distributed.partitions import Partitions, client
from frmpy.linalg import Array

T = TypeVar("T")
R = TypeVar("R")

_GOLDEN_RATIO = (1 + 5**0.5) / 2


class DaskChunks(Chunks[T]):
    """`Chunks` that are a `LocalChunks` in each partition.

    Parameters
    ----------
    hold : bool
        Keep them in memory, and not read them again for every pass.
    """

    def __init__(self, partitions: Partitions, hold: bool = False) -> None:
        self._fresh, self._holder = partitions, client()
        self._held = partitions.held() if hold else partitions

    @property
    def partitions(self) -> Partitions:
        # Results outlive the client of their fit, and what it held is gone with it.
        return self._held if client() is self._holder else self._fresh

    def map(self, function: Callable[[T], R]) -> Iterator[R]:
        lists = self.partitions.then(lambda chunks: list(chunks.map(function))).values()
        return chain.from_iterable(lists)

    def total(self, function: Callable[[T], R]) -> R:
        return self.partitions.then(lambda chunks: chunks.total(function)).total()

    def transform(self, function: Callable[[T], R]) -> Chunks[R]:
        transformed = self.partitions.then(lambda chunks: chunks.transform(function))
        return DaskChunks(transformed, hold=True)

    def using(self, threads: int) -> Chunks[T]:
        """Return these chunks: Dask's scheduler has the threads."""
        return self


class DaskSource:
    """A `Source` that reads its partitions on each use, so only prepared chunks take memory.

    Parameters
    ----------
    partitions : Partitions
        Of `Rows`, none of them empty or grouped.
    """

    def __init__(self, partitions: Partitions, n_rows: int, total_weight: float) -> None:
        self._partitions = partitions
        self.n_rows = self.n_units = n_rows
        self.total_weight, self.threads = total_weight, 1

    def using(self, threads: int) -> "DaskSource":
        """Return these rows: Dask's scheduler has the threads."""
        return self

    def collapsed(self) -> "DaskSource":
        """Merge the identical rows of each partition, where that saves much."""
        partitions = self._partitions.then(Rows.collapsed)
        return DaskSource(partitions, partitions.then(len).total(), self.total_weight)

    def chunks(self, size: int = SCAN_ROWS) -> Chunks[Rows]:
        return DaskChunks(self._partitions.then(lambda rows: LocalChunks(rows.split(size))))

    def sample(self, size: int, keys: Chunks[Array]) -> Rows:
        assert isinstance(keys, DaskChunks)
        if size >= self.n_units:
            return _joined(self._partitions.values())
        step = self.total_weight / size
        drawn = self._partitions.beside(keys.partitions).then(partial(_draw, step)).values()
        parts, drawn_keys = zip(*drawn, strict=True)
        rows, order = _joined(parts), np.concatenate(drawn_keys).argsort(kind="stable")
        return rows.take(order, rows.weights[order])


def _draw(step: float, partition: tuple[int, Rows, LocalChunks[Array]]) -> tuple[Rows, Array]:
    """Return a unit for each `step` of weight along the keys, and those units' keys."""
    position, rows, chunks = partition
    keys = np.hstack(chunks.items)
    # If every partition began half a step in, a sample of small ones would hold only medians.
    phase = (0.5 + position * _GOLDEN_RATIO) % 1
    units, copies = spaced_units(rows.weights, keys, step, phase)
    return rows.take(units, copies), keys[0, units]


def _joined(parts: Sequence[Rows]) -> Rows:
    return Rows(
        np.concatenate([part.responses for part in parts]),
        {key: np.concatenate([part.designs[key] for part in parts]) for key in parts[0].designs},
        np.concatenate([part.weights for part in parts]),
        {key: np.concatenate([part.extras[key] for part in parts]) for key in parts[0].extras},
    )
