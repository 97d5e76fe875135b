"""Which of a site's labelled rows repeat each other, and which were used to adapt a model.

A model holds one short checksum of all the rows of its adaptation together, which tells no row. Only the
cache of the machine that adapted it knows the rows one by one.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.core.files import Cache, key_of
from elsewhere.core.types import Array
from elsewhere.data.dataset import joined
from elsewhere.data.rows import Columns, hashes_of
from elsewhere.data.schema import Schema
from elsewhere.data.tables.kinds import ARRAY, IMAGE, SIGNAL, TEXT

CACHE = "adapted-rows"
MANY_VALUES = 20  # in a column
MOST_COINCIDENCE = 0.25  # up to which equal rows are taken to be the same row
BEYOND_CHANCE = 10  # times the number of new rows that would equal old ones by coincidence


@dataclass(frozen=True)
class LocalRows:
    """Labelled rows, each as a checksum of its inputs.

    Attributes:
        coincidence: roughly the chance that a row has the inputs of another without being its copy.
    """

    inputs: Array
    y: Array
    coincidence: float

    @classmethod
    def of(cls, columns: Columns, y: Array, schema: Schema) -> Self:
        """Return the checksums of a model's typed columns, with the rows' targets."""
        cells = pd.DataFrame(
            {name: _comparable(columns[name], kind) for name, kind in schema.columns.items()}
        )
        is_rich = bool(schema.columns_of(ARRAY, IMAGE, SIGNAL, TEXT))
        return cls(hashes_of(cells), y, 0.0 if is_rich else _coincidence(cells.drop_duplicates()))

    def people(self, subjects: Array | None) -> Array:
        """Return a number for each row, which is equal for the rows of a group and for copies of a row."""
        if self.coincidence <= MOST_COINCIDENCE:
            copies = pd.factorize(self.inputs)[0]
        else:  # plain rows recur by chance, so only a table that is repeated as a whole shows copies
            kind = pd.Series(pd.factorize(self._whole)[0])
            turn = kind.groupby(kind).cumcount() // np.gcd.reduce(np.bincount(kind))
            copies = pd.factorize(kind * len(kind) + turn)[0]
        return copies if subjects is None else joined(subjects, copies)

    @property
    def checksum(self) -> int:
        """Return 32 bits for all the rows in any order. Of the labels, only their sum enters."""
        return key_of(np.sort(self.inputs).tobytes() + f"{np.sort(self.y).sum():.6g}".encode()) % 2**32

    def remember(self) -> None:
        """Note the rows in the cache, so that `were_adapted_to` knows them among others."""
        with suppress(InputError, OSError):  # adapting needs no cache
            Cache.named(CACHE).put(self._keys(self.checksum), [b""] * len(self.y))

    def were_adapted_to(self, checksum: int, count: int) -> Array:
        """Return which of these rows were among the `count` rows that had this `checksum`."""
        if self.checksum != checksum and self.coincidence <= MOST_COINCIDENCE:
            with suppress(InputError, OSError):
                is_known = np.array(Cache.named(CACHE).has(self._keys(checksum)))
                if is_known.all() or is_known.sum() >= 1 + BEYOND_CHANCE * self.coincidence * count:
                    return is_known
        return np.full(len(self.y), self.checksum == checksum)

    @property
    def _whole(self) -> Array:
        """Return a checksum of each row's inputs and target."""
        return hashes_of(pd.DataFrame({"inputs": self.inputs, "y": self.y.astype(np.float32)}))

    def _keys(self, checksum: int) -> list[int]:
        """Return the rows' keys in the cache, which differ from one adaptation to another."""
        return [key_of(f"{checksum} {row}".encode()) for row in self._whole]


def _comparable(column: Any, kind: str) -> Any:
    """Return a value for each row that does not depend on the file or the frame that it came from."""
    if kind == IMAGE and column.dtype == object:
        contents = (Path(each).read_bytes() if isinstance(each, str) else each.tobytes() for each in column)
        return [key_of(content) for content in contents]
    if len(column.shape) > 1:
        return hashes_of(column)
    if column.dtype.kind == "M":
        return column.astype("datetime64[ms]")
    with np.errstate(over="ignore"):
        return column.astype(np.float32) if column.dtype.kind == "f" else column


def _coincidence(distinct: pd.DataFrame) -> float:
    """Return how many twins a row would have by chance, if its columns were independent.

    Columns of few values, such as symptoms, often go together. Of those alone, equal rows show nothing.
    """
    shares = [distinct[name].value_counts(normalize=True, dropna=False) for name in distinct]
    if max(np.count_nonzero(each) for each in shares) < min(MANY_VALUES, len(distinct) * 2 / 3):
        return 1.0
    return float(len(distinct) * np.prod([(each**2).sum() for each in shares]))
