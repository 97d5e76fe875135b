"""What to expect at the next site, and whether the verdict can be believed."""

import json

import numpy as np
import pandas as pd
import pytest
from elsewhere.study.results.scores import Results
from problems import QUICK, clinic_table, read_clinic
from scipy import stats
from sklearn.metrics import brier_score_loss, roc_auc_score

import elsewhere as ew
from elsewhere.report.verdict import verdict
from elsewhere.study.results.estimates import PRIORS, Prior, pooled, prediction_interval
from elsewhere.targets import Regression
from elsewhere.targets.metrics import METRICS, Groups
from elsewhere.targets.uncertainty import Estimates, Scored, as_scores

approx = pytest.approx
# The BCG trials (Colditz et al., 1994): ill and well among the vaccinated, then among the others.
BCG = [
    (4, 119, 11, 128),
    (6, 300, 29, 274),
    (3, 228, 11, 209),
    (62, 13536, 248, 12619),
    (33, 5036, 47, 5761),
    (180, 1361, 372, 1079),
    (8, 2537, 10, 619),
    (505, 87886, 499, 87892),
    (29, 7470, 45, 7232),
    (17, 1699, 65, 1600),
    (186, 50448, 141, 27197),
    (5, 2493, 3, 2338),
    (27, 16886, 29, 17825),
]


def test_pooling_gives_metafors_published_figures():
    a, b, c, d = np.transpose(BCG)
    found = pooled(np.log(a / (a + b) * (c + d) / c), np.sqrt(1 / a - 1 / (a + b) + 1 / c - 1 / (c + d)))
    assert found == approx((-0.7145, -1.1084, -0.3206, 0.3132), abs=2e-4)


def test_with_no_prior_and_no_sampling_error_it_is_students_prediction_interval():
    values = np.array([0.3, 1.1, 0.8, 0.1, 0.9])
    student = stats.t.interval(0.8, 4, values.mean(), values.std(ddof=1) * np.sqrt(1.2))
    assert prediction_interval(values, np.full(5, 1e-6), Prior(1, 1e6)) == approx(student, abs=1e-3)


@pytest.mark.parametrize("count", [3, 10])
def test_the_interval_holds_four_in_five_where_the_prior_is_true(count):
    rng, prior, held = np.random.default_rng(0), PRIORS["auroc"], []
    for tau in rng.lognormal(np.log(prior.median), prior.spread, 300):
        errors = rng.uniform(0.05, 0.3, count)
        low, high = prediction_interval(rng.normal(0, np.hypot(tau, errors)), errors, prior)
        new = rng.normal(0, np.hypot(tau, rng.uniform(0.05, 0.3, 100)))
        held.append(np.mean((low < new) & (new < high)))
    assert np.mean(held) == approx(0.8, abs=0.03)


@pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)
def test_every_metric_has_a_rising_scale_and_comes_back_from_it(metric):
    scores = np.array([0.2, 0.5, 0.9])
    found = Estimates.of(metric, scores, np.full((1, 3), 0.01), np.full(3, 10**6))
    assert metric.name in PRIORS
    assert (np.diff(found.values) > 0).all()
    assert as_scores(metric, found.values) == approx(scores, abs=1e-5)
    assert found.intervals() == approx(scores[:, None] + [-0.0196, 0.0196], abs=0.003)


@pytest.mark.parametrize(("rows", "copies"), [(400, 1), (400, 5), (100_000, 1)])
def test_a_scores_error_counts_subjects_and_not_their_rows(rows, copies):
    values = np.random.default_rng(0).exponential(size=rows)
    y, subject = values.repeat(copies), np.arange(rows).repeat(copies)
    deviations = Scored(y, 0 * y, Regression(), Groups(0 * subject, 1), subject).deviations(METRICS["mae"])
    assert deviations.std() == approx(stats.sem(values), rel=0.15)


