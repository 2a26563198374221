"""Build models from formulas, in the manner of `statsmodels.formula.api`."""

from frmpy.formula.implied import Kind, implied_model, named_model
from frmpy.models import LCA, Mixture, MixtureMVN
from frmpy.models.grid import Formulas, Sizes, Structures, fit_grid
from frmpy.results import MixtureResults
from frmpy.selection.grid import Selection
from frmpy.typing import Data

mixture_mvn = MixtureMVN.from_formula
mixture = Mixture.from_formula
lca = LCA.from_formula

__all__ = ["lca", "mixture", "mixture_mvn", "select"]


def select(
    formula: Formulas,
    data: Data | None = None,
    K: Sizes = range(1, 10),
    model: Structures = None,
    *,
    kind: str | Kind | None = None,
    **keywords: object,
) -> Selection[MixtureResults]:
    """Fit a grid of models, and rank them by an information criterion.

    The grid ranges over the number of classes, the covariance structure, and every argument that
    is given as a dict of alternatives, such as ``theta={"constant": "~ 1", "by age": "~ age"}``.
    The keys are your labels for the alternatives. A cell that cannot be fitted keeps its row, with
    the reason. Each cell also starts from the maxima of those with the same alternatives and fewer
    classes or a simpler structure, so it never scores below them.

    Parameters
    ----------
    formula : str, dict or list of str, or array_like
        A formula, or alternatives with the same responses. An array is `endog`, as the models'
        constructors take it, and each keyword then takes a design matrix in place of a formula.
    data : DataFrame or mapping of columns
        After an array, `exog`: a design matrix, a dict of alternative ones, or None.
    K : int or iterable of int
        The numbers of classes.
    model : str or iterable of str, optional
        The covariance structures of `mixture_mvn`; by default all that suit the other arguments.
    kind : {"mixture_mvn", "mixture", "lca"}, optional
        Which model. By default it is the one that the arguments imply; see the notes.
    **keywords
        Those of the model's formula call, and those below. A keyword for one class, such as
        ``mu2=``, holds in the cells that have that class. With a list of families, further classes
        repeat the last.

    Other Parameters
    ----------------
    criterion : {"bic", "aic", "sabic", "caic", "icl", "dbic", "daic"}, optional
        Chooses ``.best``. By default BIC or, with sampling weights or clusters, the design-based
        "dbic".
    nrep : int
        If positive, test each cell against one class fewer by `frmpy.bootstrap_lrt`.
    rng, n_jobs, progress
        As for `fit`, for the whole grid.
    starts, cov_type, cov_kwds, prior, allow_spurious, assign, method, maxiter, tol
        As for `fit`. Each may have alternatives too.

    Returns
    -------
    Selection

    Raises
    ------
    InputError
        Before any search, if the likelihoods of two alternatives cannot be compared: they keep
        different rows, have different or transformed responses, or set probabilities against
        densities. Also for more than 200 combinations of alternatives, or 5,000 cells.

    Notes
    -----
    **Which model.** An argument that only one model takes decides: `model` or `factors` means
    `mixture_mvn`; `indicators`, `direct` or `dependent` means `lca`; and `re_formula`, `sets` or a
    family other than "gaussian" and "student" means `mixture`. Otherwise one response means
    `mixture`. Several mean `lca` if they are categories: text, categoricals, or numbers with two
    values. If they are measurements or have a family they mean `mixture_mvn`, or `mixture` beside a
    keyword that `mixture_mvn` lacks, such as `censored` or `offset`.
    Whole numbers with 3 to 10 values, such as ratings, could be either. They go with the other
    responses, and if there are no others you must give `kind`. A mix of categories and
    measurements needs `indicators`.

    **Arguments that are dicts already.** A dict that the model itself could take keeps its meaning.
    So `fixed`, `indicators`, `direct` and `cov_kwds` have alternatives only as a dict of dicts,
    such as ``fixed={"free": None, "flat": {"mu1_x": 0}}``. That form serves `missing_values`
    too, and `family` and every other keyword that may be a dict by response. So does a dict of two
    or more entries in which no key names a response (for `missing_values`, a column). A dict of
    vectors is one design matrix.

    Examples
    --------
    >>> import frmpy
    >>> import frmpy.formula.api as fmf
    >>> shapes = {"linear": "yn ~ x", "quadratic": "yn ~ x + I(x**2)"}
    >>> grid = fmf.select(shapes, frmpy.datasets.load("npreg"), K=[1, 2, 3])
    >>> grid.best is grid["quadratic", 2]
    True
    """
    choose = implied_model if kind is None else lambda _: named_model(kind)
    return fit_grid(choose, formula, data, K, model, keywords)
