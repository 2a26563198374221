"""Plain text as TeX source, which pdflatex sets with no package.

Scripts other than Latin and Greek are left as they are, for a preamble that knows them.
"""

# ruff: noqa: RUF001

import re
import unicodedata
from functools import cache


def _pairs(table: str) -> dict[str, str]:
    """Read words that each hold a character, and then what stands for it."""
    return {word[0]: word[1:] for word in table.split()}


_SPECIAL = {symbol: f"\\{symbol}" for symbol in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    # At the start of a row these would be read as arguments of the line break before it.
    "[": "{[}",
    "*": "{*}",
}
_MATHEMATICS = _pairs(
    r"""
    ≤\leq ≥\geq ≦\leq ≧\geq ⩽\leq ⩾\geq ≠\neq ≈\approx ≃\simeq ≅\cong ≡\equiv ∼\sim ∝\propto ≪\ll
    ≫\gg −- ∓\mp ∗\ast ∙\cdot ⋅\cdot ⁄/ ∕/ ∞\infty √\surd ∑\Sigma ∏\Pi ∫\int ∂\partial ∆\Delta
    ∇\nabla ∈\in ∉\notin ∩\cap ∪\cup ⊂\subset ⊃\supset ⊆\subseteq ⊇\supseteq ∅\emptyset ∧\wedge
    ∨\vee ∀\forall ∃\exists ⊥\perp ∣| ↔\leftrightarrow ⇒\Rightarrow ⇐\Leftarrow ⇔\Leftrightarrow
    ↗\nearrow ↘\searrow ′' ″'' ℓ\ell ●\bullet ○\circ ★\star ▲\triangle ς\varsigma ϕ\phi φ\varphi
    ϵ\epsilon ε\varepsilon ϑ\vartheta λ\lambda Λ\Lambda οo
    """
)
# TeX has no names for the Greek capitals that look like Latin ones.
_LATIN_LOOKS = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΥΧ", "ABEZHIKMNOPTYX", strict=True))
# LaTeX's default font lacks these.
_IN_T1 = _pairs(
    r"""
    ą\k{a} ę\k{e} į\k{i} ų\k{u} Ą\k{A} Ę\k{E} Į\k{I} Ų\k{U} ð\dh Ð\DH þ\th Þ\TH đ\dj Đ\DJ ŋ\ng Ŋ\NG
    «\guillemotleft »\guillemotright ‹\guilsinglleft ›\guilsinglright „\quotedblbase
    ‚\quotesinglbase
    """
)
# LaTeX knows these signs, and all the others of Latin-1.
_KNOWN = "–—‘’“”†‡•…‰€™←↑→↓№℃"
_ACCENTS = {"\u0302": r"\hat", "\u0303": r"\tilde", "\u0304": r"\bar", "\u0305": r"\bar"}


def escaped(text: str) -> str:
    """Return TeX that prints the text, in which nothing is taken for a command."""
    source: list[str] = []
    for character in unicodedata.normalize("NFC", text):
        if character in _ACCENTS and source:  # as in x-bar and beta-hat
            source[-1] = rf"\ensuremath{{{_ACCENTS[character]}{{\mbox{{{source[-1]}}}}}}}"
        else:
            source.append(_character(character))
    return re.sub("-(?=-)", "-{}", "".join(source))  # two hyphens would make a dash


@cache
def _character(character: str) -> str:
    name, kind = unicodedata.name(character, ""), unicodedata.category(character)
    if character.isspace():
        return " "
    if character in _MATHEMATICS:
        return rf"\ensuremath{{{_MATHEMATICS[character]}}}"
    if character in _IN_T1:
        return rf"{{\fontencoding{{T1}}\selectfont{_IN_T1[character]}}}"
    if character in _LATIN_LOOKS or character <= "\xff" or character in _KNOWN:
        return (_SPECIAL | _LATIN_LOOKS).get(character, character)
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", name):
        letter = greek[2].lower() if greek[1] == "SMALL" else greek[2].title()
        if "Α" <= character <= "ω":
            return rf"\ensuremath{{\{letter}}}"
    if kind == "Cf" or "VARIATION SELECTOR" in name:  # invisible
        return ""
    if kind == "Pd":
        return "-"
    plain = unicodedata.normalize("NFKD" if name.startswith("GREEK") else "NFKC", character)
    if plain != character:
        source = escaped("".join(part for part in plain if not unicodedata.combining(part)))
        if script := re.match("<(super|sub)>", unicodedata.decomposition(character)):
            return rf"\text{script[1]}script{{{source}}}"
        return source
    if kind[0] in "LM" or (kind[0] == "P" and unicodedata.east_asian_width(character) == "W"):
        return character
    # Any other sign is spelt out, since it would stop the compilation.
    return f"{{[}}{name.lower() or '?'}]"
