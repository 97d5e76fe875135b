"""Whether a column's numbers are in one unit: in all the files of a table, and in training and new rows."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from elsewhere.core.errors import listing
from elsewhere.core.text import printable
from elsewhere.core.types import Array
from elsewhere.io.faults import Fault, refusal
from elsewhere.io.notation import Style
from elsewhere.io.numbers import PERCENT, SECONDS

LEEWAY = 2  # how far typical new values may exceed the bound of training's


def joint_unit(name: str, files: Sequence[tuple[Array, Style]]) -> str:
    """Return the unit of a column, given each file's values and style. Files that disagree are at fault."""
    if len(units := {style["unit"] for _, style in files} - {""}) > 1:
        raise Fault(name, f"mixes units between the files: {listing(sorted(units))}. Use one.")
    if units == {PERCENT}:  # 0.8 in another file is the same, and 80 is not
        largest = dict.fromkeys(("", PERCENT), 0.0)
        for values, style in files:
            largest[style["unit"]] = max(largest[style["unit"]], _largest(values))
        if largest[""] > max(10 * largest[PERCENT], 1):
            raise Fault(
                name, f"has % in some files, and plain numbers up to {largest['']:g} in others. Use one."
            )
    return max(units, default="")


def bound_of_shares(values: Array, unit: str) -> Style:
    """Return the power of ten that bounds a column of shares, which later tells 80 from 80%.

    >>> bound_of_shares(np.array([0.2, 0.8]), ""), bound_of_shares(np.array([20.0, 80.0]), "")
    ({'bound': '1'}, {})
    """
    largest = _largest(values)
    are_shares = unit == PERCENT or (not unit and largest <= 1 and np.nan_to_num(values % 1).any())
    return {"bound": f"{10 ** np.ceil(np.log10(largest)):g}"} if are_shares and largest else {}


def require_unit(name: str, values: Array, unit: str, usual: Style, example: str | None) -> None:
    """Raise a `Fault` unless new numbers are on the scale of training's.

    Args:
        name: the column's name.
        values: the new numbers, with percentages as shares of one.
        unit: the unit in which they are written.
        usual: the column's style in training.
        example: one of the cells, or None if they are typed numbers, which cannot show a unit.
    """
    trained = usual.get("unit", unit)
    if unit == trained or not len(sizes := np.abs(values[np.nan_to_num(values) != 0])):
        return  # zero is zero in any unit
    typical, is_typed = np.median(sizes), not unit and example is None
    if (unit, trained) == (PERCENT, ""):
        # Training's plain numbers were shares if only the shares fit among them.
        agrees = typical <= LEEWAY * float(usual.get("bound", 0)) < 100 * typical
    elif (unit, trained) == ("", PERCENT):
        agrees = typical <= LEEWAY * float(usual.get("bound", np.inf if is_typed else 1))
    else:  # a currency may be left off
        agrees = is_typed or ("" in (unit, trained) and SECONDS not in (unit, trained))
    now, then = (f"in {each}" if each else "without a unit" for each in (unit, trained))
    problem = f"is written {now}{f', such as {example}' if example else ''}, but in training {then}."
    if not agrees:
        raise Fault(name, f"{problem} Write it as training did, in the same unit.")
    if PERCENT in (unit, trained) and not is_typed:
        warnings.warn(printable(f"{name} {problem} Both are read as shares of one."), stacklevel=2)
    elif unit:
        warnings.warn(printable(f"{name} {problem} It is read as the same currency."), stacklevel=2)


def require_units(rows: pd.DataFrame, styles: Mapping[str, Style], trained: Mapping[str, Style]) -> None:
    """Refuse rows that were read already, with these `styles`, in other units than training's."""
    for name, style in styles.items():
        if name in rows and style.get("unit"):
            try:
                require_unit(name, rows[name].to_numpy(), style["unit"], trained.get(name, {}), None)
            except Fault as fault:
                raise refusal([fault], training=False) from None


def _largest(values: Array) -> float:
    """Return the largest size among the values that are not missing."""
    return float(np.fmax.reduce(np.abs(values), initial=0))
