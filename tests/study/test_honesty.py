"""The rules of an honest comparison."""

import json
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from kinds import notes_table, read_notes, read_waves, save_sentence_model, waves
from problems import QUICK, clinic_table, contents, plan_of, read_clinic
from scipy import stats

import elsewhere as ew
from elsewhere.core.stored import Attachments
from elsewhere.study.execution.prepared import Scorer
from elsewhere.study.execution.trials import CheckpointScores, Merit, Record, Score, Split, Trial
from elsewhere.study.execution.units import WorkUnit, run_unit
from elsewhere.study.results.scores import Results
from elsewhere.study.search.inner_predictions import scores_at
from elsewhere.study.search.selection import Choice, recommend
from elsewhere.targets import uncertainty
from elsewhere.targets.metrics import METRICS

approx = pytest.approx
WHOLE_RECIPE = {"balance": True, "emphasis": 10, "ensemble": 2, "averaging": 0.5}
GUIDED = {
    "trees": "trees",
    "inferred": ew.IIB(domains="inferred"),
    "mined": ew.TwinsERM(pairs="mined"),
    "given": ew.TwinsERM(pairs="group"),
}


def scramble(table, site):
    """Other inputs, categories, missing cells, labels and classes, in other places.

    Its patients stay, since they decide which rows are held out with it. So would copies, and the rows that
    it takes from other sites are therefore a little off.
    """
    rng = np.random.default_rng(1)
    kept = table[table["site"] != site]
    rows = table[table["site"] == site].head(40).copy()
    rows["dose"], rows["age"] = np.where(rng.random(40) < 0.3, np.nan, rng.normal(50, 9, 40)), 1.0
    rows["ward"], rows["ill"] = rng.choice(["annex", "east"], 40), rng.choice(["maybe", "no", "yes"], 40)
    rows["cost"], rows["patient"] = rng.normal(-1e4, 1e3, 40), rng.permutation(rows["patient"])
    twins = kept.head(20).assign(
        site=site,
        dose=lambda twins: twins["dose"] + 1e-4,
        patient=table["patient"][table["site"] == site].tail(20).to_numpy(),
    )
    return pd.concat([twins, rows, kept], ignore_index=True)


@contextmanager
def weights_trained_without(site, *, refits):
    """A list that fills with every file of weights whose training held the site out."""
    weights, add_checkpoint = [], Scorer.add_checkpoint

    def note(self, record, predictor, *rest):
        split = self.prepared.split
        if site in split.held_out and (refits or not split.refit):
            predictor.dump(attachments := Attachments())
            weights.extend(attachments.files.values())
        return add_checkpoint(self, record, predictor, *rest)

    with mock.patch.object(Scorer, "add_checkpoint", note):
        yield weights


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("target", ["ill", "cost"])
@pytest.mark.parametrize(
    ("selection", "methods", "recipe"),
    [
        ("training-domain", "all", {}),
        (
            "leave-one-out",
            ["constant", "linear", "trees", "forest", "kernel", "erm", "iib", "arm", "blend"],
            {},
        ),
        ("training-domain", GUIDED, WHOLE_RECIPE),
        ("leave-one-out", GUIDED, WHOLE_RECIPE),
    ],
)
def test_scrambling_the_held_out_domain_changes_no_weight_setting_or_choice(
    selection, methods, recipe, target
):
    def run(table):
        """Every file of weights that was trained without site b, and what the fold chose and scored."""
        data = read_clinic(table, target, group="patient")
        options = QUICK | {"steps": 4, "settings": {"rounds": 5, "shortcut_steps": 4} | recipe}
        # Under training-domain selection, a refit serves the saved model, which may see every site.
        with weights_trained_without("b", refits=selection == "leave-one-out") as weights:
            summary = ew.compare(data, methods, selection=selection, test_domains="b", **options).summary
        return (
            sorted(weights),
            summary["folds"],
            summary["recommended"]["chosen"],
            summary["recommended"]["mean"],
        )

    table = clinic_table().assign(patient=np.arange(240) % 200)
    *before, score_before = run(table)
    *after, score_after = run(scramble(table, "b"))
    assert len(set(before[0])) > 15
    assert before == after
    assert score_before != score_after


