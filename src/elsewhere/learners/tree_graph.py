"""Trees as an ONNX operator."""

from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from elsewhere.core.types import Json

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph


class TreeTable:
    """The nodes of some trees, in the columns that `TreeEnsembleRegressor` takes. A root has the number 0."""

    def __init__(self) -> None:
        self.columns: dict[str, list[Any]] = defaultdict(list)

    def leaf(self, tree: int, node: int, values: Mapping[int, float]) -> None:
        """Add a leaf that adds values to some outputs."""
        self.branch(tree, node, 0, "LEAF", 0.0, 0, 0)
        for output, value in values.items():
            self._add("target", treeids=tree, nodeids=node, ids=output, weights=float(value))

    def branch(
        self,
        tree: int,
        node: int,
        column: int,
        test: str,
        value: float,
        yes: int,
        no: int,
        if_missing: bool = False,
    ) -> None:
        """Add a node that sends a row to the node `yes` or `no`. A missing cell answers `if_missing`."""
        self._add(
            "nodes", treeids=tree, nodeids=node, featureids=column, modes=test, values=_not_above(value)
        )
        self._add("nodes", truenodeids=yes, falsenodeids=no, missing_value_tracks_true=int(if_missing))

    def sums(self, graph: "Graph", x: str, n_outputs: int) -> str:
        """The sums over the trees, for floats `[rows, columns]`."""
        return graph.ml("TreeEnsembleRegressor", x, n_targets=n_outputs, **self.columns)

    def _add(self, prefix: str, **values: object) -> None:
        for name, value in values.items():
            self.columns[f"{prefix}_{name}"].append(value)


def add_boosted_trees(graph: "Graph", dumped: Json, x: str) -> str:
    """Apply the trees of LightGBM's `Booster.dump_model`."""
    table, n_outputs = TreeTable(), dumped["num_tree_per_iteration"]
    for tree, info in enumerate(dumped["tree_info"]):
        _add_tree(table, tree, info["tree_structure"], tree % n_outputs)
    return table.sums(graph, x, n_outputs)


def _add_tree(table: TreeTable, tree: int, root: Json, output: int) -> None:
    waiting, count = [(0, root)], 1
    while waiting:
        place, node = waiting.pop()
        if "leaf_value" in node:
            table.leaf(tree, place, {output: node["leaf_value"]})
            continue
        column, left, right, count = node["split_feature"], count, count + 1, count + 2
        if node["decision_type"] == "==":  # a set of categories, which becomes a chain of tests
            *codes, last = map(float, node["threshold"].split("||"))
            for code in codes:
                table.branch(tree, place, column, "BRANCH_EQ", code, left, count)
                place, count = count, count + 1
            table.branch(tree, place, column, "BRANCH_EQ", last, left, right)
        else:  # where training had no missing cell, LightGBM reads one as zero
            missing_left = node["default_left"] if node["missing_type"] == "NaN" else node["threshold"] >= 0
            table.branch(tree, place, column, "BRANCH_LEQ", node["threshold"], left, right, missing_left)
        waiting += [(right, node["right_child"]), (left, node["left_child"])]


def _not_above(threshold: float) -> float:
    """Features are single-precision, so rounding a threshold down moves no row across it."""
    nearest = np.float32(min(threshold, float(np.finfo(np.float32).max)))
    return float(nearest if float(nearest) <= threshold else np.nextafter(nearest, np.float32(-np.inf)))
