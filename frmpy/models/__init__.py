"""The three models that users fit, on one `GenericLikelihoodModel` base, and opening their fits."""

from frmpy import design, storage
from frmpy.exceptions import InputError
from frmpy.models.base import MixtureModel
from frmpy.models.lca import LCA
from frmpy.models.mixture import Mixture
from frmpy.models.mvn import MixtureMVN
from frmpy.results import MixtureResults
from frmpy.results.markov import results_of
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
    namespace = design.capture(eval_env, reference=1)
    try:
        # A later format is refused first, since it may hold its model under other keys.
        state = storage.upgraded_fit(storage.read_state(path))
        parts = storage.read_model(state["model"], namespace)
        model = _KINDS[state["model"]["kind"]].from_parts(*parts)
        return results_of(model, storage.read_fit(state, model.problem))
    except Exception as error:  # a damaged byte can cause one of any kind
        if isinstance(error, InputError | MemoryError) or getattr(error, "filename", None):
            raise  # a file that cannot be opened is not a damaged one
        raise InputError(f"{path} is not a fit saved by frmpy, or is damaged: {error!r}") from error
