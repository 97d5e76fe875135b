"""LightGBM's trees as arrays, which predict with NumPy alone.

LightGBM requires SciPy and OpenMP, which the serving install does without. The sums are LightGBM's own, bit
for bit, but take several times as long.
"""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from elsewhere.core.types import Array

IS_CATEGORICAL, MISSING_GO_LEFT, HAS_MISSING = 1, 2, 8  # the bits of a split's `decision_type`
PATHS_AT_ONCE = 2**18  # rows times trees, which bounds the memory


@dataclass(frozen=True)
class BoostedNodes:
    """The nodes of all the trees, numbered through. Tree `t` adds to the output `t % n_outputs`.

    Attributes:
        roots: each tree's first node.
        children: `[nodes, 2]`, left and right. A leaf has -1.
        column, threshold: a number goes left if it is not above the threshold.
        missing_go_left: where a missing number goes.
        category_set: for a split on categories its row in `left_categories`, and for any other node -1.
        left_categories: `[sets, codes + 1]`, the codes that go left. The last stands for any other code.
        value, count: a leaf's value, and the number of training rows at each node.
    """

    n_outputs: int
    roots: Array
    children: Array
    column: Array
    threshold: Array
    missing_go_left: Array
    category_set: Array
    left_categories: Array
    value: Array
    count: Array

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the trees of a model in LightGBM's text format."""
        header, *trees = re.split(r"^Tree=\d+$", text.partition("end of trees")[0], flags=re.MULTILINE)
        roots, sets, parts = [0], list[Array](), []
        for tree in trees:
            parts.append(_nodes_of(_fields(tree), roots[-1], sets))
            roots.append(roots[-1] + len(parts[-1]["value"]))
        left_categories = np.zeros((len(sets), max(map(len, sets), default=0) + 1), bool)
        for row, goes_left in zip(left_categories, sets, strict=True):
            row[: len(goes_left)] = goes_left
        nodes = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        n_outputs = int(_fields(header)["num_tree_per_iteration"])
        return cls(n_outputs, np.array(roots[:-1]), left_categories=left_categories, **nodes)

    def goes_left(self, nodes: Array, cells: Array) -> Array:
        """Return whether each cell goes left at its node. The two arrays have one shape."""
        is_missing, sets = np.isnan(cells), self.category_set.take(nodes)
        left = np.where(is_missing, self.missing_go_left.take(nodes), cells <= self.threshold.take(nodes))
        if (is_category := sets >= 0).any():
            codes = np.nan_to_num(cells[is_category], nan=-1).clip(-1, self.left_categories.shape[1] - 1)
            left[is_category] = self.left_categories[sets[is_category], codes.astype(int)]
        return left

    def sums(self, x: Array) -> Array:
        """Return the sum of the trees for each output, `[rows, n_outputs]`."""
        sums, step = np.zeros((len(x), self.n_outputs)), max(PATHS_AT_ONCE // len(self.roots), 1)
        for start in range(0, len(x), step):
            rows = x[start : start + step]
            values = self.value[self._leaves(rows)].reshape(-1, self.n_outputs, len(rows))
            sums[start : start + step] = values.cumsum(0)[-1].T  # in LightGBM's order, to round as it does
        return sums

    def _leaves(self, x: Array) -> Array:
        """Return each row's leaf in each tree, tree by tree. All go down at once, level by level."""
        node, row = self.roots.repeat(len(x)), np.tile(np.arange(len(x)), len(self.roots))
        moving = np.arange(len(node))
        while len(moving := moving[self.children[node[moving], 0] >= 0]):
            at = node[moving]
            node[moving] = self.children[at, 1 - self.goes_left(at, x[row[moving], self.column[at]])]
        return node


def _fields(text: str) -> dict[str, str]:
    """Return the lines of the form `name=values`."""
    return dict(re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE))


def _nodes_of(fields: dict[str, str], first: int, sets: list[Array]) -> dict[str, Array]:
    """Return one tree's splits and then its leaves, numbered from `first`, and add to the `sets` of codes."""

    def numbers(name: str, kind: type = int) -> Array:
        return np.array(fields.get(name, "").split(), kind)

    leaves, rule, threshold = (
        numbers("leaf_value", float),
        numbers("decision_type"),
        numbers("threshold", float),
    )
    children = np.c_[numbers("left_child"), numbers("right_child")]  # leaves are numbered from -1 down
    category_set = np.where(rule & IS_CATEGORICAL, len(sets) + threshold, -1).astype(int)
    for words in np.split(numbers("cat_threshold").astype("<u4"), numbers("cat_boundaries"))[1:-1]:
        sets.append(np.unpackbits(words.view(np.uint8), bitorder="little"))
    of_splits = {
        "column": numbers("split_feature"),
        "threshold": threshold,
        # Where training had no missing cell, LightGBM reads one as zero.
        "missing_go_left": np.where(rule & HAS_MISSING, rule & MISSING_GO_LEFT > 0, threshold >= 0),
    }
    return {name: np.pad(values, (0, len(leaves))) for name, values in of_splits.items()} | {
        "children": np.r_[
            first + np.where(children < 0, len(rule) + ~children, children), [[-1, -1]] * len(leaves)
        ],
        "category_set": np.r_[category_set, [-1] * len(leaves)],
        "value": np.r_[np.zeros(len(rule)), leaves],
        "count": np.r_[numbers("internal_count"), numbers("leaf_count") if len(rule) else 1],
    }
