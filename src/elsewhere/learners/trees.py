"""The boosted-tree baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.errors import InputError
from elsewhere.core.inputs import Inputs, as_matrix
from elsewhere.core.privacy import FEWEST_PEOPLE
from elsewhere.core.settings import like, setting
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.features.examples import EMBEDDINGS, RAW, Examples, Predictor, Problem
from elsewhere.learners import glm
from elsewhere.learners.learner import ENSEMBLE, SITE_INTERCEPTS, Baseline
from elsewhere.learners.linear import usual_outputs
from elsewhere.learners.tree_tools import add_boosted_trees, pruned_booster, without_ranges

if TYPE_CHECKING:
    from lightgbm import Booster, Dataset

    from elsewhere.core.onnx_graph import Graph

MOST_FEW_ROWS = 5000
FIXED = {
    "bagging_freq": 1,
    "feature_pre_filter": False,  # which would tie the binned columns to one size of leaf
    # At LightGBM's own 100 and 10, a table of a few hundred rows gets no split on a category.
    "min_data_per_group": 10,
    "cat_smooth": 5,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbose": -1,
}


def _lightgbm() -> ModuleType:
    try:
        import lightgbm
    except OSError as error:
        raise InputError(
            "LightGBM cannot load OpenMP. Install it (brew install libomp, or apt install libgomp1), "
            "or leave trees out of --methods."
        ) from error
    return lightgbm


@dataclass(frozen=True)
class FittedTrees(Predictor):
    """LightGBM's model, which is stored in its own text format, and a `bias` that is added to its outputs."""

    booster: "Booster"
    bias: Array

    kind = "trees"

    def outputs(self, x: Inputs) -> Array:
        n_outputs = self.booster.num_model_per_iteration()
        if len(x) == 0:
            return np.zeros((0, n_outputs))
        scores = self.booster.predict(as_matrix(x), raw_score=True, num_threads=1)
        outputs: Array = np.asarray(scores).reshape(len(x), n_outputs) + self.bias
        return outputs

    def onnx(self, graph: "Graph", x: str) -> str:
        sums = add_boosted_trees(graph, self.booster.dump_model(), graph("Flatten", x))
        return graph("Add", graph.cast(sums, np.float64), self.bias)

    def dump(self, attachments: Attachments) -> Json:
        """Return the entry in `model.json`, and attach the trees."""
        trees = attachments.add("trees.txt", without_ranges(self.booster.model_to_string()).encode())
        return {"trees": trees, "bias": self.bias.tolist()}

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        booster = _lightgbm().Booster(model_str=attachments.files[stored["trees"]].decode())
        return cls(booster, np.array(stored["bias"], float))


