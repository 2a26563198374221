"""The rows of the speed benchmark: what runs beside what, and how much faster we aim to be."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tests.benchmarks import ours, peers


class Side(NamedTuple):
    """One program at one setting; ``measure(meter, frame, K)`` gives a Measurement."""

    program: str
    setting: str
    measure: Callable

    def __str__(self):
        return f"{self.program} {self.setting}".strip()


class Pairing(NamedTuple):
    """Without a target, the peer only sets a floor for the log-likelihood."""

    ours: Side
    peer: Side
    target: float | None = None


class Row(NamedTuple):
    workload: str
    pairings: list[Pairing]


def _frmpy(measure, **options):
    setting = " ".join(f"{name}={value}" for name, value in options.items())
    return Side("frmpy", setting, partial(measure, **options))


def _fit(build, **options):
    return _frmpy(partial(ours.fit, build=build), **options)


def _r(package, job, setting=""):
    return Side(package, setting, lambda meter, frame, K: meter.r(package, job, frame, K))


DEFAULT = _fit(ours.clusters)
ONE_START = _fit(ours.clusters, starts=1)
WITH_BSE = _fit(ours.clusters, bse=True)
ITEMS = _fit(ours.items)
SKLEARN = Side("sklearn", "", peers.sklearn)
SKLEARN_TEN = Side("sklearn", "n_init=10", partial(peers.sklearn, n_init=10))
MCLUST = _r("mclust", "fit")
MCLUST_GRID = _r("mclust", "select")


def _complete_data(one_start, default):
    return [
        Pairing(ONE_START, SKLEARN, one_start),
        Pairing(DEFAULT, SKLEARN_TEN, default),
        Pairing(DEFAULT, MCLUST),
    ]


ROWS = {
    "medium": Row("medium", _complete_data(5, 15)),
    "large": Row(
        "large",
        [Pairing(DEFAULT, SKLEARN, 8), Pairing(WITH_BSE, SKLEARN, 3), Pairing(DEFAULT, MCLUST)],
    ),
    "wide": Row("wide", _complete_data(3, 12)),
    "experts": Row(
        "experts",
        [
            Pairing(DEFAULT, _r("flexmix", "experts", "diagonal"), 10),
            Pairing(DEFAULT, Side("MoEClust", "recorded", peers.moeclust), 10),
        ],
    ),
    "incomplete": Row("incomplete", [Pairing(WITH_BSE, _r("OpenMx", "incomplete"), 100)]),
    "items": Row(
        "items",
        [
            Pairing(ITEMS, Side("StepMix", "", peers.stepmix), 2),
            Pairing(ITEMS, _r("poLCA", "items")),
        ],
    ),
    "counts": Row("counts", [Pairing(_fit(ours.counts), _r("flexmix", "counts"), 25)]),
    "growth": Row("growth", [Pairing(_fit(ours.growth, bse=True), _r("OpenMx", "growth"), 10)]),
    "heavy": Row("heavy", [Pairing(_fit(ours.heavy), Side("teigen", "recorded", peers.teigen), 8)]),
    "factors": Row(
        "factors", [Pairing(_fit(ours.factors), Side("pgmm", "recorded", peers.pgmm), 10)]
    ),
    "series": Row("series", [Pairing(_fit(ours.series), Side("hmmlearn", "", peers.hmmlearn), 3)]),
    "panel": Row(
        "panel",
        [
            Pairing(_fit(ours.panel), Side("LMest", "recorded", peers.lmest), 10),
            Pairing(_fit(ours.panel), _r("depmixS4", "panel")),
        ],
    ),
    "select-medium": Row("medium", [Pairing(_frmpy(ours.select), MCLUST_GRID, 3)]),
    "select-iris": Row(
        "iris",
        [
            Pairing(_frmpy(ours.select, starts=1), MCLUST_GRID, 2),
            Pairing(_frmpy(ours.select), MCLUST_GRID, 0.7),
        ],
    ),
    "iris": Row("iris", [Pairing(ONE_START, MCLUST, 2)]),
    "bootstrap": Row("medium", [Pairing(_frmpy(ours.bootstrap), _r("mclust", "bootstrap"), 5)]),
}
