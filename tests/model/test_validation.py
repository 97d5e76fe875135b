"""`evaluate` as an external validation: every measure, the promise, two models, and the page."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from problems import ONCE, read_clinic, shifted_sites
from scipy import stats
from scipy.special import logit
from sklearn import metrics

import elsewhere as ew

approx = pytest.approx
ALL = shifted_sites(count=9, rows=300, spread=0.2)
KNOWN, NEW = ALL[ALL["site"] < "s4"], ALL[ALL["site"] >= "s4"]
ONE = NEW[NEW["site"] == "s4"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    options = {"threshold": 0.3, "metric": "auroc", "selection": "training-domain", "out": folder}
    return folder, ew.compare(read_clinic(KNOWN), "linear", **options, **ONCE)


@pytest.fixture(scope="module")
def weaker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weaker") / "model"
    return folder, ew.fit(read_clinic(KNOWN.drop(columns="age")), "linear", out=folder, **ONCE)


def said(cli, folder, rows, *more):
    rows.to_csv("new.csv", index=False)
    outcome = cli("evaluate", folder, "new.csv", *more)
    assert outcome.status == 0, outcome.err
    return " ".join(outcome.out.split())


def test_every_measure_agrees_with_its_reference(run):
    scores = run[1].model.evaluate(NEW)
    line, y, risks = scores.loc["s4"], ONE["ill"] == "yes", run[1].model.predict_proba(ONE)[:, 1]
    flagged, slope = risks >= 0.3, sm.Logit(y, sm.add_constant(logit(risks))).fit(disp=False)
    expected = {
        "auroc": metrics.roc_auc_score(y, risks),
        "accuracy": metrics.accuracy_score(y, flagged),
        "f1": metrics.f1_score(y, flagged),
        "log-loss": metrics.log_loss(y, risks),
        "brier": metrics.brier_score_loss(y, risks),
        "events": y.sum(),
        "sensitivity": metrics.recall_score(y, flagged),
        "specificity": metrics.recall_score(~y, ~flagged),
        "precision": metrics.precision_score(y, flagged),
        "negative_predictive_value": metrics.precision_score(~y, ~flagged),
        "specificity_low": stats.binomtest(sum(~y & ~flagged), sum(~y)).proportion_ci(method="wilson").low,
        "calibration_slope": slope.params.iloc[1],
        "calibration_slope_high": slope.conf_int().iloc[1, 1],
        "observed_over_expected": y.mean() / risks.mean(),
    }
    assert line[list(expected)].to_dict() == approx(expected)
    assert list(scores.columns[:5]) == ["auroc", "rows", "trained_on", "low", "high"]


def test_the_saved_model_holds_the_promise_of_every_metric_and_is_held_to_it(run, weaker, cli):
    folder, study = run
    for metric, scores in {"auroc": study.summary, "brier": study.summary["other_metrics"]["brier"]}.items():
        found, expect = ew.load(folder).evaluate(ALL, metric=metric), scores["recommended"]["expect"]
        assert found.loc["s4", ["promised_low", "promised_high"]].tolist() == [expect["low"], expect["high"]]
        assert (
            found["within"][4:].tolist() == found[metric][4:].between(expect["low"], expect["high"]).tolist()
        )
        assert found["within"][:4].isna().all()
    scrambled = ONE.assign(dose=ONE["dose"].to_numpy()[::-1])
    assert "That is worse than the range that was promised" in said(cli, folder, scrambled)
    assert re.search(r"s4 0\.\d+ 300 \S+ to \S+ worse", said(cli, folder, pd.concat([scrambled, NEW[300:]])))
    assert "holds no promised range" in said(cli, weaker[0], ONE)
    assert "no external validation" in said(cli, folder, KNOWN)


def test_a_site_with_too_few_events_is_sent_to_adapt(run, cli):
    fewer = ONE[(ONE["ill"] == "no") | (ONE.index % 3 == 0)]
    assert re.search("predictions are too high at 's4'. Next, run adapt", said(cli, run[0], fewer))


def test_the_paired_difference_is_as_sure_as_a_paired_test(run, weaker, cli):
    better, worse, y = run[1].model, weaker[1], ONE["ill"] == "yes"
    line = better.evaluate(ONE, against=worse).iloc[0]
    gains = np.subtract(*((each.predict_proba(ONE)[:, 1] - y) ** 2 for each in (better, worse)))
    assert line["brier_difference"] == approx(gains.mean()) == approx(line["brier"] - line["brier_other"])
    assert line["brier_difference_high"] - gains.mean() == approx(1.96 * stats.sem(gains), rel=0.15)
    assert "first model is better" in said(cli, run[0], NEW, "--against", weaker[0])
    assert "use the other model in place of the first" in said(cli, weaker[0], NEW, "--against", run[0])
    assert "cannot tell the two models apart" in said(cli, run[0], NEW, "--against", run[0])


def test_two_models_are_compared_on_rows_that_are_new_to_both(run):
    model = run[1].model
    with pytest.warns(UserWarning, match="Left out 40 rows"):
        line = model.evaluate(ONE, against=model.adapt(ONE[:40])).iloc[0]
    assert (line["rows"], line["brier"]) == (260, approx(model.evaluate(ONE[40:])["brier"].item()))
    retrained = replace(model, about=model.about | {"domains": ["s5"]})
    assert model.evaluate(NEW, against=retrained)["trained_on"].tolist() == [False, True, False, False, False]


def test_models_of_different_outcomes_are_not_compared(run):
    of_costs = ew.fit(read_clinic(KNOWN, "cost"), "constant", **ONCE)
    with pytest.raises(ew.InputError, match="predict different things"):
        run[1].model.evaluate(ONE, against=of_costs)
    with pytest.raises(ew.InputError, match="different outcomes from these rows, in 'cost' and 'price'"):
        of_costs.evaluate(
            ONE.assign(price=1), against=replace(of_costs, schema=replace(of_costs.schema, target="price"))
        )
    with pytest.raises(ew.InputError, match="takes a model"):
        of_costs.evaluate(ONE, against="model")


def test_the_page_keeps_text_as_text_hides_small_sites_and_replaces_only_itself(run, weaker, cli):
    rows = pd.concat([ONE.assign(site="<b>x"), NEW[-3:].assign(site="Quixley")])
    for _ in range(2):
        said(cli, run[0], rows, "--out", "page.html", "--by", "ward", "--against", weaker[0])
    page = Path("page.html").read_text("utf-8")
    assert ("Quixley" in page, "<b>" in page, "&lt;b&gt;x, ward: east" in page) == (False, False, True)
    assert f"{run[1].model.evaluate(ONE)['calibration_slope'].item():.2f} (" in page
    Path("mine.html").write_text("mine")
    assert "other than a page of evaluate" in cli("evaluate", run[0], "new.csv", "--out", "mine.html").err
