"""Relating fitted classes to covariates and outcomes, without the bias of assigned classes.

The *first step* is the fit. The *last step* is a small mixture of the usual components (`last`),
which sees the first only through weights or fixed log-densities (`methods`). Its errors come from
the estimating equations of all the steps, stacked (`variance`).
"""

from frmpy.stepwise.distal import DistalOutcomes, DistalResults, distal
from frmpy.stepwise.membership import MembershipResults, membership
from frmpy.stepwise.results import StepwiseWarning

__all__ = ["DistalOutcomes", "DistalResults", "MembershipResults", "StepwiseWarning"]
