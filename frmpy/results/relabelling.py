"""`relabel`: the same fit, with its classes in another order or under other names."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import TypeVar

import numpy as np

from frmpy.exceptions import InputError, whole_number
from frmpy.report import list_names
from frmpy.results.base import LikelihoodResults

Results = TypeVar("Results", bound=LikelihoodResults)
# A class, by its number from 1 or by its name.
Class = int | str
Names = Iterable[str] | Mapping[Class, str]


def relabel(
    self: Results,
    order: Sequence[Class] | None = None,
    reference: Class | None = None,
    *,
    names: Names | None = None,
) -> Results:
    """Return new results for the same fit, with the classes renumbered or named.

    Names show in every table, plot, posterior, classification, simulation and stepwise
    analysis, and are saved. They stay with their classes when those are renumbered.
    Parameters keep the numbers, as in ``mu2_x``, and each summary says which number is which.

    Parameters
    ----------
    order : sequence of int or str, optional
        The present numbers, from 1, or names, in their new order: [3, 1, 2] makes class 3 the
        first.
    reference : int or str, optional
        The present number or name of the class to put last, where the logits are measured from.
    names : sequence of str, or dict, optional
        A different name for each class, in the new order; a noise class keeps its own. A dict
        names only some, by their present numbers or names: ``{1: "low"}``. The names "class1"
        to "class<K>" go back to numbers.

    Returns
    -------
    MixtureResults
    """
    if order is None and reference is None and names is None:
        raise InputError("relabel needs order, reference or names.")
    fit, classes = self.fit, self.fit.problem.classes[: self.K]
    positions = list(range(len(classes)))  # the old position of each new class
    if order is not None:
        given = np.asarray(order, dtype=object).ravel().tolist()
        positions = [_position("order", entry, classes) for entry in given]
        if sorted(positions) != list(range(len(classes))):
            raise InputError(f"order must hold each of 1 to {len(classes)} once, not {given}.")
    if reference is not None:
        positions.remove(last := _position("reference", reference, classes))
        positions.append(last)
    # A name goes with its class, but a class without one takes the number of its new place.
    labels = [
        _numbered(k) if classes[old] == _numbered(old) else classes[old]
        for k, old in enumerate(positions)
    ]
    if isinstance(names, Mapping):
        for key, name in names.items():
            labels[positions.index(_position("names", key, classes))] = _text(name)
    elif names is not None:
        labels = _read_names(names, len(classes))
    _require_distinct([*labels, *fit.problem.classes[len(classes) :]])
    while labels and labels[-1] == _numbered(len(labels) - 1):
        labels.pop()
    fit = fit if positions == sorted(positions) else fit.reordered(positions)
    problem = replace(fit.problem, names=tuple(labels))
    return type(self)(self.model, replace(fit, problem=problem))


def _numbered(k: int) -> str:
    return f"class{k + 1}"


def _position(argument: str, given: object, classes: Sequence[Hashable]) -> int:
    """Return the position, from 0, of the class with this name, if it is text, or this number."""
    if not isinstance(given, str):
        return whole_number(f"A class in {argument}", given, 1, len(classes)) - 1
    if given not in classes:
        hint = " To name the classes, use names=." if argument == "order" else ""
        raise InputError(
            f"{argument} has {given!r}, but the classes are {list_names(classes)}.{hint}"
        )
    return classes.index(given)


def _read_names(names: object, K: int) -> list[Hashable]:
    if isinstance(names, str | Set) or not isinstance(names, Iterable):
        raise InputError(f'names must be a list such as ["low", "high"], or a dict, not {names!r}.')
    if len(labels := list(names)) != K:
        raise InputError(f"names needs one for each of the {K} classes, and has {len(labels)}.")
    return [*map(_text, labels)]


def _text(name: object) -> str:
    # A number would be mistaken for the class with that number.
    if not (isinstance(name, str) and name.strip()):
        raise InputError(f"Each of names must be text that is not blank, not {name!r}.")
    return str(name)


def _require_distinct(labels: Sequence[Hashable]) -> None:
    texts = [*map(str, labels)]
    if repeated := [name for name, count in Counter(texts).items() if count > 1]:
        raise InputError(f"Two classes would have the name {repeated[0]!r}; names must differ.")
    for k, name in enumerate(texts):
        if name != _numbered(k) and name in map(_numbered, range(len(texts))):
            raise InputError(f"Class {k + 1} cannot be named {name!r}. To renumber, use order=.")
    if "posterior" in texts:
        raise InputError("The name 'posterior' would clash with classification_table's columns.")