class Trees(Baseline):
    """Gradient-boosted trees (LightGBM).

    They find thresholds and interactions that a linear model cannot. They get the numbers as they were read,
    and choose for themselves where missing cells and categories go.

    >>> import elsewhere as ew
    >>> data = ew.read(x=[[n] for n in range(40)], y=[0] * 20 + [1] * 20, domain=["a", "b"] * 20)
    >>> model = ew.fit(data, ew.Trees(rounds=20, leaf_rows=5), trials=1, jobs=1, progress=False)
    >>> model.predict([[3], [35]]).tolist()
    [0, 1]
    """

    name = "trees"
    takes = RAW
    simplicity = 2

    rounds: int = setting(250, "boosting rounds", search=(100, 250), at_least=1)
    shrinkage: float = setting(0.03, "learning rate", search=(0.02, 0.08), at_least=1e-6, at_most=1)
    leaves: int = setting(8, "most leaves in a tree", search=(4, 16), at_least=2, at_most=2**17)
    leaf_rows: int = setting(20, "fewest rows in a leaf", search=(10, 40), at_least=1)
    columns: float = setting(
        0.4, "share of the columns tried at a split", search=(0.2, 0.8), at_least=0.01, at_most=1
    )
    subset: float = setting(1.0, "share of the columns that a tree may use", at_least=0.01, at_most=1)
    rows: float = setting(0.7, "share of the rows that a tree is grown on", at_least=0.01, at_most=1)
    random_splits: bool = setting(
        True, "try one random threshold for each column, not all", search=[True, True, False, True]
    )
    levels: int = setting(63, "most bins for a column", at_least=2)
    site_intercepts: bool = setting(True, SITE_INTERCEPTS, search=[True, False])
    ensemble: int = setting(3, ENSEMBLE, at_least=1)

    def adapted_to(self, problem: Problem) -> Baseline:
        if type(self) is not Trees:
            return self
        if problem.inputs == EMBEDDINGS:
            return EmbeddingTrees(**self.given())
        if problem.is_wide:
            return WideTrees(**self.given())
        return LargerTrees(**self.given()) if problem.n_rows > MOST_FEW_ROWS else self

    def cost(self, n_trials: int) -> float:
        return n_trials / 8

    def import_library(self) -> None:
        _lightgbm()

    def fit_all(self, trials: Sequence[Self], examples: Examples, seed: int) -> list[Predictor]:
        """The trials share the binned columns."""
        x, categorical = as_matrix(examples.x), list(examples.categorical)
        binned = {
            levels: _lightgbm().Dataset(
                x,
                examples.y,
                categorical_feature=categorical,
                params=FIXED | {"max_bin": levels, "seed": seed},
            )
            for levels in {trial.levels for trial in trials}
        }
        return [trial._boost(binned[trial.levels], examples, seed) for trial in trials]

    def _boost(self, binned: "Dataset", examples: Examples, seed: int) -> FittedTrees:
        """Train the trees, and prune each leaf that has too few people."""
        task = examples.target
        of_classes = "binary" if task.n_outputs == 1 else "multiclass"
        parameters = FIXED | {
            "objective": of_classes if task.classes else "regression",
            "num_class": task.n_outputs,
            "learning_rate": self.shrinkage,
            "num_leaves": self.leaves,
            "min_data_in_leaf": self.leaf_rows,
            "feature_fraction_bynode": self.columns,
            "feature_fraction": self.subset,
            "bagging_fraction": self.rows,
            "extra_trees": self.random_splits,
            "max_bin": self.levels,
            "seed": seed,
        }
        loss = _LossWithSites(examples) if self.site_intercepts else None
        objective = {"objective": loss.derivatives} if loss else {}
        booster = _lightgbm().train(parameters | objective, binned, self.rounds)
        if text := pruned_booster(booster, examples, min(self.leaf_rows, FEWEST_PEOPLE)):
            booster = _lightgbm().Booster(model_str=text)
        return FittedTrees(booster, loss.bias if loss else np.zeros(task.n_outputs))


class LargerTrees(Trees):
    """Many rows bear more and larger trees."""

    rounds: int = like(Trees.rounds, 250, search=(150, 500))
    shrinkage: float = like(Trees.shrinkage, 0.05, search=(0.02, 0.12))
    leaves: int = like(Trees.leaves, 16, search=(4, 64))
    random_splits: bool = like(Trees.random_splits, True, search=[True, False, False, True])
    levels: int = like(Trees.levels, 255)


class WideTrees(Trees):
    rounds: int = like(Trees.rounds, 200, search=(100, 600))
    leaves: int = like(Trees.leaves, 8, search=(4, 24))
    shrinkage: float = like(Trees.shrinkage, 0.1, search=(0.05, 0.3))
    columns: float = like(Trees.columns, 1.0, search=(0.4, 1))
    subset: float = like(Trees.subset, 0.1)
    levels: int = like(Trees.levels, 31)
    random_splits: bool = like(Trees.random_splits, False)
    site_intercepts: bool = like(Trees.site_intercepts, False)


class EmbeddingTrees(WideTrees):
    """On an embedding, one fit of trees is slow, so nothing is searched."""

    rounds: int = like(Trees.rounds, 200)
    leaves: int = like(Trees.leaves, 8)
    leaf_rows: int = like(Trees.leaf_rows, 20)
    shrinkage: float = like(Trees.shrinkage, 0.1)
    columns: float = like(Trees.columns, 1.0)


class _LossWithSites:
    """A loss for LightGBM with an intercept for all and one for each site, refitted as trees are added."""

    def __init__(self, examples: Examples) -> None:
        self.examples, self.bias = examples, usual_outputs(examples)
        self.sites = np.zeros((examples.n_domains, examples.target.n_outputs))

    def __deepcopy__(self, memo: object) -> Self:
        return self  # LightGBM copies its parameters, and would refit the copy

    def derivatives(self, of_trees: Array, _: object) -> tuple[Array, Array]:
        domain = self.examples.domain
        outputs = of_trees.reshape(len(domain), -1) + (self.bias + self.sites)[domain]
        first, second = glm.derivatives(outputs, self.examples)
        slopes, curvatures = glm.site_sums(first, domain), glm.site_sums(second, domain)
        self.sites -= ((slopes + glm.SITE_L2 * self.sites) / (curvatures + glm.SITE_L2)).clip(-1, 1) / 2
        self.bias, self.sites = self.bias + self.sites.mean(0), self.sites - self.sites.mean(0)
        return first.reshape(of_trees.shape), second.reshape(of_trees.shape)
