"""A prior that outweighs the data, as it does for classes far narrower than the whole sample."""

from dataclasses import replace

import numpy as np
import pandas as pd

from frmpy.core import Fit
from frmpy.core.information import observed_covariance
from frmpy.estimation import SearchOptions, search
from frmpy.exceptions import DegenerateFitError
from frmpy.inference.quantities import mean_row
from frmpy.inference.wald import POSITIVE
from frmpy.linalg import Array
from frmpy.report import list_names

# A prior swamps a scale that it multiplies by this, if that is also so many standard errors.
_SWAMPED, _ERRORS = 1.2, 2.5


def _scales(fit: Fit, working: Array) -> pd.Series:
    """Return the classes' SDs at working parameters (P,), and sigmas at the mean covariates."""
    likelihood, row, values = fit.likelihood, mean_row(fit), dict[str, float]()
    sigmas = {predictor.name for predictor in fit.problem.predictors if predictor.kind == "sigma"}
    for part, state in likelihood.with_states(likelihood.to_state(working)):
        values |= {name: x[0] for name, x in part.dpars(state, row).items() if name in sigmas}
        for group in part.quantities():
            if group.section == "spread" and group.bounds == POSITIVE:
                values |= dict(zip(group.names, group.values(state), strict=True))
    return pd.Series(values, dtype=float)


@np.errstate(all="ignore")
def with_prior_checked(fit: Fit) -> Fit:
    """Return the fit, with the nearest estimate that has no prior if the prior swamps a scale."""
    can_judge = fit.problem.prior and fit.record.converged and not fit.problem.too_large_note
    if not (can_judge and len(scales := _scales(fit, fit.working))):
        return fit
    problem = fit.problem.with_settings(0.0, fit.problem.threads)
    try:
        plain = search(problem, SearchOptions(start=fit.working))
    except DegenerateFitError:  # the prior is doing its job
        return fit
    excess = np.log(scales / _scales(fit, plain.working)).to_numpy()
    if plain.record.spurious or not (inflated := excess > np.log(_SWAMPED)).any():
        return fit
    covariance = observed_covariance(problem, plain.working)
    slopes = covariance.differentiate(lambda at: np.log(_scales(fit, at).to_numpy()), plain.working)
    if not (excess > _ERRORS * covariance.errors(slopes))[inflated].any():
        return fit
    return replace(fit, sums=replace(fit.sums, unpenalised=plain.working))


def prior_note(fit: Fit) -> str:
    """Name the scales that the prior swamps, and a prior that would not."""
    if fit.sums.unpenalised is None:
        return ""
    scales, plain = _scales(fit, fit.working), _scales(fit, fit.sums.unpenalised)
    ratios = (scales / plain)[plain > 1e-6 * scales].sort_values(ascending=False)
    names = ratios.index[ratios > _SWAMPED]
    found = [f"{name} is {scales[name]:.3g} and not {plain[name]:.3g}" for name in names]
    # The excess variance is proportional to the prior; this leaves at most a twentieth.
    smaller = 10 ** np.floor(np.log10(fit.problem.prior / 20 / (ratios.iloc[0] ** 2 - 1)))
    return (
        f"The prior outweighs the data: because of it, {list_names(found, 4)}. Its imaginary units "
        "are spread like all the data, which is far wider than these classes. "
        f"Use prior={smaller:g}, or none."
    )
