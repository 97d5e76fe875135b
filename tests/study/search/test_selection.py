"""What each selection rule reads, and what is recommended. The records are made up, so nothing trains."""

from dataclasses import replace

import numpy as np
import pytest
from fuzzing import CASES
from problems import clinic_table, plan_of, read_clinic

import elsewhere as ew
from elsewhere.study.execution.trials import CheckpointScores, Merit, Record, Score, Split, Trial
from elsewhere.study.execution.units import WorkUnit, run_unit
from elsewhere.study.search.inner_predictions import scores_at
from elsewhere.study.search.selection import Choice, recommend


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
        "a": pytest.approx(expected)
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
        plan.splitter.prepare(Split((), 0), "encoded"),
        WorkUnit({"key": plan.methods[0]}, 0, True, None, 1),
        "cpu",
    ).records
    accuracy, _, noise = np.mean(list(record.at(0).scores["validation"].values()), axis=0)
    assert noise == pytest.approx(np.sqrt(accuracy * (1 - accuracy) / 200), rel=0.2)


def random_record(plan, run, rng):
    def scores(domains):
        return {name: Score(rng.integers(4) / 4, rng.random(), 0.1) for name in domains}  # with many ties

    def checkpoint(step):
        parts = {part: scores(run.held_out) for part in ("major", "minor", "whole")}
        return CheckpointScores(
            step, {}, parts | {"validation": scores(plan.folds.training(run.held_out))}, None
        )

    return Record(
        rng.random() < 0.02, [checkpoint(step) for step in range(3 if run.candidate.learner.stepwise else 1)]
    )


@pytest.mark.parametrize("selection", ["training-domain", "leave-one-out"])
def test_no_choice_depends_on_a_test_domains_score_or_on_a_run_that_trained_on_it(selection):
    for case in range(CASES):
        rng = np.random.default_rng(case)
        sites = "abcdefgh"[: rng.integers(4, 9)]
        options = {"selection": selection, "trials": int(rng.integers(1, 4))}
        ordered = list(sites) if rng.random() < 0.3 else False
        plan = plan_of(read_clinic(clinic_table(sites, 10)), "linear,erm,iib", ordered=ordered, **options)
        field, held_out = plan.entrants, plan.folds.tests[rng.integers(len(plan.folds.tests))].held_out
        records = {run: random_record(plan, run, rng) for run in plan.selector.needed(field)}
        before = plan.selector.choose_all(records, field)
        for run, record in records.items():
            other = random_record(plan, run, rng)
            if not set(held_out) <= set(run.held_out):
                records[run] = other
                continue
            for checkpoint, redrawn in zip(record.checkpoints, other.checkpoints, strict=True):
                for part in ("major", "minor", "whole"):
                    checkpoint.scores[part] |= {name: redrawn.scores[part][name] for name in held_out}
        after = plan.selector.choose_all(records, field)
        assert after[held_out, 0] == before[held_out, 0], case
        assert after != before, case
        chosen = recommend(after[held_out, 0].values())
        merits = [choice.merit.metric for choice in after[held_out, 0].values() if choice]
        assert all(chosen.merit.metric + chosen.noise >= merit for merit in merits), case
