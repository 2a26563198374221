"""A model's keywords: the predictor that they give each parameter, and help with wrong ones.

For each parameter, such as ``mu2d1``, the most specific keyword gives the formula. ``direct=`` and
``by=`` add to it, and ``equal=`` and ``vary=`` say which of its columns the classes share.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain

from frmpy.components import Predictor
from frmpy.covariance import PARTLY_SHARED, Structure, find_structure
from frmpy.data import INTERCEPT
from frmpy.exceptions import InputError
from frmpy.models.outcomes import Outcome, has_indicators, outcomes_of
from frmpy.observations import Observations
from frmpy.report import list_names
from frmpy.specification import Specification

MAX_PARAMETERS = 20_000
# What to write here in place of other packages' keywords and values.
_KEYWORDS = {
    "k G nclass n_components n_classes": "K=",
    "modelNames covariance_type": 'model= of mixture_mvn, such as model="VVV"',
    "weights sample_weight": "freq_weights= or sampling_weights=",
    "random_state seed": "rng= in fit() or select()",
    "nrep n_init nstart": "starts= in fit() or select()",
    "censored event offset exposure trials link": "it in mixture() or lca(), which take several "
    "responses too",
    "strata clusters psu": 'fit(cov_type="cluster", cov_kwds={"groups": ..., "strata": ...})',
    "max_iter": "maxiter= in fit()",
    "zi": 'zi= of mixture() or lca() for every class, or a list, as in family=["zip", "poisson"]',
}
_STRUCTURES = {
    "full": 'model="VVV"',
    "tied": 'model="EEE"',
    "diag": 'model="VVI"',
    "spherical": 'model="VII"',
    "V": 'mixture("y ~ 1", data) for one response, or model="VVV" for several',
    "E": 'mixture("y ~ 1", data, equal=["sigma"]) for one response, or model="EEE" for several',
}


def unknown_keyword(name: str, valid: str) -> InputError:
    """Return the error for a keyword: its counterpart here, or else the sentence `valid`."""
    stem = name.rstrip("0123456789")
    ours = next((ours for theirs, ours in _KEYWORDS.items() if stem in theirs.split()), None)
    return InputError(f"Unknown keyword {name!r}. {f'Use {ours}.' if ours else valid}")


def read_structure(name: object) -> Structure:
    """Return the covariance structure that ``model=`` names."""
    if isinstance(name, str) and name in _STRUCTURES:
        raise InputError(f"model={name!r} is another package's name. Use {_STRUCTURES[name]}.")
    return find_structure(name)


def as_list(values: object, name: str) -> list[object]:
    """Return an argument that may be one value or several as a list, which must not be empty."""
    listed = (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
    if not listed:
        raise InputError(f"{name} is empty.")
    return listed


def read_equal(equal: object) -> tuple[tuple[str, ...], list[list[str]]]:
    """Return the names in the `equal` argument, and its tuples of tied parameters."""
    given = [equal] if isinstance(equal, str) else () if equal is None else equal
    entries = list(given) if isinstance(given, Iterable) else [given]
    ties = [list(entry) for entry in entries if isinstance(entry, tuple | list)]
    names = tuple(entry for entry in entries if isinstance(entry, str))
    if len(names) + len(ties) < len(entries) or not all(isinstance(x, str) for x in chain(*ties)):
        raise InputError(f"equal must be a list of names of terms or parameters, not {equal!r}.")
    if lone := [tie for tie in ties if len(set(tie)) < 2]:
        raise InputError(f"A tuple in equal= ties two or more parameters, but one is {lone[0]}.")
    return names, ties


def is_dpar_keyword(name: str, kinds: Iterable[str]) -> bool:
    """Say whether a keyword has the form of a distributional parameter's name."""
    return bool(re.fullmatch(rf"({'|'.join(kinds)})\d*(d\d+)?", name))


