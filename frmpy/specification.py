"""What the user asked for, apart from the data, and what the lower layers may know of a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, TypedDict

from frmpy.components import Component
from frmpy.core import Problem
from frmpy.exceptions import InputError, whole_number
from frmpy.families import Family
from frmpy.likelihood.noise import Box
from frmpy.linalg import Array
from frmpy.restrictions import Equation, Restrictions

MAX_CLASSES = 100


class Bulk(TypedDict):
    """Each response's mean and SD without its far outliers, by which t classes standardise it."""

    mean: Sequence[float]
    sd: Sequence[float]


class ByGroup(TypedDict):
    """What ``by=`` does to each right side of the gate, and of the responses not `invariant`."""

    column: str
    factor: str
    gates: Mapping[str, str]
    within: Mapping[str, str]
    invariant: Sequence[str]


class TransitionSides(TypedDict):
    """The keys of the designs of ``transition=`` and ``transition_shared=``."""

    own: str
    shared: str | None


class Options(TypedDict, total=False):
    """What is particular to one kind of model. These keys are part of the saved format."""

    model: str  # the covariance structure
    factors: int | None  # in each class, in place of a structure
    student: Bulk  # given for multivariate t classes
    families: Sequence[Family]  # of the classes, or of the `numeric` responses
    random: str | None  # the key of the random effects' design
    named: Sequence[str]  # the indicators whose type was given
    numeric: Sequence[str]  # the responses that were given a family of their own
    # By response, where "" stands for all that they suit:
    ordinal: Sequence[str]
    categorical: Sequence[str]
    choice: Sequence[str]
    components: Mapping[str, type[Component]]  # given in place of a family
    censored: Mapping[str, Sequence[float | None]]  # the lower and upper limit
    truncated: Mapping[str, Sequence[float | None]]
    links: Mapping[str, str]
    inflated: Sequence[str]  # those that ``zi=`` gives a mass at zero
    events: Sequence[str]  # those that have a column of events
    cancelled: Mapping[str, Sequence[str]]  # by design, the terms that a choice leaves out
    direct: Mapping[str, str]  # the key of an indicator's own design
    vary: Sequence[str]  # the direct effects and associations that differ between classes
    dependent: Sequence[Sequence[str]]  # pairs of associated items
    by: ByGroup
    transitions: TransitionSides
    ruled_out: Sequence[str]  # the coefficients of moves that `fixed` puts at minus infinity
    fixed: Mapping[str, float]
    ties: Sequence[Sequence[str]]  # the tuples of `equal`
    constraints: Sequence[Equation]
    noise: Box
    labelled: Sequence[float]  # the share of the units that has each known label


@dataclass(frozen=True)
class Specification:
    """A model, apart from its data.

    Attributes
    ----------
    formula : str or None
        As typed; None for a model of arrays.
    main : str
        The key of the design of the main right side.
    keywords : mapping of str to str
        The design key for each keyword such as ``mu2d1``.
    unread_constraints : object
        ``constraints=`` as it was given. It becomes an option once the parameters have names.
    """

    K: int
    formula: str | None
    main: str
    keywords: Mapping[str, str]
    equal: tuple[str, ...]
    options: Options
    data_name: str = "data"
    unread_constraints: object = None

    def __post_init__(self) -> None:
        if isinstance(self.K, range | list | tuple):
            raise InputError(
                f"K must be one whole number. To compare K={self.K!r}, use the model's select, as "
                "in frmpy.MixtureMVN.select(formula, data, K=...), frmpy.Mixture or frmpy.LCA."
            )
        object.__setattr__(self, "K", whole_number("K", self.K, 1, MAX_CLASSES))

    @property
    def restrictions(self) -> Restrictions:
        """All that were asked for, even of classes that this K lacks."""
        values, ties = self.options.get("fixed", {}), self.options.get("ties", ())
        return Restrictions(values, ties, self.options.get("constraints", ()))

    @property
    def free_groups(self) -> str | None:
        """The factor of ``by=``, if its levels have their own parameters within the classes."""
        by = self.options.get("by")
        return by["factor"] if by and by["within"] else None

    @property
    def robust_advice(self) -> str:
        """The advice for normal classes that meet an outlier, with its call."""
        if "named" in self.options:
            return 'give that indicator the "student" family'
        is_mvn = "model" in self.options
        name, model = ("mixture_mvn", "MixtureMVN") if is_mvn else ("mixture", "Mixture")
        call = f"{name}({self.formula!r}, {self.data_name}" if self.formula else f"{model}(endog"
        keyword = 'family="student"'
        if {"factors", "student"} & {*self.options} or self.options.get("random"):
            return f"refit with noise=True, as in {call}, ..., noise=True)"
        return f"refit with {keyword} or noise=True, as in {call}, K={self.K}, {keyword})"


class Model(Protocol):
    """A `MixtureModel`, as results and saved files see it."""

    kind: ClassVar[str]
    specification: Specification
    problem: Problem
    nobs: float
    endog: Array
    exog: Array | None

    def without_rows(self) -> "Model": ...
