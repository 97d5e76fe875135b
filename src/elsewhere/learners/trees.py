"""The boosted-tree baseline."""

from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.errors import InputError
from elsewhere.core.examples import Examples, Predictor, as_matrix
from elsewhere.core.problem import Problem
from elsewhere.core.settings import setting
from elsewhere.core.stored import Attachments
from elsewhere.core.streams import Inputs
from elsewhere.core.types import Array, Json
from elsewhere.learners.baseline import Baseline
from elsewhere.learners.tree_graph import add_trees

if TYPE_CHECKING:
    from lightgbm import Booster

    from elsewhere.core.graph import Graph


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
    """LightGBM's model, which is stored in its own text format."""

    booster: "Booster"

    kind = "trees"

    def outputs(self, x: Inputs) -> Array:
        n_outputs = self.booster.num_model_per_iteration()
        if len(x) == 0:
            return np.zeros((0, n_outputs))
        scores = self.booster.predict(as_matrix(x), raw_score=True, num_threads=1)
        return np.asarray(scores).reshape(len(x), n_outputs)

    def onnx(self, graph: "Graph", x: str) -> str:
        return graph.cast(add_trees(graph, self.booster.dump_model(), graph("Flatten", x)), np.float64)

    def dump(self, attachments: Attachments) -> Json:
        return {"trees": attachments.add("trees.txt", self.booster.model_to_string().encode())}

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        return cls(_lightgbm().Booster(model_str=attachments.files[stored["trees"]].decode()))


class Trees(Baseline):
    """Gradient-boosted trees (LightGBM).

    They find thresholds and interactions that a linear model cannot.

    >>> import elsewhere as ew
    >>> data = ew.read(x=[[n] for n in range(40)], y=[0] * 20 + [1] * 20, domain=["a", "b"] * 20)
    >>> model = ew.fit(data, ew.Trees(rounds=20, leaf_rows=5), trials=1, jobs=1, progress=False)
    >>> model.predict([[3], [35]]).tolist()
    [0, 1]
    """

    name = "trees"
    simplicity = 2

    rounds: int = setting(200, "boosting rounds", search=(100, 600), at_least=1)
    shrinkage: float = setting(0.05, "learning rate", search=(0.01, 0.15), at_least=1e-6, at_most=1)
    leaves: int = setting(31, "most leaves in a tree", search=(4, 96), at_least=2, at_most=2**17)
    leaf_rows: int = setting(20, "fewest rows in a leaf", search=(5, 50), at_least=1)
    columns: float = setting(
        1.0, "share of the columns tried at a split", search=(0.4, 1), at_least=0.01, at_most=1
    )
    subset: float = setting(1.0, "share of the columns that a tree may use", at_least=0.01, at_most=1)
    levels: int = setting(255, "most bins for a column", at_least=2)

    def adapted_to(self, problem: Problem) -> Baseline:
        return WideTrees(**self.given()) if problem.is_wide and type(self) is Trees else self

    def cost(self, n_trials: int) -> float:
        return 1 / 8

    def import_library(self) -> None:
        _lightgbm()

    def fit(self, examples: Examples, seed: int) -> FittedTrees:
        task = examples.task
        objective = "regression" if not task.classes else "binary" if task.n_outputs == 1 else "multiclass"
        parameters = {
            "objective": objective,
            "num_class": task.n_outputs,
            "learning_rate": self.shrinkage,
            "num_leaves": self.leaves,
            "min_data_in_leaf": self.leaf_rows,
            "feature_fraction_bynode": self.columns,
            "feature_fraction": self.subset,
            "max_bin": self.levels,
            "seed": seed,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": 1,
            "verbose": -1,
        }
        lightgbm = _lightgbm()
        rows = lightgbm.Dataset(as_matrix(examples.x), examples.y)
        return FittedTrees(lightgbm.train(parameters, rows, self.rounds))


class WideTrees(Trees):
    leaves: int = setting(8, "most leaves in a tree", search=(4, 24), at_least=2, at_most=2**17)
    shrinkage: float = setting(0.1, "learning rate", search=(0.05, 0.3), at_least=1e-6, at_most=1)
    subset: float = setting(0.1, "share of the columns that a tree may use", at_least=0.01, at_most=1)
    levels: int = setting(31, "most bins for a column", at_least=2)
