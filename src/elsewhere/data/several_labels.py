"""A target whose cells list several labels, as `anger;fear` does. No model here predicts such a set."""

import re
from collections import defaultdict
from collections.abc import Collection

from elsewhere.core.errors import InputError

# Each separator, with how many different lists show it to be one. Ordinary names hold the later ones too.
SEPARATORS = {";": 1, "|": 1, ",": 2, "/": 3, "+": 3, "&": 3, " ": 3}
WRAPPING = re.compile(r"""[\[\](){}'"]""")


def refuse_several_labels(
    classes: Collection[str], target: object, unless_among: Collection[str] = ()
) -> None:
    """Raise an error if the classes are combinations of labels, unless the user has named a combination."""
    for separator, fewest in SEPARATORS.items():
        lists = _lists_among(classes, separator, by_places=fewest < 3)
        if len(lists) >= fewest and not any(name in unless_among for name in lists):
            way_out = (
                "Or list every combination that counts as yes in --positive."
                if unless_among
                else "Or add --task classification, or task= in Python, to make each combination a class."
            )
            raise InputError(
                f"The target {target!r} has several labels in one cell, such as {lists[0]!r}, and a model "
                f"predicts one. Make a column of yes and no for each label, and train on each. {way_out}"
            )


def _lists_among(classes: Collection[str], separator: str, by_places: bool) -> list[str]:
    """Return the classes whose every piece is a label in its own right.

    That is a piece which is a class by itself. With `by_places` it may also be one that comes first in one
    class and later in another, unlike those of `asthma, mild` and `asthma, severe`.

    >>> _lists_among(["a;b", "b;c", "a", "c"], ";", True), _lists_among(["asthma, mild", "asthma"], ",", True)
    (['a;b', 'b;c'], [])
    """
    pieces = {
        name: [piece.strip() for piece in WRAPPING.sub("", name).casefold().split(separator) if piece.strip()]
        for name in classes
    }
    if any(len(set(each)) < len(each) for each in pieces.values()):  # pairs, such as the genotype A/A
        return []
    comes_first = defaultdict(set)
    for each in pieces.values():
        for place, piece in enumerate(each):
            comes_first[piece].add(place == 0)
    labels = {each[0] for each in pieces.values() if len(each) == 1}
    labels |= {piece for piece, seen in comes_first.items() if by_places and len(seen) == 2}
    return [name for name, each in pieces.items() if len(each) > 1 and labels.issuperset(each)]
