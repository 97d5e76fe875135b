"""The trees as arrays give LightGBM's own sums."""

import lightgbm
import numpy as np
import pytest

from elsewhere.learners.boosted_nodes import BoostedNodes


@pytest.mark.parametrize(("classes", "fewest"), [(1, 5), (3, 5), (1, 1000)])
def test_the_sums_are_those_of_lightgbm_bit_for_bit(classes, fewest):
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=(900, 2)), rng.integers(40, size=900), rng.integers(3, size=900)].astype("f4")
    score = x[:, 0] * x[:, 1] + rng.normal(size=40)[x[:, 2].astype(int)] + (x[:, 3] == 1)
    x[rng.random(900) < 0.1, 0] = x[rng.random(900) < 0.1, 2] = np.nan
    settings = {"min_data_in_leaf": fewest, "min_data_per_group": 5, "verbose": -1, "num_threads": 1}
    settings |= {"objective": "multiclass", "num_class": classes} if classes > 1 else {}
    y = np.digitize(score, [0, 1]) if classes > 1 else score
    booster = lightgbm.train(settings, lightgbm.Dataset(x, y, categorical_feature=[2, 3]), 20)

    x[:50, 1], x[50:60, 2], x[60:70, 3] = np.nan, 500, np.nan  # none of which training had
    nodes = BoostedNodes.parse(booster.model_to_string())
    assert (len(nodes.left_categories) > 0) == (fewest < 900)
    for rows in (x, x[:1]):
        assert np.array_equal(nodes.sums(rows), booster.predict(rows, raw_score=True).reshape(-1, classes))