def test_the_verdict_opens_with_the_interval(table):
    summary = ew.compare(read_clinic(table, "cost"), "linear", **QUICK).summary
    row = summary["recommended"]
    level, low, high = row["expect"].values()
    assert level == 0.8
    assert low < row["pooled"]["score"] < high
    assert verdict(summary)[0].startswith(f"At a new domain, expect rmse from {low:.2f} to {high:.2f}.")


def test_repeats_of_the_same_rows_make_no_winner_of_their_luck():
    scores = {"erm": {"a": [0.50] * 5}, "lucky": {"a": [0.53, 0.531, 0.529, 0.53, 0.532]}}

    def said(error):
        results = Results(
            scores, ["a"], METRICS["accuracy"], lambda name: np.array([-error, error]) * (name == "erm")
        )
        return results.against("erm", ["lucky"])["lucky"]["verdict"]

    assert (said(0.03), said(0.003)) == ("not separable", "better")


def test_noise_gets_no_winner_from_two_domains_and_five_repeats():
    def has_a_winner(seed):
        rng = np.random.default_rng(seed)
        data = ew.read(x=rng.normal(size=(200, 4)), y=rng.integers(2, size=200), domain=np.arange(200) % 2)
        study = ew.compare(data, "constant,linear", metric="accuracy", repeats=5, **QUICK | {"trials": 1})
        return (
            study.summary["recommended"]["beats_constant"]
            or not study.summary["comparisons"]["not_separable_from_leader"]
        )

    assert sum(map(has_a_winner, range(20))) <= 1


def test_a_rare_outcome_is_pointed_out_and_gets_a_model_that_ranks():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2))
    data = ew.read(x=x, y=rng.random(3000) < 1 / (1 + np.exp(3.5 - x[:, 0])), domain=np.arange(3000) % 4)
    summary = ew.compare(data, "constant,linear,trees,blend", **QUICK).summary
    said = " ".join(verdict(summary))
    assert (summary["metric"], summary["criterion"]) == ("auroc", "log-loss")
    assert summary["recommended"]["mean"] > 0.7
    assert "Nothing beats" not in said
    assert "constant alone" not in said
    named = ew.compare(data, "constant,linear", metric="accuracy", **QUICK).summary
    assert (named["criterion"], named["recommended"]["method"]) == ("accuracy", "constant")
    assert "so rare an outcome" in " ".join(verdict(named))


def test_many_methods_at_four_sites_do_not_hide_that_a_constant_is_beaten():
    table, rng = clinic_table(rows=200), np.random.default_rng(1)
    table["dose"] += rng.normal(0, table["site"].map({"a": 0, "b": 0, "c": 2, "d": 2}))
    methods = {"constant": "constant"} | {f"linear-{l2}": ew.Linear(l2=l2) for l2 in range(1, 13)}
    summary = ew.compare(read_clinic(table), methods, metric="auroc", **QUICK | {"trials": 1}).summary
    assert "constant" in summary["comparisons"]["not_separable_from_leader"]
    assert "The recommended procedure beats a constant. There is no detectable" in " ".join(verdict(summary))


def test_a_saved_row_that_is_far_from_the_estimate_is_explained(table):
    summary = ew.compare(read_clinic(table), "constant,linear", **QUICK).summary
    assert "own row" not in " ".join(verdict(summary))
    summary["recommended"]["method"] = summary["saved"] = "constant"
    assert "constant's own row has mean" in " ".join(verdict(summary))
    asked = ew.compare(read_clinic(table), "constant,linear", save="constant", **QUICK).summary
    assert f"with mean {asked['methods']['constant']['mean']:.3f}" in " ".join(verdict(asked))


