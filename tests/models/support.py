"""Ways to put other programs' parameters and results beside ours."""

import numpy as np
import pandas as pd

import frmpy.formula.api as fmf
from frmpy.covariance import Coordinates, find_structure


def left_side(columns):
    return " + ".join(f'Q("{column}")' for column in columns)


def mvn(data, right="1", columns=None, **keywords):
    """A multivariate mixture of the given columns, by default all of them."""
    columns = data.columns if columns is None else columns
    return fmf.mixture_mvn(f"{left_side(columns)} ~ {right}", data, **keywords)


def mvn_params(model, weights, means, covariances):
    """Our parameters for class weights (K,), means (K, D) and covariances (K, D, D)."""
    params = {f"theta{k}_Intercept": np.log(w / weights[-1]) for k, w in enumerate(weights[:-1], 1)}
    for (k, j), mean in np.ndenumerate(means):
        params[f"mu{k + 1}d{j + 1}_Intercept"] = mean
    structure = find_structure(model.structure)
    coordinates = Coordinates(structure, model.K, np.ones(model.D))
    covariances = structure.algebra.of_dense(np.array(covariances))
    slots = np.hstack(
        [np.array([p.name for p in block.parameters])[block.index] for block in coordinates.blocks]
    )
    params.update(zip(slots.ravel(), coordinates.locate(covariances).ravel(), strict=True))
    return pd.Series(params)[model.param_names]


def at(model, params):
    """The results at given parameters."""
    return model.fit(start_params=params, maxiter=0)


def delta_errors(results, function):
    """Standard errors of a function of the named parameters, by central differences."""
    params, steps = results.params, 1e-4 * results.bse
    moves = np.diag(steps)
    slopes = [np.subtract(function(params + m), function(params - m)) for m in moves]
    jacobian = np.array(slopes).T / (2 * steps.to_numpy())
    return np.sqrt(np.diag(jacobian @ results.cov_params().to_numpy() @ jacobian.T))


def matching(ours, theirs):
    """The order of our classes that puts values (K,) in the same rank order as theirs."""
    return np.argsort(np.asarray(ours))[np.argsort(np.argsort(theirs))]
