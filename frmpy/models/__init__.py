"""The three models that users fit, on one `GenericLikelihoodModel` base, and opening their fits."""

from frmpy import design, storage
from frmpy.models.base import MixtureModel
from frmpy.models.lca import LCA
from frmpy.models.multivariate import MixtureMVN
from frmpy.models.univariate import Mixture
from frmpy.results import MixtureResults
from frmpy.typing import EvalEnv

_KINDS = {model.kind: model for model in (MixtureMVN, Mixture, LCA)}


def load(path: storage.Destination, eval_env: EvalEnv = 0) -> MixtureResults:
    """Open a fit that `MixtureResults.save` wrote.

    Loading imports the modules that the formulas name, and predicting evaluates the formulas.
    So, as with pickle, open only files that you trust.

    Parameters
    ----------
    path : str, path or binary file
    eval_env : int or mapping
        Where to find, by name, any function in the formulas that cannot be imported.
        By default, among the caller's variables.
    """
    state, namespace = storage.read_state(path), design.capture(eval_env, reference=1)
    with storage.reporting_damage(path):
        # A later format is refused first, since it may hold its model under other keys.
        state = storage.upgraded_fit(state)
        parts = storage.read_model(state["model"], namespace)
        model = _KINDS[state["model"]["kind"]].from_parts(*parts)
        return MixtureResults(model, storage.read_fit(state, model.problem))