@pytest.mark.parametrize("selection", ["training-domain", "leave-one-out"])
@pytest.mark.parametrize(
    ("target", "kinds"),
    [("ill", "calibration threshold adaptation"), ("cost", "bounds adaptation intervals")],
)
def test_scrambling_the_held_out_domain_changes_no_stage(selection, target, kinds):
    def run(table):
        threshold, timid = (
            "sensitivity=0.9" if target == "ill" else None,
            ew.Trees(rounds=2, columns=1, random_splits=False),
        )
        study = ew.compare(
            read_clinic(table, target),
            [timid],
            selection=selection,
            test_domains="b",
            threshold=threshold,
            **QUICK,
        )
        return study.summary["new_site"]["stages"]["b"], study.summary["new_site"]["saved"]

    table = clinic_table(rows=200).assign(patient=range(800))
    scrambled = scramble(table, "b").replace({"ill": {"maybe": "no"}})
    (before, saved_before), (after, saved_after) = (
        run(each.drop(columns="patient")) for each in (table, scrambled)
    )
    assert list(before) == kinds.split()
    assert before.get("calibration") != {"slope": 1, "intercept": 0}
    assert before == after
    assert all(saved_before[kind] != saved_after[kind] for kind in before if kind != "bounds")


def test_scrambling_held_out_images_changes_no_choice_or_training_loss_under_the_whole_recipe(tmp_path):
    def run(seed):
        x, domain = np.random.default_rng(0).random((90, 1, 8, 8)), np.arange(90) // 30
        x[:30] = np.random.default_rng(seed).random((30, 1, 8, 8))
        data, out = ew.read(x=x, y=np.arange(90) % 3 == 0, domain=domain), tmp_path / str(seed)
        recipe = WHOLE_RECIPE | {
            "shift": 1,
            "flip": True,
            "shortcut_steps": 2,
            "batch_size": 8,
            "checkpoints": 2,
        }
        study = ew.compare(
            data, "erm", metric="log-loss", test_domains="0", settings=recipe, out=out, **QUICK
        )
        records = [json.loads(path.read_text()) for path in (out / "trials").iterdir()]
        losses = sorted(r["terms"]["loss"] for each in records if each["held_out"] for r in each["readings"])
        return study.summary["folds"], losses, study.scores.loc["erm", "0"]

    (*before, score_before), (*after, score_after) = run(1), run(2)
    assert len(set(before[1])) == 4
    assert before == after
    assert score_before != score_after


@pytest.mark.parametrize("kind", ["text", "signals", "signal-cnn"])
def test_scrambling_held_out_texts_or_signals_changes_no_weight_or_choice(kind, tmp_path):
    encoder = {"text": save_sentence_model(tmp_path), "signals": None}.get(kind, kind)

    def data_of(seed):
        if kind == "text":
            own = notes_table("b", seed=seed)
            return read_notes(pd.concat([notes_table("ac"), own.assign(note=own["note"] + f" word{seed}")]))
        arrays = waves()
        arrays["x"][arrays["domain"] == "b"] = seed * waves("b", seed=seed)["x"]
        return read_waves(arrays)

    def run(seed):
        options = QUICK | {"metric": "log-loss", "selection": "training-domain", "test_domains": "b"}
        with weights_trained_without("b", refits=False) as weights:
            summary = ew.compare(data_of(seed), "linear,erm,blend", encoder=encoder, **options).summary
        return sorted(weights), summary["folds"], summary["recommended"]["mean"]

    (*before, score_before), (*after, score_after) = run(1), run(2)
    assert len(set(before[0])) > 8
    assert before == after
    assert score_before != score_after


def test_the_same_seed_gives_the_same_files_whatever_the_jobs(table, tmp_path):
    def files(name, **options):
        ew.compare(read_clinic(table), out=tmp_path / name, **QUICK | options)
        return contents(tmp_path / name)

    one = files("one", jobs=1)
    assert len(one) > 100
    assert files("three", jobs=3) == one
    assert files("other", seed=1)[Path("summary.json")] != one[Path("summary.json")]


def test_adding_a_method_or_a_repeat_changes_no_other_result(table):
    alone = ew.compare(read_clinic(table), "iib", metric="log-loss", **QUICK).summary["methods"]["iib"]
    among = ew.compare(read_clinic(table), ["erm", "iib"], metric="log-loss", repeats=2, **QUICK).summary
    for domain, (first, second) in among["methods"]["iib"]["by_repeat"].items():
        assert first == alone["domains"][domain]
        assert second != first


