"""The baseline of extremely randomised trees (Geurts et al., 2006)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from elsewhere.core.inputs import Inputs, as_matrix, chunks
from elsewhere.core.privacy import FEWEST_PEOPLE
from elsewhere.core.reproducibility import derive, generator
from elsewhere.core.settings import like, setting
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.features.examples import Examples, Problem
from elsewhere.learners.baseline import Baseline, Linked
from elsewhere.learners.learner import Predictor
from elsewhere.learners.tree_nodes import TreeTable, pruned
from elsewhere.targets import Classification, Target
from elsewhere.targets.rate import Rate

if TYPE_CHECKING:
    from elsewhere.core.onnx_graph import Graph

MOST_ROWS = 20_000  # that a tree is grown on, which bounds the time and the model's size
LEAST_SHARE = 5e-3  # added to each class's share of the votes, so that none is ruled out
CHUNK_ROWS = 1024
# A rate is as uncertain as its events are few. So a leaf must expect so many events, and its ratio of
# observed to expected events is shrunk toward 1 as if it had so many more of each.
LEAF_EVENTS, PRIOR_EVENTS = 8, 1


class Forest(Baseline):
    """Extra trees: the mean of many deep trees with random thresholds.

    It needs no tuning, and errs in other ways than boosted trees do, which makes it useful in a blend.

    >>> import elsewhere as ew
    >>> data = ew.read(x=[[n] for n in range(40)], y=[0] * 20 + [1] * 20, domain=["a", "b"] * 20)
    >>> model = ew.fit(data, ew.Forest(size=10), trials=1, jobs=1, progress=False)
    >>> model.predict([[3], [35]]).tolist()
    [0, 1]
    """

    name = "forest"
    simplicity = 4
    takes_weights = True
    library = "sklearn.tree"

    size: int = setting(64, "number of trees", at_least=1)
    leaf_rows: int = setting(5, "fewest rows in a leaf", at_least=1)
    columns: float = setting(0.4, "share of the columns tried at a split", at_least=1e-6, at_most=1)

    def adapted_to(self, problem: Problem) -> Baseline:
        """Return a variant for very many columns, for events or for ordered classes, if one applies."""
        if type(self) is not Forest:
            return self
        if problem.is_wide:
            return WideForest(**self.given())
        if isinstance(problem.target, Rate):
            return RateForest(**self.given())
        return GradeForest(**self.given()) if problem.target.is_ordered else self

    def cost(self, n_trials: int) -> float:
        """Return half of a small network's time."""
        return 1 / 2

    def fit(self, examples: Examples, seed: int) -> Predictor:
        """Grow the trees. With groups, prune each until its leaves hold five groups."""
        from sklearn import config_context
        from sklearn.tree import ExtraTreeRegressor

        target, rng = examples.target, generator(seed, "forest")
        x, (targets, weights) = as_matrix(examples.x), _to_average(examples)
        trees = []
        with config_context(assume_finite=True, skip_parameter_validation=True):
            for number in range(self.size):
                rows = rng.choice(len(x), MOST_ROWS, replace=False) if len(x) > MOST_ROWS else slice(None)
                weight = None if weights is None else weights[rows]
                least = LEAF_EVENTS / weight.sum() if weight is not None and isinstance(target, Rate) else 0
                grown = ExtraTreeRegressor(
                    min_samples_leaf=self.leaf_rows,
                    min_weight_fraction_leaf=min(least, 0.5),
                    max_features=self.columns,
                    random_state=derive(seed, number),
                ).fit(x[rows], targets[rows], weight, check_input=False)
                tree = Tree.of(grown.tree_, target)
                if examples.person is not None:
                    leaf, fewest = grown.apply(x[rows], check_input=False), min(self.leaf_rows, FEWEST_PEOPLE)
                    tree = tree.without_small_leaves(leaf, examples.person[rows], fewest)
                trees.append(tree)
        return Linked.around(FittedForest.of(trees, gives_shares=isinstance(target, Classification)), target)


class WideForest(Forest):
    """Extra trees for very many columns, of which each split tries a small share."""

    columns: float = like(Forest.columns, 0.05)


class RateForest(Forest):
    """Extra trees for events. A leaf must expect several, so the trees are short and each split counts."""

    columns: float = like(Forest.columns, 0.7)


class GradeForest(RateForest):
    """Extra trees for ordered classes, whose leaves have several shares to estimate."""

    leaf_rows: int = like(Forest.leaf_rows, 20)


def _to_average(examples: Examples) -> tuple[Array, Array | None]:
    """Return the numbers `[rows, k]` whose squared error the splits reduce, and the rows' weights.

    For a flag of each class that is Gini's impurity, and for flags of "this level or lower" it is the ranked
    probability score. A ratio of observed to expected events weighs as much as its expected events.
    """
    target, y = examples.target, examples.y
    if isinstance(target, Rate):
        return np.divide(y[:, :1], y[:, 1:], dtype=float), examples.weighted(y[:, 1].astype(float))
    flags, levels = y[:, None], np.arange(target.n_outputs)
    if target.n_outputs > 1:
        flags = flags <= levels[:-1] if target.is_ordered else flags == levels
    return flags.astype(float), examples.weight


