"""The boosted-tree baseline."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.errors import InputError
from elsewhere.core.examples import Examples
from elsewhere.core.settings import setting
from elsewhere.core.streams import Inputs
from elsewhere.core.types import Array, Json
from elsewhere.learners.base import Baseline, as_matrix

if TYPE_CHECKING:
    from lightgbm import Booster

TREES_FILE = "trees.txt"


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
class FittedTrees:
    booster: "Booster"

    def outputs(self, x: Inputs) -> Array:
        n_outputs = self.booster.num_model_per_iteration()
        if len(x) == 0:
            return np.zeros((0, n_outputs))
        scores = self.booster.predict(as_matrix(x), raw_score=True, num_threads=1)
        return np.asarray(scores).reshape(len(x), n_outputs)

    def save(self, folder: Path) -> Json:
        (folder / TREES_FILE).write_bytes(self.booster.model_to_string().encode())
        return {"kind": "trees"}

    @classmethod
    def load(cls, files: Mapping[str, bytes]) -> Self:
        return cls(_lightgbm().Booster(model_str=files[TREES_FILE].decode()))


class Trees(Baseline):
    """Gradient-boosted trees (LightGBM)."""

    name = "trees"

    rounds: int = setting(200, "boosting rounds", search=(100, 600), at_least=1)
    shrinkage: float = setting(0.05, "learning rate", search=(0.01, 0.15), at_least=1e-6, at_most=1)
    leaves: int = setting(31, "most leaves in a tree", search=(4, 96), at_least=2, at_most=2**17)
    leaf_rows: int = setting(20, "fewest rows in a leaf", search=(5, 50), at_least=1)
    columns: float = setting(
        1.0, "share of the columns tried at a split", search=(0.4, 1), at_least=0.01, at_most=1
    )
    subset: float = setting(1.0, "share of the columns that a tree may use", at_least=0.01, at_most=1)
    levels: int = setting(255, "most bins for a column", at_least=2)

    def for_wide_rows(self) -> Baseline:
        return WideTrees(**self.given()) if type(self) is Trees else self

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
