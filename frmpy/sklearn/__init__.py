"""A scikit-learn estimator over frmpy's engine."""

from frmpy.exceptions import require

require("sklearn", "sklearn")

from frmpy.sklearn.estimator import GaussianMixture  # noqa: E402

__all__ = ["GaussianMixture"]