def test_every_neural_method_gets_the_same_recipes(table):
    searches = plan_of(read_clinic(table), "all", trials=8).candidates[0]
    recipes = [
        [candidate.learner.recipe for candidate in search]
        for search in searches.values()
        if search[0].learner.stepwise
    ]
    assert len(recipes) == 27
    assert len(set(recipes[0])) == 8
    assert all(each == recipes[0] for each in recipes)


def test_runs_that_hold_out_two_domains_serve_both_folds(table):
    plan = plan_of(read_clinic(table), "erm", trials=1)
    held_out = [trial.held_out for trial in plan.selector.needed(plan.entrants)]
    assert sorted(map("".join, held_out)) == ["a", "ab", "ac", "ad", "b", "bc", "bd", "c", "cd", "d"]


@pytest.mark.parametrize(
    ("selection", "method", "trial", "checkpoint"),
    [("training-domain", "erm", 1, 0), ("leave-one-out", "iib", 0, 1), ("oracle", "iib", 1, 2)],
)
def test_each_rule_reads_only_its_own_scores(table, selection, method, trial, checkpoint):
    plan = plan_of(
        read_clinic(table),
        ["erm", "iib"],
        metric="accuracy",
        selection=selection,
        test_domains=["a"],
        settings={"ensemble": 1},
    )

    def accuracy(run, part, domain, index):
        who = run.candidate.name, run.candidate.number, index
        if part == "validation":
            return 0.9 if who == ("erm", 1, 0) and run.held_out == ("a",) else 0.5
        if domain != "a":
            return 0.9 if who == ("iib", 0, 1) and part == "major" else 0.5
        if part == "minor":
            return {("iib", 1, 2): 0.9, ("erm", 0, 1): 1.0}.get(
                who, 0.5
            )  # the oracle sees no early checkpoint
        return 1.0 if who == ("erm", 0, 2) else {"whole": 0.1, "major": 0.2}[part] + index / 100

    def record(run):
        parts = dict.fromkeys(["major", "minor", "whole"], run.held_out)
        parts["validation"] = plan.folds.training(run.held_out)
        scores = [
            {
                part: {d: Score(accuracy(run, part, d, index), 1.0) for d in domains}
                for part, domains in parts.items()
            }
            for index in range(3)
        ]
        return Record(False, [CheckpointScores(index, {}, each) for index, each in enumerate(scores)])

    def choose():
        return recommend(plan.selector.choose_all(records, plan.entrants)[("a",), 0].values())

    records = {run: record(run) for run in plan.selector.needed(plan.entrants)}
    choice = choose()
    assert (choice.candidate.name, choice.candidate.number, choice.checkpoint) == (method, trial, checkpoint)
    expected = (0.2 if selection == "oracle" else 0.1) + checkpoint / 100
    assert scores_at(replace(plan, stages=()), records, choice, plan.folds.tests[0], 0) == {
        "a": approx(expected)
    }
    records[Trial(choice.candidate, ("a",), 0)].failed = True
    assert choose().candidate != choice.candidate


@pytest.mark.parametrize(("lead", "expected"), [(0.005, "linear"), (0.015, "trees"), (0.03, "erm")])
def test_a_baseline_within_one_standard_error_is_recommended(table, lead, expected):
    erm, trees, linear = plan_of(read_clinic(table), "erm,trees,linear").methods
    rows = [(erm, 0.8 + lead, 0), (trees, 0.81, 0.01), (linear, 0.8, 0.012)]
    choices = [Choice(candidate, 0, Merit(score, 0), noise) for candidate, score, noise in rows]
    assert recommend([None, *choices]).candidate.name == expected


