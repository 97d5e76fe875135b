"""When each row was recorded, so that a comparison can train on the past and score the future."""

from typing import Any, NamedTuple, Self

import numpy as np

from elsewhere.core.errors import InputError
from elsewhere.core.types import Array
from elsewhere.io import cells

FEWEST_TIMES = 2


class Times(NamedTuple):
    """A column's name, and its `values`: numbers, or days since 1970. A missing one is NaN."""

    name: str
    values: Array
    are_dates: bool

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
