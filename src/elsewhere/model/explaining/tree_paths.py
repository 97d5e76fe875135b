"""The exact Shapley values of a sum of trees, as TreeSHAP defines them (Lundberg et al., 2020), in NumPy.

The players are the user's columns, each with all its features, such as the flags of its categories. Where a
column is left out, a row goes both ways, in the shares that training's rows did. So for each leaf and each
column on its path there is the share `z` of training's rows that pass the column's tests, and a flag `o` for
whether this row does. The leaf adds its value times

    (o - z) * integral from 0 to 1 of the product over the path's other columns of (z + t * (o - z)) dt

to the column. The integrand is a polynomial, which Gauss-Legendre quadrature integrates exactly. Its
logarithm is linear in the flags, so matrix products treat many leaves and rows at once.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from elsewhere.core.types import Array

BLOCK_CELLS = 2**19  # leaves times columns times rows, so that a block stays in the processor's cache
NODES_AT_ONCE = 512
MOST_IN_DOUBLES = 50_000  # columns on all paths. More take single precision, at twice the speed


class Paths(NamedTuple):
    """The paths to some leaves, all of which test equally many different columns.

    Attributes:
        leaves: the node at the end of each path.
        columns, shares: each column, and the share of training's rows that pass its tests: `[leaves, n]`.
        steps: the nodes that the paths enter, sorted by leaf and by the column that leads there.
        starts: where each leaf's steps for each column begin, and at last their number.
    """

    leaves: Array
    columns: Array
    shares: Array
    steps: Array
    starts: Array

    def part(self, first: int, count: int) -> "Paths":
        """Return some consecutive paths."""
        some, width = slice(first, first + count), self.columns.shape[1]
        starts = self.starts[first * width : (first + count) * width + 1]
        steps = self.steps[starts[0] : starts[-1]]
        return Paths(self.leaves[some], self.columns[some], self.shares[some], steps, starts - starts[0])


@dataclass(frozen=True)
class TreeSum:
    """Some trees, whose leaves' values are added up.

    Attributes:
        roots: the first node of each tree. The arrays may hold the nodes of other trees too.
        children: `[nodes, 2]`. The first is negative for a leaf.
        feature: the feature that each node tests.
        values, sizes: each leaf's values `[nodes, k]`, and its number of training rows.
        goes_left: tells for some nodes and a cell for each whether it goes to the first child.
        column_of: the column that each feature comes from.
    """

    roots: Array
    children: Array
    feature: Array
    values: Array
    sizes: Array
    goes_left: Callable[[Array, Array], Array]
    column_of: Array

    @cached_property
    def mean(self) -> Array:
        """Return the mean output `[k]` on training's rows."""
        stumps = self.roots[self.children[self.roots, 0] < 0]
        means = (paths.shares.prod(1) @ self.values[paths.leaves] for paths in self._paths)
        return np.asarray(sum(means, self.values[stumps].sum(0, dtype=float)))

    def shapley_values(self, x: Array, n_columns: int) -> Array:
        """Return the values `[rows, columns, k]` of the rows whose features are `x`."""
        entered, found = self._entered(x), np.zeros((n_columns, self.values.shape[1], len(x)))
        is_small = sum(paths.columns.size for paths in self._paths) <= MOST_IN_DOUBLES
        # Fresh memory for each block would take longer than the arithmetic.
        room = np.empty(
            (3, BLOCK_CELLS + (len(self._levels) + 1) * len(x)), np.float64 if is_small else np.float32
        )
        for paths in self._blocks(len(x)):
            (count, width), columns = paths.columns.shape, paths.columns.ravel()
            order = columns.argsort(kind="stable")
            columns, leaf = columns[order], order // width
            terms = _terms(paths, entered, len(x), room).reshape(count * (width + 1), -1)
            terms = terms.take(order + leaf, 0, _shaped(room[0], len(order), len(x)), "clip")
            values = self.values[paths.leaves[leaf]].T.astype(room.dtype)
            for start, end in pairwise([*np.flatnonzero(np.diff(columns, prepend=-1)).tolist(), len(order)]):
                found[columns[start]] += values[:, start:end] @ terms[start:end]
        return found.transpose(2, 0, 1)

    @cached_property
    def _levels(self) -> list[Array]:
        """Return the nodes that split, for each depth."""
        levels, nodes = [], self.roots
        while len(nodes := nodes[self.children[nodes, 0] >= 0]):
            levels.append(nodes)
            nodes = self.children[nodes].ravel()
        return levels

    @cached_property
    def _paths(self) -> list[Paths]:
        """Return the paths to all the leaves, by the number of different columns on them."""
        if not self._levels:
            return []
        sizes, parent = np.maximum(self.sizes, 1).astype(float), np.full(len(self.children), -1)
        for nodes in reversed(self._levels):
            sizes[nodes], parent[self.children[nodes]] = sizes[self.children[nodes]].sum(1), nodes[:, None]
        leaf = node = np.flatnonzero((self.children[:, 0] < 0) & (parent >= 0))
        pairs = []
        while len(node):
            pairs.append((leaf, node))
            is_inside = parent[parent[node]] >= 0
            leaf, node = leaf[is_inside], parent[node[is_inside]]
        leaf, steps = map(np.concatenate, zip(*pairs, strict=True))
        span = int(self.column_of.max()) + 1
        keys = leaf * span + self.column_of[self.feature[parent[steps]]]
        order = keys.argsort(kind="stable")
        keys, steps = keys[order], steps[order]
        is_first = np.diff(keys, prepend=-1) > 0
        widths = np.bincount(keys[is_first] // span)[keys // span]

        def of_width(width: int) -> Paths:
            own = np.flatnonzero(widths == width)
            nodes, starts = steps[own], np.flatnonzero(is_first[own])
            leaves, columns = np.divmod(keys[own[starts]].reshape(-1, width), span)
            shares = np.multiply.reduceat(sizes[nodes] / sizes[parent[nodes]], starts).reshape(-1, width)
            return Paths(leaves[:, 0], columns, shares, nodes, np.r_[starts, len(nodes)])

        return list(map(of_width, np.flatnonzero(np.bincount(widths)).tolist()))

    def _blocks(self, n_rows: int) -> Iterator[Paths]:
        for paths in self._paths:
            count = max(BLOCK_CELLS // ((paths.columns.shape[1] + 1) * n_rows), 1)
            yield from (paths.part(first, count) for first in range(0, len(paths.leaves), count))

    def _entered(self, x: Array) -> Array:
        """Return for each node a bit for each row: whether the row passes the test that leads to the node."""
        bits, features = np.zeros((len(self.children), -(-len(x) // 64) * 8), np.uint8), x.T.copy()
        splits = np.concatenate([np.zeros(0, int), *self._levels])
        for start in range(0, len(splits), NODES_AT_ONCE):
            nodes = splits[start : start + NODES_AT_ONCE]
            left = np.packbits(self.goes_left(nodes[:, None], features[self.feature[nodes]]), axis=1)
            bits[self.children[nodes], : left.shape[1]] = np.stack([left, ~left], 1)
        return bits.view(np.uint64)


_quadrature = cache(np.polynomial.legendre.leggauss)


def _terms(paths: Paths, entered: Array, n_rows: int, room: Array) -> Array:
    """Return what a leaf of value 1 adds to each of its columns, `[leaves, columns + 1, rows]`.

    The extra place after the columns carries what all of them have in common. The result is in `room[2]`.
    """
    count, width = paths.columns.shape
    passed = np.bitwise_and.reduceat(entered[paths.steps], paths.starts[:-1]).view(np.uint8)
    flags = _shaped(room[0], count, width + 1, n_rows)
    flags[:, width] = 1
    flags[:, :width] = np.unpackbits(passed, axis=1, count=n_rows).reshape(count, width, n_rows)

    points, weights = _quadrature((width + 1) // 2)
    t, weights, z = (points + 1) / 2, weights / 2, paths.shares[:, :, None]
    if_passed, if_failed = z + t * (1 - z), z * (1 - t)
    logs = np.hstack([np.log(if_passed / if_failed), np.log(if_failed).sum(1, keepdims=True)])
    products = _shaped(room[1], count, len(t), n_rows)
    np.exp(np.matmul(logs.transpose(0, 2, 1).astype(room.dtype, "C"), flags, products), products)

    # Dividing a column's own factor out leaves (1 - z) / if_passed, or -1 / (1 - t) if it failed.
    common = np.broadcast_to(weights / (1 - t), (count, 1, len(t)))
    factors = np.hstack([weights * (1 - z) / if_passed + common, common]).astype(room.dtype)
    terms = np.matmul(factors, products, _shaped(room[2], *flags.shape))
    terms *= flags
    terms -= terms[:, width:].copy()
    return np.asarray(terms)


def _shaped(room: Array, *shape: int) -> Array:
    return room[: math.prod(shape)].reshape(shape)
