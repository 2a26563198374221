"""How often the screening for missing-value codes refuses clean data.

Run ``python -m tests.benchmarks.clean_data [--sets 200] [FOLDER ...]``. Every column of the
simulated and bundled data sets is screened, and of any CSV file under the folders.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import frmpy
from frmpy.design.columns import read_column
from frmpy.design.screening import screen, tally
from frmpy.exceptions import InputError


def simulated(seed: int) -> pd.DataFrame:
    """Return columns of the shapes that researchers have, at a random size and scale."""
    rng = np.random.default_rng(seed)
    n = int(10 ** rng.uniform(1.3, 3.7))
    scale, high = 10 ** rng.uniform(-1, 3), rng.random(n) < rng.uniform(0.05, 0.5)
    normal = rng.normal(size=n)
    designs = [[0, 1, 2, 4, 8], [-2, 0, 1, 2, 3], [0, 3, 6, 9], [-1, 1], [-2, -1, 1, 2], [1, 3, 9]]
    designs += [[0, 1, 10, 100, 1000], [199, 499, 999], [-7, 0, 7, 14], [1990, 1995, 1999]]
    columns = {
        "two classes": scale * (normal + rng.uniform(0, 12) * high),
        "rounded": np.round(scale * (normal + rng.uniform(0, 5)), rng.integers(3)),
        "age": rng.integers(18, rng.integers(60, 101), n),
        "percent": np.round(100 * rng.beta(*rng.uniform(0.5, 8, 2), n)),
        "income": np.round(rng.lognormal(10, rng.uniform(0.3, 1.5), n), -2) * ~high,
        "heavy tails": scale * rng.standard_t(2, n),
        "count": rng.poisson(rng.uniform(0.2, 8) * (1 + 4 * high)),
        "overdispersed": rng.negative_binomial(rng.uniform(0.3, 3), rng.uniform(0.03, 0.6), n),
        "rating": 1 + rng.binomial(rng.integers(3, 11), 0.3 + 0.4 * high),
        "change": rng.poisson(4, n) - rng.poisson(rng.uniform(0.3, 4), n),
        "ceiling": np.minimum(np.round(85 + 10 * normal), rng.choice([99, 100])),
        "design": np.resize(designs[rng.integers(len(designs))], n),
        "label": rng.choice(["none", "mild", "severe", "don't know"], n, p=[0.5, 0.3, 0.18, 0.02]),
    }
    chosen = rng.choice(list(columns), rng.integers(2, 8), replace=False)
    frame = pd.DataFrame({name: columns[name] for name in chosen})
    return frame.mask(rng.random(frame.shape) < rng.choice([0, 0.1]))


def data_sets(count: int) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the bundled data sets, and simulated ones up to `count` in all."""
    names = frmpy.datasets.names()
    yield from ((name, frmpy.datasets.load(name)) for name in names)
    yield from ((f"seed {seed}", simulated(seed)) for seed in range(count - len(names)))


def refusals(frame: pd.DataFrame) -> list[str]:
    """Return the message for each column that is refused."""
    messages = []
    for name, series in frame.items():
        try:
            screen({str(name): tally(read_column(str(name), series))})
        except InputError as error:
            messages.append(str(error).partition(". If")[0])
    return messages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--sets", type=int, default=200)
    arguments = parser.parse_args()
    files = [path for folder in arguments.folders for path in sorted(folder.rglob("*.csv*"))]
    frames = [*data_sets(arguments.sets), *((path.name, pd.read_csv(path)) for path in files)]
    refused = {name: found for name, frame in frames if (found := refusals(frame))}
    for name, messages in refused.items():
        print(name, *messages, sep="\n    ")
    print(f"{len(refused)} of {len(frames)} data sets refused")


if __name__ == "__main__":
    main()
