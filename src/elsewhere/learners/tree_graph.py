"""LightGBM's trees as an ONNX operator."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from elsewhere.core.types import Json

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph


def add_trees(graph: "Graph", dumped: Json, x: str) -> str:
    """Apply the trees of `Booster.dump_model` to floats `[rows, columns]`."""
    columns: dict[str, list[Any]] = defaultdict(list)
    n_outputs = dumped["num_tree_per_iteration"]

    def add(prefix: str, **values: object) -> None:
        for name, value in values.items():
            columns[f"{prefix}_{name}"].append(value)

    for tree, info in enumerate(dumped["tree_info"]):
        nodes = [info["tree_structure"]]
        for place, node in enumerate(nodes):  # the list grows as children are found
            add("nodes", treeids=tree, nodeids=place, featureids=node.get("split_feature", 0))
            if "leaf_value" in node:
                add("nodes", modes="LEAF", values=0.0, truenodeids=0, falsenodeids=0)
                add(
                    "target",
                    treeids=tree,
                    nodeids=place,
                    ids=tree % n_outputs,
                    weights=float(node["leaf_value"]),
                )
            else:
                add("nodes", modes="BRANCH_LEQ", values=_not_above(node["threshold"]))
                add("nodes", truenodeids=len(nodes), falsenodeids=len(nodes) + 1)
                nodes += [node["left_child"], node["right_child"]]
    return graph.ml("TreeEnsembleRegressor", x, n_targets=n_outputs, **columns)


def _not_above(threshold: float) -> float:
    """Features are single-precision, so rounding a threshold down moves no row across it."""
    nearest = np.float32(threshold)
    return float(nearest if float(nearest) <= threshold else np.nextafter(nearest, np.float32(-np.inf)))
