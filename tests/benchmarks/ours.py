"""frmpy's side of each benchmark. Every time includes building the model from its formula."""

import frmpy
import frmpy.formula.api as fmf


def clusters(frame, K):
    covariates = _sum_of(frame, "x") or "1"
    formula = f"{_sum_of(frame, 'y')} ~ {covariates}"
    return fmf.mixture_mvn(formula, frame, K=K, model="VVV", theta=covariates)


def heavy(frame, K):
    return fmf.mixture_mvn(f"{_sum_of(frame, 'y')} ~ 1", frame, K=K, family="student")


def factors(frame, K):
    return fmf.mixture_mvn(f"{_sum_of(frame, 'y')} ~ 1", frame, K=K, factors=3)


def items(frame, K):
    return fmf.lca(f"{_sum_of(frame, 'y')} ~ x1", frame, K=K)


def counts(frame, K):
    return fmf.mixture(f"y1 ~ {_sum_of(frame, 'x')}", frame, K=K, family="poisson")


def growth(frame, K):
    return fmf.mixture("y1 ~ t", frame, K=K, groups="id", re_formula="~ t", equal=["sigma"])


def series(frame, K):
    return fmf.mixture_mvn(f"{_sum_of(frame, 'y')} ~ 1", frame, K=K, transition="~ 1")


def panel(frame, K):
    return fmf.lca(
        f"{_sum_of(frame, 'y')} ~ 1", frame, K=K, groups="id", time="t", transition="~ 1"
    )


def fit(meter, frame, K, build, starts=None, bse=False):
    def job():
        results = build(frame, K).fit(starts=starts)
        return results.llf, results.bse if bse else None

    return meter.python(job, lambda outcome: outcome[0])


def select(meter, frame, K, starts=None):
    formula = f"{_sum_of(frame, 'y')} ~ 1"
    return meter.python(
        lambda: frmpy.MixtureMVN.select(formula, frame, K=range(1, 10), starts=starts),
        lambda grid: -grid.best.bic / 2,
    )


def bootstrap(meter, frame, K):
    """The replicates alone, as for mclust; the log-likelihood is the original fit's."""
    results = clusters(frame, K).fit()
    return meter.python(lambda: results.bootstrap(100), lambda _: results.llf)


def _sum_of(frame, prefix):
    return " + ".join(column for column in frame if column.startswith(prefix))
