"""The derivatives of a logistic risk in one compiled pass, a block of rows at a time.

Numba turns a loop over rows into vector instructions only if its body is plain and short. Hence the many
small loops, and their constant lengths.
"""

import math
from typing import Any

import numba
import numpy as np
import torch

from elsewhere.core.types import Array

BLOCK_ROWS = 384  # so that a block stays in the processor's first cache for all the trials
COLUMN_GROUP = 12  # blocks and weights are padded with zeros to a multiple of it
LARGEST_MARGIN = np.float32(60)  # a row beyond it counts for nothing, and subnormal numbers are slow
ONE, LOG_2 = np.float32(1), np.float32(math.log(2))
SERIES = tuple(np.float32(1 / math.factorial(power)) for power in range(6, -1, -1))

compiled = numba.njit(fastmath=True, error_model="numpy", inline="always")


def padded(matrix: Array) -> Array:
    """Return a matrix in float32, with columns of zeros that complete its last group of columns."""
    wide = np.zeros((len(matrix), math.ceil(matrix.shape[1] / COLUMN_GROUP) * COLUMN_GROUP), np.float32)
    wide[:, : matrix.shape[1]] = matrix
    return wide


def in_blocks(rows: Array) -> Array:
    """Return the rows as `[blocks, columns, rows]`. Rows of zeros fill the last block, and change no sum."""
    whole = padded(np.pad(rows, ((0, -len(rows) % BLOCK_ROWS), (0, 0))))
    blocks = whole.reshape(-1, BLOCK_ROWS, whole.shape[1]).transpose(0, 2, 1)
    return torch.tensor(blocks).contiguous().numpy()  # PyTorch aligns its memory, which saves a fifth


@compiled
def weighted_sums(blocks: Array, w: Array, bias: int, count: int) -> Array:
    """Return the first `count` of three weighted sums `[trials, columns]` of the rows u.

    With m = u · w and p = σ(m), a row's weights are p, p(1 − p) · m, and p(1 − p) times its entry in the
    column `bias`.
    """
    sums, space = np.zeros((count, *w.shape)), np.empty((3, BLOCK_ROWS), np.float32)
    p, margins, odds = space[0], space[1], space[2]
    for index in range(len(blocks)):
        block = blocks[index]
        for trial in range(len(w)):
            _margins(block, w[trial], margins)
            for row in range(BLOCK_ROWS):
                odds[row] = _exp(min(max(-margins[row], -LARGEST_MARGIN), LARGEST_MARGIN))
            for row in range(BLOCK_ROWS):
                p[row] = ONE / (ONE + odds[row])
            if count > 1:  # the other two factors take the places of the margins and the odds
                for row in range(BLOCK_ROWS):
                    slope = p[row] * (p[row] * odds[row])
                    margins[row], odds[row] = slope * margins[row], slope * block[bias, row]
            for which in range(count):
                _add_rows(block, space[which], sums[which, trial])
    return sums


@compiled
def _margins(block: Array, w: Array, margins: Array) -> None:
    """Write each row's dot product with w into `margins`."""
    for first in range(0, len(block), COLUMN_GROUP):
        columns, weights = block[first:], w[first:]
        for row in range(BLOCK_ROWS):
            margin = margins[row] if first else np.float32(0)
            for column in range(COLUMN_GROUP):
                margin += weights[column] * columns[column, row]
            margins[row] = margin


@compiled
def _exp(x: Any) -> Any:
    """Return exp(x), as a short series times a power of two. The C library's takes one row at a time."""
    power = np.rint(x / LOG_2)
    rest, series = x - power * LOG_2, np.float32(0)
    for coefficient in SERIES:
        series = series * rest + coefficient
    return series * np.int32((np.int32(power) + 127) << 23).view(np.float32)


@compiled
def _add_rows(block: Array, factors: Array, sums: Array) -> None:
    """Add a block's rows, each times its factor, to `sums`."""
    for first in range(0, len(block), 4):
        a = b = c = d = np.float32(0)
        for row in range(BLOCK_ROWS):
            factor = factors[row]
            a, b = a + factor * block[first, row], b + factor * block[first + 1, row]
            c, d = c + factor * block[first + 2, row], d + factor * block[first + 3, row]
        for column, total in enumerate((a, b, c, d)):
            sums[first + column] += total
