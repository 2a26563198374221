"""Which parameters belong to a term of a formula, in each class and each response."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from frmpy.components import Categorical
from frmpy.exceptions import InputError
from frmpy.linalg import Array
from frmpy.parameters import TiedBlock
from frmpy.report import list_names

if TYPE_CHECKING:
    from frmpy.models import MixtureModel

# The parameter that multiplies each design column. A column that is absent has coefficient zero.
Coefficients = dict[str, str]
# What a formula, and statsmodels for an array, call the constant column.
CONSTANTS = ("Intercept", "const")


class Equation(NamedTuple):
    """One class's linear predictor, or its logits for one categorical item.

    Attributes
    ----------
    stem : str
        Such as "mu", "sigma" or "theta".
    response : str
        "theta" for a mixing logit.
    """

    name: str
    stem: str
    response: str
    terms: dict[str, Coefficients]
    explicit: bool = True

    @property
    def coefficients(self) -> Coefficients:
        return {column: name for own in self.terms.values() for column, name in own.items()}


def equations(model: "MixtureModel") -> Iterator[Equation]:
    """Yield every predictor, then the reference class's logit, then the items."""
    recipe = model._observations.recipe
    for predictor in model._predictors:
        stem, response = predictor.kind, predictor.response
        terms = {
            term: {predictor.columns[j]: predictor.parameters[j].name for j in positions}
            for term, positions in recipe.designs[predictor.design].terms.items()
        }
        response = "theta" if stem == "theta" else response
        yield Equation(predictor.name, stem, response, terms, predictor.explicit)
    yield Equation(f"theta{model.K}", "theta", "theta", {}, False)
    for part in model._likelihood.components:
        if isinstance(part, Categorical):
            block, items = cast(TiedBlock, part.blocks[0]), list(recipe.levels)
            owner = np.repeat(np.arange(len(items)), part.sizes - 1)
            for k, slots in enumerate(block.index, 1):
                for j, item in enumerate(items):
                    logits = {
                        str(c): block.parameters[i].name for c, i in enumerate(slots[owner == j])
                    }
                    yield Equation(f"mu{k}_{item}", "mu", item, {"Intercept": logits}, False)


def contrast(names: Sequence[str], plus: str | None, minus: str | None = None) -> Array:
    """Return the weights (P,) of one parameter less another; None stands for zero."""
    weights = np.zeros(len(names))
    for name, sign in ((plus, 1), (minus, -1)):
        if name is not None:
            weights[names.index(name)] += sign
    return weights


def _chosen(equation: Equation, term: str) -> Coefficients:
    """Return the coefficients that a term, a column or a prefixed one names in an equation."""
    if term == equation.stem or (term == equation.response and equation.stem == "mu"):
        return equation.coefficients
    term = "".join(term.removeprefix(f"{equation.stem}_").split())
    return {
        column: name
        for own, coefficients in equation.terms.items()
        for column, name in coefficients.items()
        if term in ("".join(own.split()), "".join(column.split()))
    }


def equality_contrasts(model: "MixtureModel", term: str) -> dict[str, Array]:
    """Return, by response, contrasts (m, P) that vanish if a term is the same in every class."""
    if model.K == 1:
        raise InputError("test_equal needs two or more classes.")
    known, names = list(equations(model)), model.param_names
    stems = [equation.stem for equation in known if _chosen(equation, str(term))]
    if not stems:
        choices = [t if e.stem == "mu" else f"{e.stem}_{t}" for e in known for t in e.terms]
        choices += [e.response for e in known]
        listed = list_names(list(dict.fromkeys(choices)), 30)
        raise InputError(f"{term!r} is not a term of this model; use {listed}.")
    stem = next((stem for stem in ("mu", "theta") if stem in stems), stems[0])
    by_response = defaultdict(list)
    for equation in known:
        if equation.stem == stem:
            by_response[equation.response].append(_chosen(equation, term))
    contrasts = {}
    for response, (first, *others) in by_response.items():
        pairs = [(own.get(c), first.get(c)) for own in others for c in first | own]
        if rows := [contrast(names, *pair) for pair in dict.fromkeys(pairs) if pair[0] != pair[1]]:
            contrasts[response] = np.array(rows)
    if not contrasts:
        raise InputError(f"The model already holds {term!r} equal across classes.")
    return contrasts


def term_parameters(model: "MixtureModel") -> dict[str, list[str]]:
    """Return the parameters of each predictor's terms, then of terms in several predictors."""
    own: dict[str, list[str]] = {}
    pooled: dict[str, dict[str, None]] = defaultdict(dict)
    for equation in equations(model):
        for term, coefficients in equation.terms.items() if equation.explicit else ():
            # Parameters that are tied across classes carry a prefix without a class number.
            prefixes = {name.removesuffix(f"_{column}") for column, name in coefficients.items()}
            prefix = prefixes.pop() if len(prefixes) == 1 else equation.name
            own[f"{prefix}_{term}"] = list(coefficients.values())
            if term not in CONSTANTS:
                pooled[f"{term} (every {equation.stem})"] |= dict.fromkeys(coefficients.values())
    return own | {
        label: [*names] for label, names in pooled.items() if [*names] not in own.values()
    }
