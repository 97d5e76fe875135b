"""When each row was recorded, so that a comparison can train on the past and score the future."""

import re
from typing import Any, NamedTuple, Self

import numpy as np

from elsewhere.core.errors import InputError
from elsewhere.core.types import Array
from elsewhere.data.tables import cells

FEWEST_TIMES = 2
# The words by which a column's name tells a unit of time.
SPELLINGS = {
    "year": "year yr yyyy jahr año ano année annee",
    "month": "month mnth monat mes mês mois",
    "week": "week wk woche semana semaine",
    "day": "day doy tag día dia jour",
    "hour": "hour hr",
    "time": "date time timestamp datetime period t",
}
CLOCKS = {word: unit for unit, words in SPELLINGS.items() for word in words.split()}
PARTS = {"year": 2000, "month": 1, "week": 1, "day": 1}  # of a date, with what stands for an absent one
BIRTH = {"birth", "born", "dob", "birthdate", "birthday"}


def words_of_name(name: str) -> str:
    """Return the words of a column's name, in lower case.

    >>> words_of_name("PatientID"), words_of_name("visit_date.1")
    ('patient id', 'visit date 1')
    """
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


class Times(NamedTuple):
    """A column's name, and its `values`: numbers, or days since 1970. A missing one is NaN.

    Attributes:
        is_inferred: whether reading found that the domains share this time, and the user did not name it.
    """

    name: str
    values: Array
    are_dates: bool
    is_inferred: bool = False

    @classmethod
    def of(cls, name: str, typed: Any) -> Self:
        """From a column as the `Reader` gives it."""
        if typed.dtype.kind not in "fM":
            raise InputError(
                f"The times in {name!r} are neither dates nor numbers, so their order is unknown."
            )
        are_dates = typed.dtype.kind == "M"
        values = cells.days(typed) if are_dates else np.asarray(typed)
        if len(np.unique(values[~np.isnan(values)])) < FEWEST_TIMES:
            raise InputError(f"The times in {name!r} do not vary, so there is no past and no future.")
        return cls(name, values, are_dates)

    def written(self, value: float) -> str:
        if not self.are_dates:
            return f"{value:.15g}"
        return str(np.datetime64(round(value * 86_400), "s")).replace("T", " ").removesuffix(" 00:00:00")
