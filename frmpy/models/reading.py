"""From a model's arguments, with formulas or with arrays, to observations and a specification.

The keywords are those of the table in `options`, and those that give a distributional parameter a
formula or a design. The data are read once for all the formulas.
"""

import re
import sys
from collections import ChainMap
from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from frmpy import design, distributed
from frmpy.components.choice import cancelled_terms
from frmpy.data import INTERCEPT, moments_of
from frmpy.data.moments import bulk_moments
from frmpy.data.roles import by_role
from frmpy.design.learning import Learner, Reading
from frmpy.exceptions import FormulaError, InputError, require_size
from frmpy.likelihood.noise import noise_box
from frmpy.models import markov
from frmpy.models.faults import refuse_copied_responses
from frmpy.models.keywords import is_dpar_keyword, read_equal
from frmpy.models.multigroup import read_by, require_groups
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
        self._declared = {name: keywords[name] for name in keywords_of(kind) if name in keywords}
        self._given = {name: x for name, x in self._declared.items() if x is not None}
        self._timing = markov.Timing(self._declared)
        for name, value in self._given.items():
            if read := KEYWORDS[name].read:
                options |= read(value)
        self._stems = {"theta", "mu", "sigma", "nu", "zi"}
        self._stems |= {dpar for family in options.get("families", ()) for dpar in family.links}
        rest = {name: x for name, x in keywords.items() if name not in self._declared}
        self._unknown = [name for name in rest if not is_dpar_keyword(name, self._stems)]
        self._dpars = {n: x for n, x in rest.items() if n not in self._unknown and x is not None}

    def read_formula(self, formula: str, data: object) -> tuple[Observations, Specification]:
        """Read the data for a formula, and for any further right sides that the options name.

        Call this from `from_formula` itself: the user's variables are found by counting frames.
        """
        if isinstance(data, str) and not isinstance(formula, str):
            raise InputError(f"The formula comes first and the data second: ({data!r}, data).")
        eval_env, subset = self._given.get("eval_env", 0), self._given.get("subset")
        namespace = design.capture(eval_env, reference=2)
        if self._timing.time is not None and callable(namespace.get("lag")):
            # The caller's function knows nothing of the series, so it gives way to ours.
            namespace = ChainMap({"lag": None}, namespace)  # type: ignore[arg-type]
        data_name = _name_in_caller(data, eval_env, reference=2)
        left, main = design.split_formula(formula)
        if not left:
            raise FormulaError(f"The formula {formula!r} needs responses on its left: 'y ~ x'.")
        keys = {name: design.right_side(text) for name, text in self._dpars.items()}
        moves = {name: design.right_side(text) for name, text in self._timing.moves.items()}
        rights, options, learner = self._plan(main, keys, moves)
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
        arrays, moves = self._dpars | self._timing.moves, {x: x for x in self._timing.moves}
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
        _, options, learner = self._plan(main, keys, moves)
        learned = design.learn_arrays(endog, {**designs, **arrays}, learner, **options._asdict())
        return self._specify(Observations(*learned), None, main, keys)

    def _plan(
        self, main: str, keys: Mapping[str, str], moves: dict[str, str]
    ) -> tuple[list[str], Reading, Learner | None]:
        """Return the keys of all the designs, how to read the rows, and what reads any series.

        The arguments are the keys of the main design, and of those that keywords give.
        """
        options, given = self._options, self._given
        sides = keys if has_indicators(options) else {"mu": main, **keys}
        direct, random = options.get("direct", {}).values(), options.get("random")
        gates = [key for name, key in keys.items() if _is_gate(name)]
        within = [*(key for name, key in keys.items() if not _is_gate(name)), *direct]
        (gates if has_indicators(options) else within).append(main)
        rights = [main, *keys.values(), *direct, *([random] if random else [])]
        if by := read_by(given, gates, within, moves.get("transition")):
            options["by"] = by
            gates += [by["gates"][key] for key in (INTERCEPT, *gates)]
            within += by["within"].values()
        if moves:
            if "by" in given:
                moves["transition"] = options["by"]["gates"][moves["transition"]]
            shared = moves.get("transition_shared")
            options["transitions"] = {"own": moves["transition"], "shared": shared}
        limits = dict(options.get("censored", {}))
        for name, pair in options.get("truncated", {}).items():
            limits[name] = [*limits.get(name, ()), *pair]
        reading = Reading(
            partial(is_item, options),
            by_role({name: x for name, x in given.items() if KEYWORDS[name].is_column}),
            self._declared.get("missing", "fiml"),
            given.get("missing_values"),
            of_groups=gates,
            limits=limits,
            ordinal=options.get("ordinal", ()),
        )
        learner = self._timing.learner([*moves.values()], within, partial(self._sides_of, sides))
        return [*rights, *within, *gates, *moves.values()], reading, learner

    def _sides_of(self, keys: Mapping[str, str], column: int, name: str) -> list[str]:
        """List the right sides that are for one response, given those of the keywords."""
        for_all, for_it = {}, {}
        for keyword, side in keys.items():
            stem = re.sub(r"d\d+$", "", keyword)
            if stem == keyword or not is_dpar_keyword(stem, self._stems):
                for_all[keyword] = side
            elif keyword == f"{stem}d{column + 1}":
                for_it[stem] = side
        sides = [side for keyword, side in (for_all | for_it).items() if not _is_gate(keyword)]
        associated = {item for pair in self._options.get("dependent", ()) for item in pair}
        items = associated if name in associated else {name}
        sides += [side for item, side in self._options.get("direct", {}).items() if item in items]
        return [*sides, self._options.get("random") or INTERCEPT]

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
        if "sets" in observations.roles:
            designs, rows = observations.recipe.designs.items(), observations.rows
            options["cancelled"] = {key: cancelled_terms(rows, key, x.terms) for key, x in designs}
        if classes:
            codes, chunks = np.c_[: len(classes)], observations.source().chunks()
            counts = chunks.total(lambda rows: (rows.known_classes == codes) @ rows.weights)
            options["labelled"] = (counts / observations.source().total_weight).tolist()
        if by := options.get("by"):
            require_groups(by, observations)
        is_flag = isinstance(noise := given.get("noise", False), bool | np.bool_)
        if not (is_flag or (isinstance(noise, Real) and 0 < float(noise) < np.inf)):
            raise InputError(f"noise must be True, False or a volume above 0, not {noise!r}.")
        if noise:
            if "noise" in classes:
                raise InputError('With noise=, no label may be "noise". Leave those rows blank.')
            volume = None if is_flag else float(noise)
            options["noise"] = noise_box(observations.source().chunks(), volume)
        if self._student:
            chunks = observations.source().chunks()
            mean, sd = bulk_moments(chunks, moments_of(chunks))
            options["student"] = {"mean": mean.tolist(), "sd": sd.tolist()}
        equal, unread = read_equal(given.get("equal"))[0], given.get("constraints")
        return observations, Specification(
            K, formula, main, keys, equal, options, data_name, unread
        )


def _is_gate(keyword: str) -> bool:
    return is_dpar_keyword(keyword, ["theta"])


def _name_in_caller(data: object, eval_env: object, reference: int) -> str:
    """Return the user's name for the data, from the frame that `design.capture` would read."""
    if type(eval_env) is not int or eval_env < 0:
        return "data"
    variables = sys._getframe(eval_env + reference + 1).f_locals.items()  # noqa: SLF001
    return next((name for name, x in variables if x is data and name[0] != "_"), "data")
