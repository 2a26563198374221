"""The Python peers at their default settings. The R peers are the scripts in this folder."""

from importlib import import_module

from tests.benchmarks.measure import Measurement, NotMeasuredError
from tests.benchmarks.workloads import WORKLOADS


def sklearn(meter, frame, K, n_init=1):
    estimator = _installed("sklearn.mixture").GaussianMixture(K, n_init=n_init, random_state=0)
    Y = frame.to_numpy()
    return meter.python(lambda: estimator.fit(Y), lambda fitted: fitted.score(Y) * len(Y))


def stepmix(meter, frame, K):
    estimator = _installed("stepmix.stepmix").StepMix(
        K, measurement="categorical", structural="covariate", random_state=0, progress_bar=0
    )
    Y, X = frame.filter(like="y").to_numpy() - 1, frame.filter(like="x").to_numpy()
    return meter.python(lambda: estimator.fit(Y, X), lambda fitted: fitted.score(Y, X) * len(Y))


def stepmix_grid(meter, frame, largest):
    estimator, Y = _installed("stepmix.stepmix").StepMix, frame.to_numpy()
    settings = {"measurement": "binary_nan", "random_state": 0, "progress_bar": 0}
    return meter.python(
        lambda: [estimator(K, **settings).fit(Y) for K in range(1, largest + 1)],
        lambda fits: fits[-1].score(Y) * len(Y),
    )


def moeclust(meter, frame, K):
    """Not run: a figure recorded for MoEClust from a k-means start, on two cores."""
    _require_standard("experts", frame, K)
    return Measurement(seconds=5.5, llf=-129986.1)


def hmmlearn(meter, frame, K):
    estimator, Y = _installed("hmmlearn.hmm").GaussianHMM, frame.to_numpy()
    settings = {"n_iter": 1000, "implementation": "scaling", "random_state": 0}
    return meter.python(lambda: estimator(K, "full", **settings).fit(Y), lambda own: own.score(Y))


def hmmlearn_grid(meter, frame, largest, starts):
    estimator, Y = _installed("hmmlearn.hmm").GaussianHMM, frame.to_numpy()
    settings = {"n_iter": 1000, "implementation": "scaling"}

    def best(K):
        fits = [
            estimator(K, "full", random_state=seed, **settings).fit(Y) for seed in range(starts)
        ]
        return max(fit.score(Y) for fit in fits)

    return meter.python(lambda: [best(K) for K in range(1, largest + 1)], max)


def teigen(meter, frame, K):
    """Not run: a figure recorded for teigen's default fit."""
    _require_standard("heavy", frame, K)
    return Measurement(seconds=3.1 * slowness(meter), llf=-197878.5)


def pgmm(meter, frame, K):
    """Not run: a figure recorded for pgmm's default fit of its model UUU."""
    _require_standard("factors", frame, K)
    return Measurement(seconds=8.0 * slowness(meter), llf=-250625.6)


def lmest(meter, frame, K):
    """Not run: a figure recorded for LMest's default fit, with one table for all the waves."""
    _require_standard("panel", frame, K)
    return Measurement(seconds=2.2 * slowness(meter), llf=-142780.6)


def slowness(meter):
    """Return this machine's time for hmmlearn, over that where the figures were recorded."""
    series = WORKLOADS["series"]
    return hmmlearn(meter, series.draw(seed=0), series.K).seconds / 2.6


def _require_standard(name, frame, K):
    standard = WORKLOADS[name]
    if standard.K != K or not frame.equals(standard.draw(seed=0)):
        raise NotMeasuredError("no figure for these data")


def _installed(module):
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise NotMeasuredError("not installed") from error
