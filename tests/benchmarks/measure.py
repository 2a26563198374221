"""Time one job, in Python or in R, and find its peak memory."""

import json
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

PEERS = Path(__file__).parent / "peers"

# A run this long is steady enough not to repeat.
LONG_RUN_SECONDS = 10


class Measurement(NamedTuple):
    seconds: float
    llf: float
    peak_bytes: float | None = None


class NotMeasuredError(Exception):
    """A program is absent or gave no result; the message says which."""


@dataclass(frozen=True)
class Meter:
    """Takes the fastest of `repeat` runs."""

    repeat: int
    memory: bool
    rscripts: list[str]
    clock: Callable = time.perf_counter

    def python(self, job, loglike):
        """Measure ``job()``; ``loglike(result)`` is not timed."""
        times = []
        while len(times) < self.repeat and min(times, default=0) < LONG_RUN_SECONDS:
            began = self.clock()
            result = job()
            times.append(self.clock() - began)
        return Measurement(min(times), loglike(result), _peak_bytes(job) if self.memory else None)

    def r(self, package, job, frame, K):
        """Measure a job of peers/<package>.R, by R's own clock and heap counters."""
        rscript = next((path for path in self.rscripts if _has_package(path, package)), None)
        if rscript is None:
            raise NotMeasuredError("not installed")
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder) / "data"
            frame.to_numpy(float).tofile(data)
            script = PEERS / f"{package.lower()}.R"
            arguments = [script, job, data, ",".join(frame), K, self.repeat, LONG_RUN_SECONDS]
            command = [rscript, PEERS / "measure.R", *map(str, arguments)]
            process = subprocess.run(command, capture_output=True, text=True)
        if process.returncode:
            message = process.stderr.removesuffix("Execution halted\n")
            raise NotMeasuredError(" ".join(message.split()))
        return Measurement(*json.loads(process.stdout.splitlines()[-1]))


def _peak_bytes(job):
    """What the job adds at its peak, arrays included. Tracing is slow, hence a run of its own."""
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _has_package(rscript, package):
    probe = subprocess.run([rscript, "-e", f"find.package('{package}')"], capture_output=True)
    return probe.returncode == 0