def test_the_noise_of_an_accuracy_is_its_binomial_standard_error():
    rng = np.random.default_rng(0)
    y = np.arange(24_000) % 2
    data = ew.read(x=(y + rng.normal(size=len(y)))[:, None], y=y, domain=np.arange(len(y)) // 1000)
    plan = plan_of(data, "linear", trials=1, selection="training-domain")
    (record,) = run_unit(
        plan.prepare(Split((), 0), "encoded"), WorkUnit({"key": plan.methods[0]}, 0, True, None, 1), "cpu"
    ).records
    accuracy, _, noise = np.mean(list(record.at(0).scores["validation"].values()), axis=0)
    assert noise == approx(np.sqrt(accuracy * (1 - accuracy) / 200), rel=0.2)


def test_recommended_is_each_folds_own_choice_and_not_the_best_row():
    """A marker misleads at site c alone, which the fold that holds out c cannot know."""
    table = clinic_table("abc", rows=200)
    table["dose"] *= np.where(table["site"] == "c", -1, 1)
    study = ew.compare(read_clinic(table), ["constant", "linear"], **QUICK)
    assert study.summary["recommended"]["chosen"]["c"] == "linear"
    assert (
        study.scores.loc["recommended", "c"]
        == study.scores.loc["linear", "c"]
        < study.scores.loc["constant", "c"]
    )


def test_a_constants_scores_by_hand():
    table = clinic_table("abc")
    table["cost"] = table["site"].map({"a": 0.5, "b": 2.5, "c": 6.5})
    study = ew.compare(read_clinic(table, "cost"), "constant", **QUICK)
    row = study.summary["methods"]["constant"]
    assert row["domains"] == approx({"a": 4, "b": 1, "c": 5})
    assert (row["mean"], row["worst"], row["range"]) == (approx(10 / 3), approx(5), approx([1, 5]))
    assert row["random_split"] == approx(np.mean(np.abs(np.array([0.5, 2.5, 6.5]) - 9.5 / 3)), rel=0.01)
    assert study.model.predict(table.head(1)) == approx([9.5 / 3])


def test_an_undefined_score_is_null_and_left_out_for_all(table):
    table.loc[table["site"] == "b", "ill"] = "yes"
    study = ew.compare(read_clinic(table), ["linear", "erm"], metric="auroc", **QUICK)
    for row in [*study.summary["methods"].values(), study.summary["recommended"]]:
        assert row["domains"]["b"] is None
        assert row["mean"] == approx(np.mean([row["domains"][site] for site in "acd"]))
    assert "auroc is undefined on 'b'" in repr(study)


def test_many_domains_are_held_out_in_five_groups_and_each_is_scored():
    study = ew.compare(read_clinic(clinic_table("abcdefg", rows=30)), "linear", **QUICK)
    assert len(study.summary["folds"]) == 5
    assert study.scores.loc["linear", list("abcdefg")].gt(0.6).all()


def test_with_two_domains_the_interval_is_over_repeats_and_says_so():
    data = read_clinic(clinic_table("ab"), "cost")
    assert ew.compare(data, "linear", **QUICK).summary["methods"]["linear"]["interval"] is None
    study = ew.compare(data, "linear", repeats=3, **QUICK)
    row = study.summary["methods"]["linear"]
    means = np.mean(list(row["by_repeat"].values()), axis=0)
    assert row["interval"] == approx(stats.t.interval(0.95, 2, means.mean(), stats.sem(means)))
    assert study.summary["interval_over"] == "repeats"
    assert "these domains only" in " ".join(repr(study).split())


def test_oracle_selection_is_labelled_wherever_it_shows(table, tmp_path):
    study = ew.compare(read_clinic(table), "linear", selection="oracle", out=tmp_path, **QUICK)
    for shown in (repr(study), (tmp_path / "report.html").read_text("utf-8")):
        assert "Oracle selection looked at the test domains" in shown
    assert "oracle" in study.scores.columns.name
    assert study.model.about["selection"] == "oracle"


def test_statistics_against_scipy_and_by_hand():
    values = [0.03, 0.01, -0.01, 0.05]
    test = stats.ttest_1samp(values, 0)
    assert uncertainty.interval(values) == approx(test.confidence_interval())
    assert uncertainty.interval(values, (0, 1))[0] == 0
    assert uncertainty.p_value(values) == approx(test.pvalue)
    assert uncertainty.holm({"a": 0.04, "b": 0.01, "c": 0.03}) == approx({"a": 0.06, "b": 0.03, "c": 0.06})


def test_verdicts_are_paired_and_corrected():
    base = np.array([0.5, 0.9, 0.6, 0.7])
    shifts = {
        "erm": 0,
        "up": [0.02, 0.021, 0.019, 0.02],
        "slight": [0.01, 0.02, 0.03, 0.04],
        "noise": [0.1, -0.1, 0, 0],
    }
    scores = {name: {str(d): [s] for d, s in enumerate(base + shift)} for name, shift in shifts.items()}
    verdicts = Results(scores, list("0123"), METRICS["accuracy"]).against("erm", list(shifts))
    assert uncertainty.p_value(shifts["slight"]) < 0.05
    assert {name: row["verdict"] for name, row in verdicts.items()} == {
        "up": "better",
        "slight": "not separable",
        "noise": "not separable",
    }
    assert Results(scores, list("0123"), METRICS["rmse"]).against("erm", ["up"])["up"]["verdict"] == "worse"
