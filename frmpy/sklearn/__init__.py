"""A scikit-learn estimator that fits by frmpy's search."""

from frmpy.exceptions import require

require("sklearn", "sklearn")

from frmpy.sklearn.estimator import GaussianMixture  # noqa: E402

__all__ = ["GaussianMixture"]
