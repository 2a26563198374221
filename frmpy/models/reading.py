"""From a model's arguments, with formulas or with arrays, to observations and a specification.

The keywords are those of the table in `options`, and those that give a distributional parameter a
formula or a design. The data are read once for all the formulas.
"""

import re
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from frmpy import design, distributed
from frmpy.data import INTERCEPT, moments_of
from frmpy.data.moments import bulk_moments
from frmpy.data.roles import by_role
from frmpy.design.learning import Learner, Reading
from frmpy.exceptions import FormulaError, InputError, require_size
from frmpy.likelihood.noise import noise_box
from frmpy.models import markov
from frmpy.models.faults import refuse_copied_responses
from frmpy.models.keywords import is_dpar_keyword, read_equal
from frmpy.models.multigroup import read_by, read_waves, require_groups
from frmpy.models.options import KEYWORDS, keywords_of
from frmpy.models.outcomes import has_indicators, is_item, require_responses
from frmpy.observations import Observations
from frmpy.specification import MAX_CLASSES, Options, Specification


class Arguments:
    """What a model was given besides its data and main formula, sorted by purpose.

    Parameters
    ----------
    kind : str
        Of the model.
    options : mapping
        Those that follow from the arguments in the model's own signature.
    keywords : mapping
        The caller's ``**keywords``.
    student : bool
        Whether the classes are multivariate t.
    """

    def __init__(
        self,
        kind: str,
        K: int | None,
        options: Options,
        keywords: Mapping[str, Any],
        student: bool = False,
    ) -> None:
        self._K, self._options, self._student = K, options, student
        declared = {name: keywords[name] for name in keywords_of(kind) if name in keywords}
        self._timing = markov.Timing(declared)
        self._moves = self._timing.moves
        self._given = given = {name: x for name, x in declared.items() if x is not None}
        for name, value in given.items():
            if read := KEYWORDS[name].read:
                options |= read(value)
        is_number = isinstance(noise := given.get("noise"), Real) and 0 < float(noise) < np.inf
        if not (is_number or isinstance(noise, bool | np.bool_ | None)):
            raise InputError(f"noise must be True, False or a volume above 0, not {noise!r}.")
        if self._moves and options.get("random"):
            raise InputError(
                "transition= cannot be combined with re_formula: random effects tie a group's rows "
                "together, so the likelihood would be a sum over every path of classes."
            )
        columns = by_role({name: x for name, x in given.items() if KEYWORDS[name].is_column})
        censored, truncated = options.get("censored", {}), options.get("truncated", {})
        self._reading = Reading(
            partial(is_item, options),
            columns,
            declared.get("missing", "fiml"),
            given.get("missing_values"),
            limits={
                name: [*censored.get(name, ()), *truncated.get(name, ())]
                for name in (*censored, *truncated)
            },
            ordinal=options.get("ordinal", ()),
        )
        self._stems = stems = {"theta", "mu", "sigma", "nu", "zi"}
        stems |= {dpar for family in options.get("families", ()) for dpar in family.links}
        rest = {name: x for name, x in keywords.items() if name not in declared}
        self._unknown = [name for name in rest if not is_dpar_keyword(name, stems)]
        self._dpars = {n: x for n, x in rest.items() if n not in self._unknown and x is not None}

    def read_formula(self, formula: str, data: object) -> tuple[Observations, Specification]:
        """Read the data for a formula, and for any further right sides that the options name.

        Call this from `from_formula` itself: the user's variables are found by counting frames.
        """
        if isinstance(data, str) and not isinstance(formula, str):
            raise InputError(f"The formula comes first and the data second: ({data!r}, data).")
        eval_env, subset = self._given.get("eval_env", 0), self._given.get("subset")
        namespace = design.capture(eval_env, reference=2)
        data_name = _name_in_caller(data, eval_env, reference=2)
        left, main = design.split_formula(formula)
        if not left:
            raise FormulaError(f"The formula {formula!r} needs responses on its left: 'y ~ x'.")
        keys = {name: design.right_side(text) for name, text in self._dpars.items()}
        moves = {name: design.right_side(text) for name, text in self._moves.items()}
        gates = [key for name, key in keys.items() if _is_gate(name)]
        direct, random = self._options.get("direct", {}).values(), self._options.get("random")
        within = [*(key for name, key in keys.items() if not _is_gate(name)), *direct]
        (gates if has_indicators(self._options) else within).append(main)
        rights = [main, *keys.values(), *direct, *([random] if random else [])]
        column, invariant = self._given.get("by"), self._given.get("invariant", True)
        if not moves:
            by = read_by(column, invariant, gates, within)
        elif column is None and invariant is not True:
            by = read_waves(self._timing.time, invariant, gates, within)
        elif by := read_by(column, invariant, [*gates, moves["transition"]], within):
            moves["transition"] = by["gates"][moves["transition"]]
        if by:
            self._options["by"] = by
            gates += [by["gates"][key] for key in (INTERCEPT, *gates)]
            within += by["within"].values()
        rights += [*within, *gates, *moves.values()]
        options = self._reading._replace(of_groups=gates)
        learner = self._learner(moves, within, {"mu": main} | keys)
        if distributed.is_dask_frame(data):
            if self._timing.is_required:
                raise InputError("time= or transition= needs the data in memory; call .compute().")
            observations = distributed.observe(data, subset, left, rights, namespace, options)
        else:
            whole = design.as_frame(data)
            frame = whole if subset is None else whole.loc[subset]
            learned = design.learn(
                frame, left, rights, namespace=namespace, learner=learner, **options._asdict()
            )
            observations = Observations(*learned, frame)
            observations.before_subset = None if subset is None else whole
            roles = options.extras.items()
            observations.role_columns = {role: x for role, x in roles if isinstance(x, str)}
        return self._specify(observations, formula, main, keys, data_name)

    def read_arrays(
        self, endog: ArrayLike, designs: Mapping[str, object]
    ) -> tuple[Observations, Specification]:
        """Read responses and design matrices, of which the main one is "exog"."""
        for name, value in self._given.items():
            if KEYWORDS[name].needs_formula and not (name == "invariant" and value is True):
                raise InputError(f"{name}= needs a formula, so use from_formula.")
        arrays, moves = self._dpars | self._moves, {name: name for name in self._moves}
        # Only "~ 1" is a formula here.
        if isinstance(x := arrays.get("transition"), str) and design.right_side(x) == INTERCEPT:
            del arrays["transition"]
            moves["transition"] = INTERCEPT
        if formulas := [name for name, x in arrays.items() if isinstance(x, str)]:
            raise InputError(
                f"{formulas[0]}= takes a design matrix here; for a formula use from_formula."
            )
        main = INTERCEPT if designs["exog"] is None else "exog"
        keys = {name: name for name in self._dpars}
        gates = [key for key in keys if _is_gate(key)]
        if moves and has_indicators(self._options):
            gates.append(main)
        options = self._reading._replace(of_groups=gates)
        learner = self._learner(moves, [key for key in (*designs, *keys) if key not in gates], keys)
        learned = design.learn_arrays(endog, {**designs, **arrays}, learner, **options._asdict())
        return self._specify(Observations(*learned), None, main, keys)

    def _learner(
        self, moves: Mapping[str, str], within: Sequence[str], keys: Mapping[str, str]
    ) -> Learner | None:
        """Note the keys of the designs of any chain's moves, and return what reads series."""
        if moves:
            shared = moves.get("transition_shared")
            self._options["transitions"] = {"own": moves["transition"], "shared": shared}
        return self._timing.learner([*moves.values()], within, partial(self._sides_of, keys))

    def _sides_of(self, keys: Mapping[str, str], column: int, name: str) -> list[str]:
        """List the right sides that are for one response, given those of the keywords."""
        options = self._options
        if has_indicators(options):
            associated = {item for pair in options.get("dependent", ()) for item in pair}
            items = associated if name in associated else {name}
            return [side for item, side in options.get("direct", {}).items() if item in items]
        for_all, for_it = {}, {}
        for keyword, side in keys.items():
            stem = re.sub(r"d\d+$", "", keyword)
            if stem == keyword or not is_dpar_keyword(stem, self._stems):
                for_all[keyword] = side
            elif keyword == f"{stem}d{column + 1}":
                for_it[stem] = side
        sides = [side for keyword, side in (for_all | for_it).items() if not _is_gate(keyword)]
        return [*sides, options.get("random") or INTERCEPT]

    def _specify(
        self,
        observations: Observations,
        formula: str | None,
        main: str,
        keys: dict[str, str],
        data_name: str = "data",
    ) -> tuple[Observations, Specification]:
        refuse_copied_responses(observations)
        classes = observations.recipe.classes
        require_size("different labels", len(classes), MAX_CLASSES)
        K = max(len(classes), 2) if self._K is None else self._K
        # Unknown keywords are refused by `Terms`, which by then can list the valid ones.
        keys = keys | dict.fromkeys(self._unknown, INTERCEPT)
        options, given = self._options, self._given
        for name, value in given.items():
            if KEYWORDS[name].by_response and isinstance(value, Mapping):
                require_responses(name, value, observations.recipe)
        numbered = {f"zid{j}": name for j, name in enumerate(observations.recipe.responses, 1)}
        inflated = [name for keyword, name in ({"zi": ""} | numbered).items() if keyword in keys]
        if inflated and "families" in options:
            options["inflated"] = inflated
        if classes:
            codes, chunks = np.c_[: len(classes)], observations.source().chunks()
            counts = chunks.total(lambda rows: (rows.known_classes == codes) @ rows.weights)
            options["labelled"] = (counts / observations.source().total_weight).tolist()
        if by := options.get("by"):
            require_groups(by, observations)
        if noise := given.get("noise"):
            if "noise" in classes:
                raise InputError('With noise=, no label may be "noise". Leave those rows blank.')
            volume = None if isinstance(noise, bool | np.bool_) else float(noise)
            options["noise"] = noise_box(observations.source().chunks(), volume)
        if self._student:
            chunks = observations.source().chunks()
            mean, sd = bulk_moments(chunks, moments_of(chunks))
            options["student"] = {"mean": mean.tolist(), "sd": sd.tolist()}
        equal, constraints = read_equal(given.get("equal"))[0], given.get("constraints")
        specification = Specification(
            K, formula, main, keys, equal, options, data_name, constraints
        )
        return observations, specification


def _is_gate(keyword: str) -> bool:
    return is_dpar_keyword(keyword, ["theta"])


def _name_in_caller(data: object, eval_env: object, reference: int) -> str:
    """Return the user's name for the data, from the frame that `design.capture` would read."""
    if type(eval_env) is not int or eval_env < 0:
        return "data"
    variables = sys._getframe(eval_env + reference + 1).f_locals.items()  # noqa: SLF001
    return next((name for name, x in variables if x is data and name[0] != "_"), "data")