class Tree(NamedTuple):
    """One tree's nodes, as in `FittedForest`. A leaf's `children` are -1, and every node has the rest."""

    column: Array
    threshold: Array
    children: Array
    values: Array
    sizes: Array

    @classmethod
    def of(cls, grown: Any, target: Target) -> Self:
        """Return the nodes of scikit-learn's regression `Tree`, which was grown on `_to_average`."""
        children, values = np.c_[grown.children_left, grown.children_right], grown.value[:, :, 0]
        if isinstance(target, Rate):
            expected = grown.weighted_n_node_samples[:, None]
            values = (values * expected + PRIOR_EVENTS) / (expected + PRIOR_EVENTS)
        elif target.is_ordered and target.n_outputs > 1:
            values = np.diff(values, prepend=0, append=1).clip(0)
        sizes = grown.n_node_samples.astype(np.int32)
        return cls(grown.feature.clip(0), grown.threshold, children, values.astype(np.float32), sizes)

    def without_small_leaves(self, leaf: Array, person: Array, fewest: int) -> Self:
        """Return the tree with the `fewest` people or more in each leaf, given each row's leaf and person."""
        kept, children = pruned(self.children, leaf, person, fewest)
        return type(self)(
            self.column[kept], self.threshold[kept], children, self.values[kept], self.sizes[kept]
        )


@dataclass(frozen=True)
class FittedForest(Predictor):
    """The nodes of all trees, numbered through. scikit-learn's own objects could only be pickled.

    Attributes:
        roots: each tree's first node.
        column, threshold: a row goes to the first of a node's `children` if its value is not above this.
        children: `[nodes, 2]`. A leaf has -1 and its row in `values`.
        values: the classes' shares or the mean target, `[leaves, k]`.
        sizes: each leaf's number of training rows, for explanations. Format 2 has none.
    """

    roots: Array
    column: Array
    threshold: Array
    children: Array
    values: Array
    sizes: Array | None = None

    kind = "forest"

    @classmethod
    def of(cls, trees: list[Tree], gives_shares: bool) -> Self:
        """Join some trees. A single output that `gives_shares` is the share of class 1."""
        sizes = np.array([len(tree.column) for tree in trees])
        roots = sizes.cumsum() - sizes
        children = np.vstack([tree.children for tree in trees])
        is_leaf = children[:, 0] < 0
        children[~is_leaf] += roots.repeat(sizes)[~is_leaf, None]
        children[is_leaf, 1] = np.arange(is_leaf.sum())
        values = np.vstack([tree.values[tree.children[:, 0] < 0] for tree in trees])
        return cls(
            roots,
            np.concatenate([tree.column for tree in trees]).astype(np.int32),
            np.concatenate([tree.threshold for tree in trees]),
            children.astype(np.int32),
            np.c_[1 - values, values] if gives_shares and values.shape[1] == 1 else values,
            np.concatenate([tree.sizes for tree in trees])[is_leaf],
        )

    def outputs(self, x: Inputs) -> Array:
        """Return the mean of the trees, or for classes the logits of their mean shares."""
        means = [self._means(as_matrix(rows)) for rows in chunks(x, CHUNK_ROWS)]
        return self.outputs_of_means(np.concatenate(means))

    def outputs_of_means(self, means: Array) -> Array:
        """Return the outputs for the mean `values` of the leaves that some rows reach."""
        if means.shape[1] == 1:
            return means
        logits: Array = np.log(means + self._least_share)
        return np.diff(logits) if logits.shape[1] == 2 else logits

    def onnx(self, graph: "Graph", x: str) -> str:
        """Add the trees and the same means or logits to an ONNX graph."""
        table, count = TreeTable(), self.values.shape[1]
        for tree, nodes in enumerate(np.split(np.arange(len(self.column)), self.roots[1:])):
            for place, node in enumerate(nodes):
                left, right = self.children[node].tolist()
                if left < 0:
                    table.leaf(tree, place, dict(enumerate(self.values[right])))
                else:
                    test = int(self.column[node]), "BRANCH_LEQ", float(self.threshold[node])
                    table.branch(tree, place, *test, left - int(nodes[0]), right - int(nodes[0]))
        sums = graph.cast(table.sums(graph, graph("Flatten", x), count), np.float64)
        means = graph("Div", sums, float(len(self.roots)))
        if count == 1:
            return means
        logits = graph("Log", graph("Add", means, self._least_share))
        return graph("MatMul", logits, [[-1.0], [1.0]]) if count == 2 else logits

    def dump(self, attachments: Attachments) -> Json:
        """Attach the nodes as one file of arrays."""
        nodes = {"roots": self.roots, "column": self.column, "threshold": self.threshold}
        leaves = {"values": self.values} | ({} if self.sizes is None else {"sizes": self.sizes})
        return {"weights": attachments.add_arrays(nodes | {"children": self.children} | leaves)}

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        """Return the forest that `dump` described."""
        arrays = attachments.arrays(stored["weights"])
        names = ("roots", "column", "threshold", "children", "values")
        return cls(**{name: arrays[name] for name in names}, sizes=arrays.get("sizes"))

    @property
    def _least_share(self) -> float:
        return LEAST_SHARE * 2 / int(self.values.shape[1])

    def _means(self, x: Array) -> Array:
        """Return the mean of the trees' leaves. Every row goes down every tree at once, level by level."""
        cells, children = x.ravel(), self.children.ravel()  # `take` on one axis is the fastest lookup
        at, row_start = self.roots.repeat(len(x)), np.tile(np.arange(len(x)) * x.shape[1], len(self.roots))
        node, moving = at.copy(), np.arange(len(at))
        while len(branches := np.flatnonzero(children.take(2 * at) >= 0)):
            if len(branches) < len(at):
                moving, at, row_start = moving.take(branches), at.take(branches), row_start.take(branches)
            goes_right = cells.take(row_start + self.column.take(at)) > self.threshold.take(at)
            node[moving] = at = children.take(2 * at + goes_right).astype(np.intp)
        leaves = self.values[self.children[node, 1]].reshape(len(self.roots), len(x), self.values.shape[1])
        means: Array = leaves.mean(0, dtype=float)
        return means
