"""Which of two classes is the event, where their labels show it."""

import re
from collections.abc import Sequence

from elsewhere.core.task import Label
from elsewhere.io import cells

# Each pair is a label for the event, and its opposite.
OPPOSITES = (
    "1/0 1/-1 +1/-1 +/- true/false t/f positive/negative pos/neg present/absent case/control yes/no y/n "
    "ja/nein ja/nee ja/nej j/n oui/non si/no sí/no sì/no sim/não sim/nao tak/nie да/нет 是/否"
)
NEGATION = re.compile(r"(?:non|not|no|without)[-_ ]*")


def event_among(classes: Sequence[Label], coded_one: str | None = None) -> int | None:
    """Return the place of the event among two classes, or None if nothing shows it.

    `coded_one` is the label that a Stata or SPSS file codes as 1, where it codes the other as 0.

    >>> event_among(["ja", "nein"]), event_among(["no relapse", "relapse"]), event_among(["died", "survived"])
    (0, 1, None)
    """
    names = [cells.key(label).casefold() for label in classes]
    for place, (name, other) in enumerate([names, names[::-1]]):
        negation = NEGATION.fullmatch(other.removesuffix(name)) if other.endswith(name) else None
        if f"{name}/{other}" in OPPOSITES.split() or negation:
            return place
    return names.index(coded_one.casefold()) if coded_one and coded_one.casefold() in names else None
