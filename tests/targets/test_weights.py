"""The option `weight`: a weight of two is a doubled row, and the weights' unit changes nothing."""

import numpy as np
import pandas as pd
import pytest
from problems import ONCE, preprocessor_of, read_clinic, shifted_sites
from sklearn.metrics import root_mean_squared_error

import elsewhere as ew
from elsewhere.targets.metrics import Groups
from elsewhere.targets.uncertainty import Scored

TABLE = shifted_sites(count=3, rows=80)
TWOS = 1 + (TABLE["dose"] > 0.5)
SURVEY = np.random.default_rng(0).uniform(1000, 9000, 240)
ROWS = np.arange(240)


def examples_of(data):
    return preprocessor_of(data).examples(data.inputs, data, np.arange(len(data)))


@pytest.fixture(scope="module")
def study():
    data = read_clinic(TABLE.assign(w=SURVEY), "cost", weight="w")
    return ew.compare(data, "constant,linear", **ONCE)


@pytest.mark.parametrize("target", ["ill", "cost"])
@pytest.mark.parametrize("unit", [1, 1000])
def test_every_learner_gets_a_weight_of_two_as_a_doubled_row(target, unit):
    weighted = examples_of(read_clinic(TABLE.assign(w=unit * TWOS), target, weight="w"))
    doubled = examples_of(read_clinic(TABLE.iloc[ROWS.repeat(TWOS)], target))
    assert weighted.weight is None
    assert (weighted.x.tolist(), weighted.y.tolist()) == (doubled.x.tolist(), doubled.y.tolist())
    assert len(np.unique(weighted.person)) == 240  # the rule of five people is not met by repeats


def test_other_weights_add_up_to_the_effective_rows_in_any_unit():
    large, small = (
        examples_of(read_clinic(TABLE.assign(w=SURVEY / unit), weight="w")).weight for unit in (1, 1e7)
    )
    assert large == pytest.approx(small)
    assert large.sum() == pytest.approx(SURVEY.sum() ** 2 / (SURVEY @ SURVEY))


def test_scores_and_intervals_equal_those_of_doubled_rows_that_are_resampled_together():
    data, guesses = read_clinic(TABLE, "cost"), 100 + 15 * TABLE["dose"].to_numpy()

    def estimates(rows, weight):
        scored = Scored(data.y[rows], guesses[rows], data.target, Groups(data.domain[rows], 3, weight), rows)
        return scored.estimates(data.target.metric())

    weighted, doubled = estimates(ROWS, 1000.0 * TWOS.to_numpy()), estimates(ROWS.repeat(TWOS), None)
    assert weighted.intervals() == pytest.approx(doubled.intervals())


def test_a_study_scores_with_the_weights_and_predicts_without_them(study):
    own = study.predictions.query("method == 'linear' and domain == 's0'")
    expected = root_mean_squared_error(own["target"], own["prediction"], sample_weight=SURVEY[own["row"]])
    assert study.scores.loc["linear", "s0"] == pytest.approx(expected)
    assert "w" not in study.model.schema.columns


def test_evaluate_takes_the_weights_of_new_rows(study):
    model, rows = study.model, TABLE.assign(site="new")
    weight = np.where(ROWS < 20, 0, SURVEY)
    weighted, plain = (
        root_mean_squared_error(rows["cost"], model.predict(rows), sample_weight=w) for w in (weight, None)
    )
    scores = pd.concat(
        [
            model.evaluate(rows.assign(W=weight)),
            model.evaluate(rows.assign(other=weight), weight="other"),
            model.evaluate(rows.assign(w=weight), weight="none"),
        ]
    )
    assert scores["rmse"].tolist() == pytest.approx([weighted, weighted, plain])
    assert scores["rows"].tolist() == [220, 220, 240]
    with pytest.warns(UserWarning, match="lack the weight 'w'"):
        assert model.evaluate(rows)["rmse"].item() == pytest.approx(plain)
