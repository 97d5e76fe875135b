"""Taking out of a tree whatever rests on too few people.

The libraries that grow trees count a leaf's rows, which may all be one patient's visits. LightGBM does not
even count them: it estimates their number from the loss's curvature.

Trees as an ONNX operator.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from elsewhere.core.inputs import as_matrix
from elsewhere.core.privacy import count_people
from elsewhere.core.types import Array, Json
from elsewhere.features.examples import Examples

if TYPE_CHECKING:
    from lightgbm import Booster

    from elsewhere.core.onnx_graph import Graph

TREES_AT_ONCE = 50  # whose leaves are looked up together, which bounds the memory


def pruned(children: Array, leaf: Array, person: Array, fewest: int) -> tuple[Array, Array]:
    """Return the nodes that remain, and their children by the new numbers, once each leaf has enough people.

    A split with too few people on one side gives way to its other side. With too few on both, it becomes a
    leaf. Here the split at node 0 sets one person apart, so only node 2 and its leaves remain:

    >>> children = np.array([[1, 2], [-1, -1], [3, 4], [-1, -1], [-1, -1]])
    >>> kept, children = pruned(children, np.array([1, 1, 3, 3, 4, 4]), np.array([0, 0, 1, 2, 3, 4]), 2)
    >>> kept.tolist(), children.tolist()
    ([2, 3, 4], [[1, 2], [-1, -1], [-1, -1]])

    Args:
        children: `[nodes, 2]`, with -1 for a leaf. Each node comes before its children.
        leaf, person: those of each training row.
    """
    pairs: list[list[int]] = children.tolist()
    people: list[set[int]] = [set() for _ in pairs]
    for node, one in zip(leaf.tolist(), person.tolist(), strict=True):
        if len(people[node]) < fewest:
            people[node].add(one)
    stand_in = list(range(len(pairs)))
    for node, (left, right) in reversed(list(enumerate(pairs))):
        if left < 0:
            continue
        large = [child for child in (left, right) if len(people[child]) >= fewest]
        people[node] = people[large[0]] if large else people[left] | people[right]
        pairs[node] = [stand_in[left], stand_in[right]] if len(large) == 2 else [-1, -1]
        if len(large) == 1:
            stand_in[node] = stand_in[large[0]]
    reached = [stand_in[0]]
    for node in reached:
        reached.extend(child for child in pairs[node] if child >= 0)
    kept = np.sort(reached)
    remaining = np.array(pairs)[kept]
    return kept, np.where(remaining < 0, -1, np.searchsorted(kept, remaining))


def pruned_booster(booster: "Booster", examples: Examples, fewest: int) -> str | None:
    """Return LightGBM's model as text, with the `fewest` people or more in each leaf. None if it has that."""
    text, person = booster.model_to_string(), examples.person
    if person is None:
        counts = " ".join(re.findall(r"^leaf_count=(.*)", text, re.MULTILINE)).split()
        if min(map(int, counts), default=fewest) >= fewest:
            return None
        person = np.arange(len(examples.y))
    # The header lists each tree's length in bytes, without which LightGBM reads them one after another.
    parts = re.sub(r"tree_sizes=.*\n", "", text, count=1).split("\n\n")
    places = iter([place for place, part in enumerate(parts) if part.lstrip().startswith("Tree=")])
    x, step = as_matrix(examples.x), max(TREES_AT_ONCE // booster.num_model_per_iteration(), 1)
    for start in range(0, booster.current_iteration(), step):
        leaves = booster.predict(x, start, step, pred_leaf=True, num_threads=1)
        for leaf, place in zip(np.asarray(leaves).reshape(len(x), -1).T, places, strict=False):
            if count_people(leaf, person).min() < fewest:
                parts[place] = _pruned_text(parts[place], leaf, person, fewest)
    return "\n\n".join(parts)


def without_ranges(text: str) -> str:
    """Return LightGBM's model without each column's lowest and highest value, which it never uses.

    >>> without_ranges("feature_infos=[0.5:500] -1:0:1 none")
    'feature_infos=none -1:0:1 none'
    """
    return re.sub(r"feature_infos=.*", lambda line: re.sub(r"\[\S*\]", "none", line[0]), text, count=1)


def _pruned_text(tree: str, leaf: Array, person: Array, fewest: int) -> str:
    """Prune one tree in LightGBM's format, which numbers its splits from 0 up and its leaves from -1 down."""
    lines = (line.split("=") for line in tree.strip().splitlines())
    fields = {name: np.array(values.split(), object) for name, values in lines}
    splits = np.c_[fields["left_child"], fields["right_child"]].astype(int)
    if (count := len(splits)) == 0:
        return tree
    children = np.vstack([np.where(splits < 0, count + ~splits, splits), np.full((count + 1, 2), -1)])
    kept, children = pruned(children, count + leaf, person, fewest)
    is_leaf = children[:, 0] < 0
    numbers = np.where(is_leaf, -is_leaf.cumsum(), (~is_leaf).cumsum() - 1)
    fields["left_child"], fields["right_child"] = numbers[children[~is_leaf]].T
    fields["num_leaves"] = is_leaf.sum(keepdims=True)
    for name in ("split_feature", "split_gain", "threshold", "decision_type"):
        fields[name] = fields[name][kept[~is_leaf]]
    for name in ("value", "weight", "count"):
        of_nodes = np.r_[fields[f"internal_{name}"], fields[f"leaf_{name}"]][kept]
        fields[f"internal_{name}"], fields[f"leaf_{name}"] = of_nodes[~is_leaf], of_nodes[is_leaf]
    return "\n" + "\n".join(f"{name}={' '.join(map(str, values))}" for name, values in fields.items())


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
