"""Time everyday jobs on small real data: python -m tests.benchmarks.everyday FOLDER [rows...]

FOLDER holds the public data in data/ and mplus/data/, which are not ours to bundle. Times are CPU
seconds on one thread, until a grid is printed, except in the rows "on every core". The ratio is
the peer's time over ours.
"""

import argparse
import json
import shutil
import time
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn import datasets, mixture
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

import frmpy
import frmpy.formula.api as fmf
from frmpy.sklearn import GaussianMixture
from tests.benchmarks import peers
from tests.benchmarks.measure import Meter, NotMeasuredError

PROFILES = ["EEI", "VVI", "EEE", "VVV"]


def formula(frame):
    return " + ".join(frame) + " ~ 1"


def numbered(frame):
    return frame.set_axis([f"y{j}" for j in range(frame.shape[1])], axis=1).reset_index(drop=True)


class Jobs:
    """Each public method is a row, which returns our seconds and the peer's.

    Its docstring gives the job, the peer and the target, between bars.
    """

    def __init__(self, folder, meter):
        self.folder, self.meter = folder, meter

    def _data(self, name):
        (path,) = self.folder.glob(f"**/data/{name}.csv*")
        return pd.read_csv(path)

    def _classic(self, name):
        columns = json.loads((self.folder / f"mclust_{name}.json").read_text())["columns"]
        return numbered(self._data(name)[columns].dropna())

    def _seconds(self, job):
        job()  # compiles, and imports
        return self.meter.python(job, lambda _: np.nan).seconds

    def _grid(self, frame, text=None, **keywords):
        settings = {"n_jobs": 1} | keywords
        return self._seconds(lambda: str(fmf.select(text or formula(frame), frame, **settings)))

    def _mclust(self, job, frame, K):
        return self.meter.r("mclust", job, frame, K).seconds

    def _full_grids(self, frames, **keywords):
        ours = sum(self._grid(frame, kind="mixture_mvn", **keywords) for frame in frames)
        return ours, sum(self._mclust("select", frame, 9) for frame in frames)

    def grids(self, **keywords):
        """126 models on each of iris, diabetes, faithful and ais|mclust|1"""
        names = "iris", "diabetes", "faithful", "ais"
        return self._full_grids([self._classic(name) for name in names], **keywords)

    def clock(self):
        """The same, by the clock on every core|mclust|2"""
        return Jobs(self.folder, replace(self.meter, clock=time.perf_counter)).grids(n_jobs=None)

    def quick(self):
        """The same, with starts=1 on every core|mclust|2"""
        by_clock = Jobs(self.folder, replace(self.meter, clock=time.perf_counter))
        return by_clock.grids(n_jobs=None, starts=1)

    def _fresh(self, frame):
        return self._full_grids([numbered(frame.dropna())])

    def hawks(self):
        """126 models on hawks, which was not tuned to|mclust|1"""
        return self._fresh(self._data("hawks")[["Wing", "Weight", "Culmen", "Tail"]])

    def olive(self):
        """126 models on five acids of olive oils, likewise|mclust|1"""
        return self._fresh(self._data("olive").select_dtypes("number").iloc[:, 2:7])

    def wine(self):
        """126 models on five measurements of wine, likewise|mclust|1"""
        return self._fresh(datasets.load_wine(as_frame=True).data.iloc[:, :5])

    def _pisa(self, frame):
        ours = self._grid(frame, K=range(1, 7), kind="mixture_mvn", model=PROFILES)
        return ours, self._mclust("profiles", frame.dropna(), 6)

    def pisa(self):
        """Four structures, K=1..6, on pisa's complete rows, the rating check apart|mclust|0.7"""
        with patch("frmpy.models.ranking.without_scale_classes", lambda cells, _: cells):
            return self._pisa(self._data("pisa").dropna())

    def rated(self):
        """The same, with the check, which may take as long again|mclust|0.35"""
        return self._pisa(self._data("pisa").dropna())

    def gaps(self):
        """The same, on all of pisa|mclust, complete rows|0.05"""
        return self._pisa(self._data("pisa"))

    def few_gaps(self):
        """starts=200, with a gap in one row of 30|ourselves, with none|0.6"""
        whole = self._data("pisa").dropna().to_numpy()
        holed, rows = whole.copy(), np.arange(0, len(whole), 30)
        holed[rows, rows // 30 % whole.shape[1]] = np.nan
        fits = (
            partial(frmpy.MixtureMVN(y, K=3, model="EEE").fit, starts=200) for y in (holed, whole)
        )
        return tuple(map(self._seconds, fits))

    def items(self):
        """lca, K=1..6, on bully and lsay_attitudes|StepMix|8"""
        frames = self._data("bully"), self._data("lsay_attitudes").filter(like="ab39")
        frames = [frame.dropna(how="all") for frame in frames]
        ours = sum(self._grid(frame, K=range(1, 7), kind="lca") for frame in frames)
        return ours, sum(peers.stepmix_grid(self.meter, frame, 6).seconds for frame in frames)

    def growth(self):
        """Growth mixtures, K=1..4, on paquid's CESD|lcmm, recorded|4"""
        model = {"groups": "ID", "re_formula": "~ age65", "K": range(1, 5)}
        ours = self._grid(self._data("paquid"), "CESD ~ age65", **model)
        return ours, 6.7 * peers.slowness(self.meter)

    def transitions(self):
        """Latent transitions, K=1..4, on lsay_two_waves|LMest, recorded|8"""
        wide = self._data("lsay_two_waves")
        waves = [numbered(wide.iloc[:, at : at + 5]) for at in (0, 5)]
        long = pd.concat(waves, keys=[1, 2], names=["wave", "id"]).reset_index()
        model = {"groups": "id", "time": "wave", "transition": "~ 1", "kind": "lca"}
        ours = self._grid(long, formula(waves[0]), K=range(1, 5), **model)
        return ours, 3.8 * peers.slowness(self.meter)

    def regimes(self):
        """Hidden Markov models, K=1..4, on geyser|hmmlearn, ten starts|1.2"""
        frame = self._data("geyser")
        ours = self._grid(frame, K=range(1, 5), model="VVV", transition="~ 1")
        return ours, peers.hmmlearn_grid(self.meter, frame, 4, starts=10).seconds

    def _test(self, fits):
        return self._seconds(lambda: frmpy.bootstrap_lrt(*fits, n_jobs=1))

    def profile_test(self):
        """bootstrap_lrt, EEI with 3 against 4, on pisa's complete rows|mclust|0.5"""
        frame = self._data("pisa").dropna()
        fits = [frmpy.MixtureMVN(frame, K=K, model="EEI").fit() for K in (3, 4)]
        return self._test(fits), self._mclust("test", frame, 3) - self._mclust("test", frame, 2)

    def item_test(self):
        """bootstrap_lrt, lca with 3 against 4, on bully|4 seconds|1"""
        frame = self._data("bully")
        return self._test([fmf.lca(formula(frame), frame, K=K).fit() for K in (3, 4)]), 4.0

    def loop(self):
        """50 fits of 100 rows of faithful, K=2|scikit-learn|0.25"""
        whole = self._classic("faithful")
        frames = [whole.sample(100, random_state=seed) for seed in range(50)]
        ours = self._seconds(lambda: [fmf.mixture_mvn(formula(x), x).fit() for x in frames])
        return ours, self._seconds(lambda: [mixture.GaussianMixture(2).fit(x) for x in frames])

    def one_fit(self):
        """One fit of iris, VVV, K=3|mclust|2"""
        frame = self._classic("iris")
        ours = self._seconds(lambda: fmf.mixture_mvn(formula(frame), frame, K=3).fit())
        return ours, self._mclust("fit", frame, 3)

    def _estimators(self, X, K, ours, theirs):
        pair = GaussianMixture(K, n_init=ours), mixture.GaussianMixture(K, n_init=theirs)
        return [self._seconds(partial(one.set_params(random_state=0).fit, X)) for one in pair]

    def _median(self, ours, theirs):
        """Return the times of the table whose ratio is the median."""
        names = (
            "airquality ais body coffee diabetes faithful geyser hawks holzinger iris olive wdbc"
        )
        frames = [self._data(name).select_dtypes("number").dropna() for name in names.split()]
        tables = [frame.loc[:, frame.nunique() > 20].iloc[:, -8:].to_numpy() for frame in frames]
        tables += [datasets.load_wine().data, datasets.load_diabetes().data[:, 2:]]
        times = [self._estimators(X, 3, ours, theirs) for X in tables]
        return sorted(times, key=lambda pair: pair[1] / pair[0])[len(times) // 2 - 1]

    def estimator_once(self):
        """The estimator with n_init=1, the median of 14 real tables|scikit-learn|2"""
        return self._median(1, 1)

    def estimator(self):
        """The estimator's default, the same|scikit-learn, n_init=10|2"""
        return self._median(None, 10)

    def digits(self):
        """The estimator on 700 digits by 30 components, K=10|scikit-learn, n_init=10|0.3"""
        X = PCA(30, random_state=0).fit_transform(datasets.load_digits().data[:700])
        return self._estimators(X, 10, None, 10)


def main():
    rows = [name for name in vars(Jobs) if not name.startswith("_")]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", help=f"default: all of {', '.join(rows)}")
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--repeat", type=int, default=3, help="runs to take the fastest of")
    arguments = parser.parse_args()
    rscripts = [arguments.rscript] if shutil.which(arguments.rscript) else []
    jobs = Jobs(arguments.folder, Meter(arguments.repeat, False, rscripts, time.process_time))
    warnings.simplefilter("ignore")
    for name in arguments.rows or rows:
        job, peer, target = getattr(jobs, name).__doc__.split("|")
        try:
            with threadpool_limits(1):
                ours, theirs = getattr(jobs, name)()
        except NotMeasuredError as reason:
            print(f"{job}: {peer} is {reason}")
            continue
        verdict = "met" if theirs / ours >= float(target) else "TOO SLOW"
        times = f"{ours:.4f} s, {peer} {theirs:.4f} s"
        print(f"{job}: {times}; ratio {theirs / ours:.2f}, target {target}, {verdict}", flush=True)


if __name__ == "__main__":
    main()
