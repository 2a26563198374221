"""The text of formulas and hypotheses: splitting, refusing and parsing it.

patsy parses the terms. Before it does, column names that are not Python identifiers are escaped,
and R's syntax that it would misread is refused with the spelling to use.
"""

import keyword
import re
import tokenize
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from functools import lru_cache

import numpy as np
import patsy

from frmpy.exceptions import FormulaError, InputError

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`"""
_QUOTED_OR_WORD = re.compile(rf"{_QUOTED}|[\w.]+")
_ESCAPED_NAME = re.compile(r"_column_([0-9a-f]*)_")
_NUMBER = re.compile(r"[\d.]+(e\d*)?")
_PARAMETER = re.compile(r"""[a-z][^\s=+*/,'"-]*""")
_OPERATOR_WORDS = {"and", "or", "not", "in", "is", "if", "else", "for", "True", "False", "None"}
_HIDDEN = "\0"

_CENSORING = "censoring and truncation terms, such as `y | cens(c)` or trunc(), are not supported"
_REFUSED_ON_BOTH_SIDES = {
    r"(?<![\w.])(cens|trunc)\0": _CENSORING,
    r"\^": "`^` is not a power here: write I(x**2), or (a + b)**2 for interactions",
    r"(?<![\w.\0])\.(?![\w.])": "`.` for all other columns is not supported: name each column",
}
_REFUSED_ON_LEFT = {
    **_REFUSED_ON_BOTH_SIDES,
    r"\|": "`|` is not supported on the left side: pass weights or trials as arguments",
    r"[-*/:,]": "join responses with `+` alone, and put arithmetic inside I(), as in I(y1 - y2)",
}
_REFUSED_ON_RIGHT = {
    **_REFUSED_ON_BOTH_SIDES,
    r"\|\s*([\w.]+)$": r'`|` does not name the groups: leave it out, and pass groups="\1"',
    r"\|": "random-effect terms such as (1 | g) are not written in the formula: use "
    "mixture(..., groups='g', re_formula='~ 1')",
    r"(?<![\w.])offset\0": "offset() is not a term: use mixture(..., offset=) or exposure=",
    r"[\w\0]\s*\*\*": "`x**2` would mean x crossed with itself, which is x: write I(x**2)",
}


def split_formula(formula: str) -> tuple[str, str]:
    """Split ``"y1 + y2 ~ x"`` into its left side and its normalised right side."""
    sides = _sides(formula)
    if len(sides) != 2:
        raise FormulaError(f"The formula {formula!r} needs a `~`, as in 'y1 + y2 ~ 1'.")
    left, right = sides
    _refuse(left, _REFUSED_ON_LEFT)
    return left, right_side(right)


def right_side(text: str) -> str:
    """Reduce ``"~ x"``, ``"x"`` or ``"mu2d1 ~ x"`` to ``"x"``; an empty side is ``"1"``."""
    right = _sides(text)[-1]
    _refuse(right, _REFUSED_ON_RIGHT)
    return right or "1"


def response_codes(left: str, columns: Collection[str]) -> list[str]:
    """List the Python expression of each response on a left side."""
    if not left.strip():
        return []
    _refuse(left, _REFUSED_ON_LEFT)
    codes = []
    # With `+` as the only operator, brackets that group terms change nothing.
    ungrouped = "".join(c for c, seen in zip(left, _outline(left), strict=True) if seen not in "()")
    for piece in _split(ungrouped, "+"):
        bound = re.fullmatch(r"(?:cbind|mvbind)\s*\((.*)\)", piece, re.DOTALL)
        codes += _split(bound[1], ",") if bound else [piece]
    if not all(codes):
        raise FormulaError(f"The left side {left!r} has an empty term.")
    return [_escape_names(code, columns) for code in codes]


def term_codes(right: str, columns: Collection[str]) -> tuple[tuple[str, ...], ...]:
    """Expand a right side into terms, each the Python expressions of its factors."""
    try:
        return _expand(_escape_names(right, columns))
    except (patsy.PatsyError, SyntaxError, tokenize.TokenError, AssertionError) as error:
        # patsy asserts on some tokens that Python's tokenizer lets through.
        reason = unescape(getattr(error, "message", "invalid syntax"))
        raise FormulaError(f"Cannot parse {right!r}: {reason}.") from None


def unescape(code: str) -> str:
    """Put the plain column names back into code from `response_codes` or `term_codes`."""
    return _ESCAPED_NAME.sub(lambda match: bytes.fromhex(match[1]).decode(), code)


@contextmanager
def hinting_at_quotes(text: str, columns: Collection[str]) -> Iterator[None]:
    """Add to a `FormulaError` the spelling of columns that `text` mentions but that need quotes."""
    try:
        yield
    except FormulaError as error:
        bare = re.sub(_QUOTED, "", text)
        odd = [f'Q("{name}")' for name in columns if name in bare and re.search(r"[^\w.]", name)]
        hint = f" Quote a column with such a name: {', '.join(odd)}." if odd else ""
        raise type(error)(f"{error}{hint}") from None


def linear_constraint(names: Sequence[str], hypothesis: object) -> tuple[np.ndarray, np.ndarray]:
    """Parse a hypothesis such as ``"mu1d1_x = mu2d1_x"`` about the parameters `names`.

    Returns
    -------
    coefs : ndarray, (q, p)
    constants : ndarray, (q, 1)
        The hypothesis is ``coefs @ params == constants``.
    """
    try:
        constraint = patsy.DesignInfo(list(names)).linear_constraint(hypothesis)
    except (patsy.PatsyError, ValueError, TypeError) as error:
        unknown = [word for word in _PARAMETER.findall(str(hypothesis)) if word not in names]
        near = ", ".join(x for word in unknown for x in get_close_matches(word, names, 2))
        hint = f"\nThe nearest names of parameters are {near}." if near else ""
        raise InputError(f"Cannot read the hypothesis {hypothesis!r}: {error}{hint}") from None
    return constraint.coefs, constraint.constants


@lru_cache(maxsize=256)
def _expand(right: str) -> tuple[tuple[str, ...], ...]:
    terms = patsy.ModelDesc.from_formula(right).rhs_termlist
    return tuple(tuple(factor.code for factor in term.factors) for term in terms)


def _escape_names(text: str, columns: Collection[str]) -> str:
    """Turn `a b`, Sepal.Length, class and other column names into Python identifiers."""

    def escaped(name: str) -> str:
        plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        return name if plain else f"_column_{name.encode().hex()}_"

    def replace(match: re.Match[str]) -> str:
        word = match[0]
        if word[0] == "`":
            return escaped(word[1:-1])
        if word[0] in "'\"" or word in _OPERATOR_WORDS or _NUMBER.fullmatch(word):
            return word
        name = word
        while name and name not in columns:  # Sepal.Length.abs is a method of Sepal.Length.
            name = name.rpartition(".")[0]
        return escaped(name) + word[len(name) :] if name else word

    return _QUOTED_OR_WORD.sub(replace, text)


