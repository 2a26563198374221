"""The two errors of the screening rule, by simulation: python -m tests.benchmarks.screening

The rule errs when it lets a class of pure noise win by BIC, and when it sets a real class aside.
Every figure is a percentage of the replicates.
"""

import argparse
import warnings
from contextlib import contextmanager
from itertools import product
from unittest import mock

import numpy as np
import pandas as pd

from frmpy import Mixture, MixtureMVN, SpuriousFitWarning
from frmpy.exceptions import DegenerateFitError
from tests.models.support import left_side, mvn_params

DIMENSIONS = (1, 2, 4, 8)
# No class is narrower than 0, so the first of these turns the rule off.
THRESHOLDS = (0, 0.01)


@contextmanager
def narrow_below(threshold):
    with (
        mock.patch("frmpy.estimation.screening.NARROW", threshold),
        mock.patch("frmpy.components.gaussian.NARROW", threshold),
    ):
        yield


def model_of(y, K):
    return MixtureMVN(y, K=K) if y.shape[1] > 1 else Mixture(y[:, 0], K=K)


def regular_fit(model, start_params=None):
    """Return the fit, or None if it is spurious or degenerate."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", SpuriousFitWarning)
        try:
            return model.fit(start_params)
        except (SpuriousFitWarning, DegenerateFitError):
            return None


def noise(reps):
    """One normal class: a second wins by BIC, at each threshold of narrowness."""
    for D, n, rep in product(DIMENSIONS, (30, 100), range(reps)):
        y = np.random.default_rng([D, n, rep]).normal(size=(n, D))
        bic, model = model_of(y, 1).fit().bic, model_of(y, 2)
        for threshold in THRESHOLDS:
            with narrow_below(threshold):
                fit = regular_fit(model)
            yield {"D": D, "n": n}, {"threshold": threshold}, bool(fit and fit.bic < bic)


def real(reps):
    """A class 8 SDs from one of 200 rows, with this share of its SD: it is set aside."""
    for D, multiple, rep in product(DIMENSIONS, (2, 4, 6), range(reps)):
        rows, centre = multiple * (D + 1), np.full(D, 8 / np.sqrt(D))
        z = np.random.default_rng([D, rows, rep]).normal(size=(200 + rows, D))
        for sd in (1, 0.5, 0.2, 0.05):
            model = model_of(np.vstack([z[:200], centre + sd * z[200:]]), 2)
            if D > 1:
                truth = mvn_params(
                    model, [200, rows], [0 * centre, centre], [np.eye(D), sd**2 * np.eye(D)]
                )
            else:
                truth = [0, 8, np.log(200 / rows), 0, np.log(sd)]
            yield {"D": D, "rows": rows}, {"SD": sd}, regular_fit(model, truth) is None


def rounded(reps):
    """One normal class (n = 300, D = 3), rounded to a step in SDs: VEI with K = 2 to 6 wins."""
    for step, rep in product((0.5, 1, 1.5), range(max(reps // 10, 1))):
        y = np.round(np.random.default_rng(rep).normal(size=(300, 3)) / step)
        data = pd.DataFrame(y, columns=["a", "b", "c"])
        formula = f"{left_side(data)} ~ 1"
        grid = MixtureMVN.select(formula, data, range(1, 7), "VEI", n_jobs=1)
        yield {"n": 300}, {"step": step}, grid.best.model.K > 1


def main():
    studies = {study.__name__: study for study in (noise, real, rounded)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--study", choices=studies, action="append", help="default: all")
    parser.add_argument("--reps", type=int, default=100, help="a tenth as many for rounded")
    arguments = parser.parse_args()
    for name in arguments.study or studies:
        places, settings, erred = zip(*studies[name](arguments.reps), strict=True)
        trials = pd.DataFrame(places).join(pd.DataFrame(settings)).assign(erred=erred)
        table = 100 * trials.pivot_table("erred", list(places[0]), list(settings[0]))
        print(studies[name].__doc__, table.round().astype(int).to_string(), "", sep="\n")


if __name__ == "__main__":
    main()