def keywords_for(K: int, keywords: Mapping[str, str]) -> dict[str, str]:
    """Leave out the keywords for the classes and logits that a model with K classes lacks."""

    def applies(name: str) -> bool:
        numbered = re.fullmatch(r"(?!\D+d\d+$)(.+?)(\d+)(d\d+)?", name)
        return not numbered or int(numbered[2]) <= K - (numbered[1] == "theta")

    return {name: key for name, key in keywords.items() if applies(name)}


class Terms:
    """Hands out predictors, and notices the keywords and ties that none of them used.

    Attributes
    ----------
    outcomes : list of Outcome
    classes : range
        From 1 to K.
    predictors : list of Predictor
        Those that have been handed out.
    """

    def __init__(self, specification: Specification, observations: Observations) -> None:
        self.specification, self.options = specification, specification.options
        self.observations, self.recipe = observations, observations.recipe
        self.outcomes = outcomes_of(specification, observations)
        self.classes = range(1, specification.K + 1)
        self.predictors: list[Predictor] = []
        self._main_kind = "theta" if has_indicators(self.options) else "mu"
        self._equal = {_squeezed(name): name for name in specification.equal}
        # A keyword knows one of several responses by its number, even if its parameters do not.
        self._numbers = {y.name: f"d{y.column + 1}" for y in self.outcomes if y.suffix}
        self._keywords: dict[str, None] = {}
        self._ties: dict[str, None] = {}
        self._varying: dict[str, None] = {}

    def predictor(
        self,
        kind: str,
        k: int,
        response: str = "",
        suffix: str = "",
        link: str = "identity",
        equal: bool = False,
        items: Sequence[str] = (),
    ) -> Predictor:
        """Return the predictor ``<kind><k><suffix>``.

        Parameters
        ----------
        equal : bool
            Whether the classes share it whatever `equal` says.
        items : sequence of str
            The one or two items, where the `response` is a level of theirs.
        """
        owners, of_indicator = items or [response], self._main_kind == "theta" and bool(response)
        number = self._numbers.get(owners[0], "")
        # An indicator's mean has `direct` for a formula, and gaps and associations have none.
        has_keyword = kind not in ("gap", "assoc") and not (of_indicator and kind == "mu")
        given = self._keyword(kind, k, number) if has_keyword else None
        direct = self.options.get("direct", {}).get(owners[0]) if kind == "mu" else None
        key = given or direct or (self.specification.main if kind == self._main_kind else INTERCEPT)
        key, factor = self._by_group(key, kind, owners)
        design = self.recipe.design_of(kind, key)
        if direct and "Intercept" not in design.terms:
            raise InputError(f"direct= for {owners[0]!r} must keep its intercept, for each class.")
        names = [kind, kind + suffix, *([] if of_indicator else [kind + number])]
        if kind == "assoc":
            equal = not self._varies(":".join(items), ":".join(items[::-1]))
        equal |= self.is_equal(*names, *(owners if of_indicator and kind != "assoc" else []))
        terms = {j: term for term, positions in design.terms.items() for j in positions}
        shared = frozenset(
            design.columns[j]
            for j, term in terms.items()
            if self._shares(names, term, design.columns[j], factor, bool(direct)) or equal
        )
        explicit = (kind in ("mu", "assoc") and len(items) != 1) or bool(given) or key != INTERCEPT
        described = key, design.columns, tuple(terms.values()), response, suffix
        cancelled: frozenset[str] = frozenset()
        if kind == "mu" and "choice" in self.options:
            idle = self.options.get("cancelled", {}).get(key, ())
            cancelled = frozenset(
                ["Intercept", *(design.columns[j] for j in terms if terms[j] in idle)]
            )
        self.predictors.append(Predictor(kind, k, *described, shared, explicit, link, 0, cancelled))
        return self.predictors[-1]

    def table(
        self, kind: str, outcomes: Sequence[Outcome], link: str = "identity", equal: bool = False
    ) -> list[list[Predictor]]:
        """Return the predictors (K, D) of one kind for several outcomes."""
        return [
            [self.predictor(kind, k, y.name, y.suffix, link, equal) for y in outcomes]
            for k in self.classes
        ]

    def _by_group(self, key: str, kind: str, owners: Sequence[str]) -> tuple[str, str | None]:
        """Return what ``by=`` makes of a design, and the groups' factor if it has added that."""
        if by := self.options.get("by"):
            if kind == "theta":
                return by["gates"][key], by["factor"]
            if by["within"] and all(owners) and not set(owners) & set(by["invariant"]):
                return by["within"][key], by["factor"]
        return key, None

    def _shares(
        self, prefixes: Sequence[str], term: str, column: str, factor: str | None, direct: bool
    ) -> bool:
        """Say whether the classes share a column's coefficient, as they do a `direct` effect's.

        The `prefixes` are the names of its predictor, such as "mu" and "mud2".
        """
        # A term's differences between groups are shared by the classes if the term is.
        plain = ":".join(part for part in term.split(":") if part != factor) or "Intercept"
        parts = [plain, term, column, *(["1"] if plain == "Intercept" else [])]
        names = [f"{prefix}_{part}" for prefix in prefixes for part in parts]
        by_default = direct and plain != "Intercept" and not self._varies(*parts)
        return self.is_equal(*(parts if "mu" in prefixes else []), *names) or by_default

    def _keyword(self, kind: str, k: int, suffix: str) -> str | None:
        """Return the design of the most specific keyword given."""
        given = self.specification.keywords
        full, by_class, by_response = f"{kind}{k}{suffix}", f"{kind}{k}", kind + suffix
        self._keywords |= dict.fromkeys([kind, by_response, by_class, full])
        rivals = {given[name] for name in (by_class, by_response) if name in given}
        if full not in given and suffix and len(rivals) > 1:
            raise InputError(f"{by_class}= and {by_response}= both cover {full}; add {full}=.")
        return next((given[n] for n in (full, by_class, by_response, kind) if n in given), None)

    def is_equal(self, *names: str) -> bool:
        """Say whether `equal` holds any of these names for one thing."""
        self._ties |= dict.fromkeys(names)
        return bool(self._equal) and any(_squeezed(name) in self._equal for name in names)

    def shared_entries(self) -> list[str]:
        """List which of "variances" and "covariances" `equal` holds."""
        return [name for name in PARTLY_SHARED if self.is_equal(name)]

    def _varies(self, *names: str) -> bool:
        """Say whether `vary` holds any of these names for one direct effect or association."""
        self._varying |= dict.fromkeys(map(_squeezed, names))
        given = self.options.get("vary", ())
        return bool({*map(_squeezed, names)} & {*map(_squeezed, given)})

    def require_all_used(self, arguments: Callable[[], Iterable[str]]) -> None:
        """Refuse a keyword or tie that names nothing; `arguments` lists the other valid ones."""
        # With one class there is no logit, but a grid over K passes `theta` all the same.
        valid = dict.fromkeys(["theta", *self._keywords])
        if unknown := [name for name in self.specification.keywords if name not in valid]:
            raise unknown_keyword(
                unknown[0],
                "The distributional parameters are "
                f"{list_names(sorted(valid), 60)}; other arguments are {', '.join(arguments())}.",
            )
        for name in self.options.get("vary", ()):
            if _squeezed(name) not in self._varying:
                choices = list_names(list(self._varying), 30) or "it only with those"
                raise InputError(
                    f"vary=[{name!r}] is no term of direct= or pair of dependent=; use {choices}."
                )
        known = set(map(_squeezed, self._ties)) if self._equal else set()
        for squeezed, name in self._equal.items():
            if squeezed not in known and not (self.specification.K == 1 and "theta" in name):
                raise InputError(
                    f"equal=[{name!r}] names no term or parameter of this model; "
                    f"use {list_names(list(self._ties), 30)}. To tie two of param_names, put them "
                    "in a tuple: equal=[(first, second)]."
                )


def _squeezed(name: str) -> str:
    return "".join(name.split())