@lru_cache(maxsize=256)
def _outline(text: str) -> str:
    """Hide quoted text and the arguments of calls, where operators have Python's meaning."""
    outline = list(re.sub(_QUOTED, lambda match: "_" * len(match[0]), text))
    depth, previous = 0, " "
    for position, character in enumerate(outline):
        opens_call = character == "(" and (previous.isalnum() or previous in "_" + _HIDDEN)
        if depth or opens_call or character in "[{":
            depth += (character in "([{") - (character in ")]}")
            outline[position] = _HIDDEN
        if not character.isspace():
            previous = outline[position]
    if depth:
        raise FormulaError(f"A bracket in {text!r} is never closed.")
    return "".join(outline)


def _split(text: str, separator: str) -> list[str]:
    pieces, start = [], 0
    for piece in _outline(text).split(separator):
        pieces.append(text[start : start + len(piece)].strip())
        start += len(piece) + 1
    return pieces


def _sides(text: str) -> list[str]:
    if not isinstance(text, str):
        raise FormulaError(f"A formula must be a string, such as '~ x', not {text!r}.")
    sides = _split(text, "~")
    if len(sides) > 2:
        raise FormulaError(f"The formula {text!r} has more than one `~`.")
    return sides


def _refuse(side: str, refused: dict[str, str]) -> None:
    outline = _outline(side)
    for pattern, reason in refused.items():
        if found := re.search(pattern, outline):
            reason = found.expand(reason)
            raise FormulaError(
                f'In {side!r}, {reason}. If this is part of a column\'s name, write Q("name").'
            )
