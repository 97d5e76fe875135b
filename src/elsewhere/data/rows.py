"""The forms that typed rows take, whichever source they came from, and the rows' times."""

import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, row_listing
from elsewhere.core.inputs import Stream
from elsewhere.core.types import Array
from elsewhere.data.images.scanning import Images
from elsewhere.data.tables import cells

Rows: TypeAlias = pd.DataFrame | Array | Images | Stream
# Each input's cells, by its name: floats, times, a `pd.Categorical`, an array `[rows, ...]` or `Images`.
Columns: TypeAlias = dict[str, Any]


def columns_of(rows: Rows, names: Iterable[str]) -> Columns:
    """Return the named inputs. An array or a set of images is a single input."""
    if isinstance(rows, pd.DataFrame):
        return {name: rows[name].values for name in names}
    return dict.fromkeys(names, rows)


def take(rows: Rows, places: Array) -> Rows:
    """Return the rows at some positions, in the same form. Rows that are on disk stay there."""
    if isinstance(rows, pd.DataFrame):
        return rows.iloc[places]
    return rows.take(places) if isinstance(rows, Stream) else rows[places]


def hashes_of(rows: Rows) -> Array:
    """Return a number for each row, which is equal for equal inputs.

    Run folders and adapted models store digests of these numbers, so they must never change.
    """
    if isinstance(rows, pd.DataFrame):
        return pd.util.hash_pandas_object(rows, index=False).to_numpy()
    if isinstance(rows, Images):
        return rows.keys
    if isinstance(rows, Stream):
        return rows.items["hash"]
    digests = (hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in rows)
    return np.frombuffer(b"".join(digests), np.uint64)


def as_typed_array(rows: Array) -> Array:
    """Return an array as finite float32. Bytes stay bytes, and stand for 0 to 1."""
    if rows.dtype == np.uint8:
        return rows
    if rows.dtype.kind not in "biuf":
        raise InputError("An array of this shape must hold only finite numbers.")
    with np.errstate(over="ignore"):
        floats = rows.astype(np.float32, copy=False)
    if not (is_finite := np.isfinite(floats).all(tuple(range(1, rows.ndim)))).all():
        advice = " If they are gaps in a signal, interpolate short ones, and leave out the other windows."
        raise InputError(
            "An array of this shape must hold only finite numbers, and this has NaN or infinity in "
            f"{row_listing(np.flatnonzero(~is_finite))}.{advice if rows.ndim == 3 else ''}"
        )
    return floats


class Times(NamedTuple):
    """Holds when each row was recorded, so that a comparison can train on the past and score the future.

    Attributes:
        name: the column that the times come from.
        values: numbers, or days since 1970 if they `are_dates`. A missing time is NaN.
        is_inferred: whether reading found that the domains share this time, and the user did not name it.
    """

    name: str
    values: Array
    are_dates: bool
    is_inferred: bool = False

    @classmethod
    def of(cls, name: str, typed: Any) -> Self:
        """Return the times in a column of numbers or dates, as the `Reader` gives it."""
        if typed.dtype.kind not in "fM":
            raise InputError(
                f"The times in {name!r} are neither dates nor numbers, so their order is unknown."
            )
        are_dates = typed.dtype.kind == "M"
        values = cells.days(typed) if are_dates else np.asarray(typed)
        if len(np.unique(values[~np.isnan(values)])) < 2:
            raise InputError(f"The times in {name!r} do not vary, so there is no past and no future.")
        return cls(name, values, are_dates)

    def written(self, value: float) -> str:
        """Return one of the values as a message shows it: as a number, a date, or a date with its time."""
        if not self.are_dates:
            return f"{value:.15g}"
        return str(np.datetime64(round(value * 86_400), "s")).replace("T", " ").removesuffix(" 00:00:00")
