"""A learner of raw rows: the mean target for each combination of categories and missing cells."""

from dataclasses import dataclass

import numpy as np

import elsewhere as ew
from elsewhere.features.examples import RAW
from elsewhere.learners import Baseline, Predictor


def patterns(x, categorical):
    return np.hstack([np.isnan(x), np.nan_to_num(x[:, categorical], nan=-1)])


@dataclass(frozen=True)
class FittedCells(Predictor):
    categorical: list
    cells: np.ndarray
    means: np.ndarray

    kind = "cells"

    def outputs(self, x):
        return (patterns(x, self.categorical)[:, None] == self.cells).all(2) @ self.means[:, None]

    def dump(self, attachments):
        arrays = attachments.add_arrays({"cells": self.cells, "means": self.means})
        return {"categorical": self.categorical, "arrays": arrays}

    @classmethod
    def restore(cls, stored, attachments):
        return cls(stored["categorical"], **attachments.arrays(stored["arrays"]))


class Cells(Baseline):
    name = "cells"
    takes = RAW

    prior: float = ew.setting(1.0, "rows at the overall mean that each cell starts with", search=(0.01, 10))

    def fit(self, examples, seed):
        categorical = list(examples.categorical)
        cells, cell = np.unique(patterns(examples.x, categorical), axis=0, return_inverse=True)
        return FittedCells(
            categorical, cells, np.bincount(cell, examples.y) / (np.bincount(cell) + self.prior)
        )
