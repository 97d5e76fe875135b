"""Typed rows, whichever source they came from: a frame of columns, an array, images, or a Dataset's."""

import hashlib
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, row_listing
from elsewhere.core.inputs import Stream
from elsewhere.core.types import Array
from elsewhere.data.images.scanning import Images

Rows: TypeAlias = pd.DataFrame | Array | Images | Stream
# Each input's cells, by its name: floats, times, a `pd.Categorical`, an array `[rows, ...]` or `Images`.
Columns: TypeAlias = dict[str, Any]


def columns_of(rows: Rows, names: Iterable[str]) -> Columns:
    """The named inputs. An array or a set of images is a single input."""
    if isinstance(rows, pd.DataFrame):
        return {name: rows[name].values for name in names}
    return dict.fromkeys(names, rows)


def take(rows: Rows, places: Array) -> Rows:
    if isinstance(rows, pd.DataFrame):
        return rows.iloc[places]
    return rows.take(places) if isinstance(rows, Stream) else rows[places]


def hashes_of(rows: Rows) -> Array:
    """A number for each row, which is equal for equal inputs. It enters the fingerprint, so it is fixed."""
    if isinstance(rows, pd.DataFrame):
        return pd.util.hash_pandas_object(rows, index=False).to_numpy()
    if isinstance(rows, Images):
        return rows.keys
    if isinstance(rows, Stream):
        return rows.items["hash"]
    digests = (hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in rows)
    return np.frombuffer(b"".join(digests), np.uint64)


def as_typed_array(rows: Array) -> Array:
    """Bytes stay bytes, and stand for 0 to 1. Anything else becomes float32."""
    if rows.dtype == np.uint8:
        return rows
    if rows.dtype.kind not in "biuf":
        raise InputError("An array of this shape must hold only finite numbers.")
    with np.errstate(over="ignore"):
        floats = rows.astype(np.float32, copy=False)
    if not (is_whole := np.isfinite(floats).all(tuple(range(1, rows.ndim)))).all():
        advice = " If they are gaps in a signal, interpolate short ones, and leave out the other windows."
        raise InputError(
            "An array of this shape must hold only finite numbers, and this has NaN or infinity in "
            f"{row_listing(np.flatnonzero(~is_whole))}.{advice if rows.ndim == 3 else ''}"
        )
    return floats
