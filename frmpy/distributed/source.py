"""A `Source` and `Chunks` whose rows stay in the partitions of a Dask frame.

A sum is taken within each partition and then across them. The search's sample is systematic along
each partition's keys, with a different phase in each.

A fit makes dozens of short passes, so each goes to the scheduler as a plain task graph, which
spares it the hashing and optimising of Dask's collections.
"""

import pickle
import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import uuid4

import numpy as np

from frmpy.data import Chunks, LocalChunks, Rows, add, one_blas_thread
from frmpy.data.source import SCAN_ROWS, spaced_units
from frmpy.exceptions import InputError, require
from frmpy.linalg import Array

if TYPE_CHECKING:
    import dask.dataframe as dd
    from distributed import Client

T = TypeVar("T")
R = TypeVar("R")
Step = Callable[..., object]

# Values are added in fixed runs on the workers, until this many are left for the caller to add.
_RUN = 32
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True, eq=False)
class Partitions:
    """One value for each partition, computed afresh on each use unless it is held.

    Attributes
    ----------
    graph : mapping
        A Dask task graph.
    keys : sequence
        The key in `graph` of each partition's input.
    steps : tuple of callable
        What turns an input into the value. They run in one task with whatever uses the value.
    """

    graph: Mapping[Hashable, object]
    keys: Sequence[Hashable]
    steps: tuple[Step, ...] = ()

    @staticmethod
    def of(frame: "dd.DataFrame") -> "Partitions":
        """Return the pandas frames that make up a Dask one."""
        optimised = frame.optimize()
        return Partitions(dict(optimised.__dask_graph__()), optimised.__dask_keys__())

    def then(self, function: Step) -> "Partitions":
        """Return a function of each value, still to be computed."""
        return replace(self, steps=(*self.steps, function))

    def beside(self, other: "Partitions") -> "Partitions":
        """Return (position, own value, other value) for each partition."""
        left, right = self.as_tasks(), other.as_tasks()
        triples = zip(range(len(left.keys)), left.keys, right.keys, strict=True)
        tasks = [(tuple, list(triple)) for triple in triples]
        return Partitions({**left.graph, **right.graph}, ()).with_tasks("pair", tasks)

    def values(self) -> list[Any]:
        """Bring the values here. Of several partitions with bad input, the first is reported."""
        values = replace(self, steps=(partial(_value_or_error, self.steps),)).as_tasks().compute()
        for value in values:
            if isinstance(value, InputError):
                raise value
        return values

    def total(self) -> Any:
        """Add the values, in an order that does not depend on the workers."""
        sums = self.as_tasks()
        while (count := len(sums.keys)) > _RUN:
            runs = [sums.keys[start : start + _RUN] for start in range(0, count, _RUN)]
            sums = sums.with_tasks("add", [(reduce, add, list(run)) for run in runs])
        return reduce(add, sums.compute())

    def held(self) -> "Partitions":
        """Compute the values and keep them: on the workers if there is a client, or else here.

        The scheduler remembers how each was made, and makes it again if its worker is lost.
        """
        boxes = self.then(_Box).as_tasks()
        values = boxes.compute(sync=False) if _client() else boxes.compute()
        return Partitions(dict(zip(boxes.keys, values, strict=True)), boxes.keys, (_Box.open,))

    def as_tasks(self) -> "Partitions":
        """Return the same values, with the steps written into the graph."""
        work = partial(_run, self.steps, np.geterr())
        if _client():
            # Every task carries a copy, so it is pickled once, and its index tables are shrunk.
            pickled = require("cloudpickle", "dask").dumps(work)
            work = partial(_run_packed, zlib.compress(pickled, 1))
        return self.with_tasks("work", [(work, key) for key in self.keys])

    def with_tasks(self, label: str, tasks: Sequence[object]) -> "Partitions":
        """Return the values of further tasks, which may refer to this graph's keys."""
        name = f"frmpy-{label}-{uuid4().hex}"
        added: dict[Hashable, object] = {(name, i): task for i, task in enumerate(tasks)}
        return Partitions({**self.graph, **added}, list(added))

    def compute(self, **options: bool) -> list[Any]:
        """Run the graph, and return the keys' values before any steps."""
        with one_blas_thread():
            return list(_scheduler()(dict(self.graph), list(self.keys), **options))


def _scheduler() -> Callable[..., Sequence[object]]:
    """Return the function that runs graphs under Dask's present configuration."""
    return require("dask.base", "dask").get_scheduler() or require("dask.threaded", "dask").get


def _client() -> "Client | None":
    """Return the `distributed.Client` that runs graphs, or None if they run locally."""
    return getattr(_scheduler(), "__self__", None)


class _Box:
    """A held value that knows its size, by which workers decide what to spill to disk."""

    def __init__(self, value: object) -> None:
        self._value = value
        arrays: list[pickle.PickleBuffer] = []
        rest = require("cloudpickle", "dask").dumps(value, 5, buffer_callback=arrays.append)
        self._bytes = len(rest) + sum(array.raw().nbytes for array in arrays)

    def open(self) -> object:
        return self._value

    def __sizeof__(self) -> int:
        return self._bytes


def _run(steps: Sequence[Step], handling: Mapping[str, Any], value: object) -> object:
    # Workers do not inherit the caller's handling of floating-point errors.
    with np.errstate(**handling):
        for step in steps:
            value = step(value)
    return value


def _run_packed(work: bytes, value: object) -> object:
    return pickle.loads(zlib.decompress(work))(value)


def _value_or_error(steps: Sequence[Step], value: object) -> object:
    try:
        return _run(steps, {}, value)
    except InputError as error:
        return error.with_traceback(None)


class DaskChunks(Chunks[T]):
    """`Chunks` that are a `LocalChunks` in each partition.

    Parameters
    ----------
    hold : bool
        Keep them in memory, and not read them again for every pass.
    """

    def __init__(self, partitions: Partitions, hold: bool = False) -> None:
        self._fresh, self._holder = partitions, _client()
        self._held = partitions.held() if hold else partitions

    @property
    def partitions(self) -> Partitions:
        # Results outlive the client of their fit, and what it held is gone with it.
        return self._held if _client() is self._holder else self._fresh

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