def test_predictions_name_the_sources_rows_and_give_every_metrics_scores(table, cli):
    table.loc[[0, 70], "ill"] = None
    study = ew.compare(read_clinic(table), "linear,erm", by="ward", out="run", **QUICK)
    found = study.predictions
    pd.testing.assert_frame_equal(pd.read_parquet("run/predictions.parquet"), found)
    assert list(found) == [
        "row",
        "domain",
        "method",
        "target",
        "prediction",
        "probability_no",
        "probability_yes",
    ]
    assert found.groupby("method")["row"].agg(list).to_dict() == {
        name: table.dropna(subset="ill").index.tolist() for name in ("linear", "erm", "recommended")
    }
    assert (
        found[["domain", "target"]].to_numpy().tolist()
        == table.loc[found["row"], ["site", "ill"]].to_numpy().tolist()
    )
    for metric, score in {"auroc": roc_auc_score, "brier": brier_score_loss}.items():
        summary = json.loads(cli(f"report run --metric {metric} --format json").out)
        rows = summary["methods"] | {"recommended": summary["recommended"]}
        for (name, site), part in found.groupby(["method", "domain"]):
            assert rows[name]["domains"][site] == approx(
                score(part["target"] == "yes", part["probability_yes"])
            )
    for form in ("text", "markdown", "html"):
        shown = cli(f"report run --metric brier --format {form}").out
        assert "expect brier" in shown
        assert "ward: east" in shown
    assert "rmse" in cli("report run --metric rmse").err
    own = found[found["method"] == "recommended"].set_index("row")
    east = own[table["ward"][own.index] == "east"]
    row = study.summary["subgroups"]["ward"]["east"]
    assert (row["rows"], row["events"]) == (len(east), (east["target"] == "yes").sum())
    assert row["interval"][0] < row["score"] == approx((east["target"] == east["prediction"]).mean())


def test_subgroups_may_be_of_a_dropped_column_or_of_numbers(table):
    found = ew.compare(read_clinic(table), "linear", by="cost,age", **QUICK).summary["subgroups"]
    cuts = table["cost"].quantile([0.25, 0.5, 0.75]).round().tolist()
    assert next(iter(found["cost"])) == f"up to {cuts[0]:g}"
    quarters = pd.cut(table["cost"], [-np.inf, *cuts, np.inf]).value_counts(sort=False)
    assert [row["rows"] for row in found["cost"].values()] == quarters.tolist()
    assert found["age"]["(missing)"]["rows"] == table["age"].isna().sum()
    with pytest.raises(ew.InputError, match="wardd"):
        ew.compare(read_clinic(table), "linear", by="wardd", **QUICK)


def test_evaluate_gives_intervals_and_subgroups_and_keeps_new_sites_apart(cli):
    table = clinic_table(rows=300)
    model = ew.fit(read_clinic(table[table["site"] < "c"]), "linear", out="model", **QUICK)
    scores = model.evaluate(table)
    binomial = np.sqrt(scores["accuracy"] * (1 - scores["accuracy"]) / 300)
    assert list(scores["high"] - scores["low"]) == approx(list(3.92 * binomial), rel=0.2)
    east = table.query("site == 'c' and ward == 'east'")
    for rows in (table, read_clinic(table)):
        line = model.evaluate(rows, by="ward").loc["c", "ward", "east"]
        assert (line["accuracy"], line["rows"]) == (
            approx(np.mean(model.predict(east) == east["ill"])),
            len(east),
        )
    table.to_csv("all.csv", index=False)
    new, trained = cli("evaluate model all.csv").out.split("was trained on a, b")
    assert f"mean {scores['accuracy'][['c', 'd']].mean():.4f}" in " ".join(new.split())
    assert f"mean {scores['accuracy'][['a', 'b']].mean():.4f}" in " ".join(trained.split())
    assert "east" in cli("evaluate model all.csv --by ward").out


def test_one_at_a_time_holds_each_of_many_sites_out_alone():
    data = read_clinic(clinic_table("abcdefg", rows=30))
    summary = ew.compare(data, "linear", one_at_a_time=True, **QUICK).summary
    assert [fold["held_out"] for fold in summary["folds"]] == [[site] for site in "abcdefg"]
