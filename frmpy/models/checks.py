"""What is checked of every maximum, whether `fit` found it or `select`."""

from statsmodels.tools.sm_exceptions import ConvergenceWarning

from frmpy.core import Fit
from frmpy.exceptions import IdentificationWarning, SpuriousFitWarning
from frmpy.inference.identification import identification_note
from frmpy.inference.priors import prior_note
from frmpy.models.faults import refuse_zero_label
from frmpy.models.markov import refuse_barred_moves
from frmpy.selection.grid import Verdict

# A warning's note and category. With a verdict, the model cannot win a grid either.
Objection = tuple[str, type[Warning], Verdict | None]


def objections(fit: Fit) -> list[Objection]:
    """Return what the user must be told of a fit; raise InputError if it may not be reported."""
    refuse_barred_moves(fit)
    refuse_zero_label(fit)
    record = fit.record
    spurious_note = "" if record.allow_spurious else record.spurious_note
    found: list[Objection] = [
        (identification_note(fit), IdentificationWarning, Verdict.NOT_IDENTIFIED),
        (record.convergence_note, ConvergenceWarning, Verdict.NOT_CONVERGED),
        (spurious_note, SpuriousFitWarning, Verdict.SPURIOUS),
        (prior_note(fit), UserWarning, None),
    ]
    return [(note, category, verdict) for note, category, verdict in found if note]
