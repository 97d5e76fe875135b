"""Rows that are mostly zeros, such as the counts of words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.types import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class SparseRows:
    """Indexing it gives a dense array, as a `Stream` does. A linear model takes the `matrix`."""

    matrix: "csr_array"

    @classmethod
    def side_by_side(cls, blocks: Sequence["Array | SparseRows"]) -> Self:
        from scipy.sparse import csr_array, hstack

        parts = [each.matrix if isinstance(each, SparseRows) else csr_array(each) for each in blocks]
        return cls(csr_array(hstack(parts, "csr", np.float32)))

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    def __getitem__(self, rows: Array | slice) -> Array:
        return self.matrix[rows].toarray()

    def take(self, rows: Array) -> Self:
        return type(self)(self.matrix[rows])
