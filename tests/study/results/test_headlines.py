"""The figures that a report leads with mean what they say."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from problems import QUICK, SHORT, easy, read_clinic
from scipy.special import expit

import elsewhere as ew
from elsewhere.data.splits import split
from elsewhere.neural.recipe import Recipe, checkpoint_steps
from elsewhere.neural.trainer import Training
from elsewhere.report import wording
from elsewhere.report.verdict import verdict

approx = pytest.approx
LINEAR = QUICK | {"methods": "linear", "trials": 1, "selection": "training-domain"}


def one_relation(seed=0, rows=500):
    """The sites differ in x, and so in their base rates, but not in how y follows from x."""
    rng = np.random.default_rng(seed)
    x = rng.normal(np.repeat([-2, -0.7, 0.7, 2], rows))
    return pd.DataFrame({"site": np.repeat(list("abcd"), rows), "x": x, "y": rng.random(len(x)) < expit(x)})


def recommended(table, **options):
    return ew.compare(ew.read(table, target="y", domain="site"), **LINEAR | options).summary["recommended"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("metric", ["auroc", "balanced-accuracy", "f1"])
def test_with_one_relation_a_random_split_promises_what_new_sites_give(metric, seed):
    row = recommended(one_relation(seed), metric=metric)
    assert row["random_split"] == approx(row["mean"], abs=0.03)


def test_a_random_split_still_overpromises_where_the_relation_changes():
    table = one_relation()
    table["marker"] = np.where(table["site"] == "d", 0, table["y"] * 4.0) + np.tile(np.arange(5) / 5, 400)
    table["is_d"] = table["site"] == "d"
    row = recommended(table, metric="accuracy", test_domains="d")
    assert row["random_split"] > row["mean"] + 0.2


def test_the_random_split_is_scored_on_the_test_domains_alone():
    table = one_relation()
    table["y"] = table["x"] + np.random.default_rng(1).normal(0, np.where(table["site"] == "b", 0.2, 2))
    row = recommended(table, test_domains="b")
    assert row["random_split"] == approx(row["mean"], abs=0.03)


@pytest.mark.parametrize("metric", ["r2", "rmse"])
def test_small_domains_do_not_bias_the_random_split(metric):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"site": np.repeat([f"s{n}" for n in range(30)], 15), "x": rng.normal(size=450)})
    row = recommended(table.assign(y=table["x"] + rng.normal(size=450)), metric=metric)
    assert row["random_split"] == approx(row["mean"], abs=0.03)


def test_a_domain_that_the_random_split_cannot_score_is_named():
    table = one_relation(rows=100)
    table.loc[table["site"] == "a", "y"] = np.arange(100) == 0  # a class's only row is always trained on
    summary = ew.compare(ew.read(table, target="y", domain="site"), metric="auroc", **LINEAR).summary
    assert summary["random_split_over"] == ["b", "c", "d"]
    held_out = np.mean([summary["recommended"]["domains"][name] for name in "bcd"])
    said = (
        "without 'a', where it has too few rows to score. Held out, the same domains have mean "
        f"{held_out:.3f}"
    )
    assert said in " ".join(verdict(summary))


def test_the_five_parts_cover_the_rows_and_keep_groups_whole(table):
    data = read_clinic(table.assign(patient=table.index // 2), group="patient")
    parts = [split(data, np.arange(len(data)), 0, part)[1] for part in range(5)]
    assert sorted(np.concatenate(parts)) == list(range(len(data)))
    assert all(set(np.bincount(part // 2)) == {0, 2} for part in parts)


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_a_stored_pooled_figure_is_called_pooled_and_a_range_is_no_forecast(form, cli):
    run = Path(__file__).parents[2] / "promises" / "format-1" / "run"
    said = " ".join(cli("report --format", form, run).out.split())
    assert "on pooled rows" in said
    assert "ranged from" in said
    assert ", expect " not in said


@pytest.mark.parametrize(
    ("metric", "noise", "questioned"),
    [
        *[(metric, 0.01, True) for metric in ("accuracy", "auroc", "f1", "rmse", "mse", "mae", "r2")],
        *[(metric, 0.5, False) for metric in ("accuracy", "auroc", "log-loss", "rmse", "mse", "r2")],
    ],
)
def test_a_near_perfect_score_is_questioned(metric, noise, questioned):
    table = one_relation(rows=200)
    truth = np.random.default_rng(1).normal(size=len(table))
    are_classes = metric in ("accuracy", "auroc", "f1", "log-loss")
    table["y"] = truth > 0 if are_classes else truth
    table["x"] = table["y"] + noise * table["x"].sample(frac=1, random_state=0).to_numpy()
    study = ew.compare(ew.read(table, target="y", domain="site"), metric=metric, **LINEAR)
    assert ("near perfect" in " ".join(verdict(study.summary))) == questioned


def test_an_accuracy_that_a_constant_has_too_is_not_called_near_perfect():
    table = one_relation().assign(y=np.arange(2000) % 250 == 0)
    row = recommended(table, metric="accuracy")
    assert row["mean"] > 0.99
    assert not row["near_perfect"]


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_the_order_of_periods_is_printed(form, cli):
    table = one_relation(rows=30)
    ew.compare(ew.read(table, target="y", domain="site"), ordered=list("cadb"), out="run", **LINEAR)
    assert "from first to last: c, a, d, b." in " ".join(cli("report run --format", form).out.split())


@pytest.mark.parametrize("command", ["compare --methods linear", "fit --method linear"])
def test_an_order_that_was_worked_out_is_printed_before_training(command, cli):
    one_relation(rows=30).replace({"a": 2011, "b": 2009, "c": 2012, "d": 2010}).to_csv("t.csv", index=False)
    said = cli(f"{command} t.csv --target y --domain site --ordered --trials 1 --jobs 1").err
    assert "from first to last: 2009, 2010, 2011, 2012." in said


def test_a_stored_run_warns_of_its_warm_ups(table):
    summary = ew.compare(read_clinic(table), "erm,iib", **QUICK | {"trials": 1, "test_domains": "a"}).summary
    assert "before the penalty" not in " ".join(wording.footnotes(summary))
    del summary["random_split_over"]  # as in format 1
    assert "For iib, it may have chosen a checkpoint from before" in " ".join(wording.footnotes(summary))


def test_the_trials_of_format_1_are_trained_anew(table, tmp_path, monkeypatch, units):
    def count_units():
        units.clear()
        ew.compare(read_clinic(table), "iib", out=tmp_path, **QUICK | {"selection": "training-domain"})
        return len(units)

    with monkeypatch.context() as earlier:
        earlier.setattr("elsewhere.study.search.workload.FORMAT", 1)
        whole = count_units()
    assert count_units() == whole
    assert count_units() == 0


class Shrunk(ew.Penalised):
    weight: float = ew.setting(1.0, "weight of the squared outputs")

    def loss(self, step):
        return super().loss(step) + self.warmed(self.weight, step) * step.outputs.square().mean()


@pytest.mark.parametrize("steps", [1, 2, 7, 40])
@pytest.mark.parametrize("warmup", [0.1, 0.3, 0.9])
@pytest.mark.parametrize(
    ("kind", "weight", "encoder"), [(Shrunk, "weight", "mlp"), (ew.IRM, "invariance", "linear")]
)
def test_the_penalty_is_in_the_loss_before_the_first_checkpoint(kind, weight, encoder, warmup, steps):
    def first(value):
        trial = kind(warmup=warmup).fix({weight: value}), SHORT.fix({"steps": steps, "optimizer": "sgd"}), 0
        training = Training([trial], easy("regression"), encoder, 0)
        training.stack.weights.data += 0.1  # the outputs start at zero, where these penalties are flat
        training.advance()
        return training.stack.weights

    assert not first(0).allclose(first(10))


@pytest.mark.parametrize("method", [ew.IIB(), ew.TwinsERM(), ew.IRM(warmup=0.9), ew.DANN(), Shrunk()])
@pytest.mark.parametrize("settings", [{}, {"steps": 100}, {"averaging": 1}, {"spacing": "even"}])
def test_every_method_has_as_many_checkpoints_as_erm_and_the_same_last(method, settings):
    own, usual = (checkpoint_steps(each, Recipe(**settings), 1000) for each in (method, ew.ERM()))
    assert (len(own), own[-1]) == (len(usual), usual[-1])
    assert own[0] > max(getattr(method, "warmup", 0) * own[-1], 1)


@pytest.mark.parametrize("averaging", [0.05, 0.1, 0.3])
def test_the_averaged_weights_have_left_the_warm_up_behind(averaging):
    first = checkpoint_steps(ew.IIB(warmup=0.2), Recipe(steps=300, averaging=averaging), 1)[0]
    assert np.prod([1 - 1 / (1 + averaging * step) for step in range(60, first)]) < 0.12


def test_stacked_trials_have_the_checkpoints_and_curves_that_they_have_alone():
    trials = [(ew.IRM(warmup=w), SHORT.fix({"steps": 40}), n) for n, w in enumerate([0.5, 0, 0.2])]
    stacked = [each for due in Training(trials, easy("binary"), "mlp", 0) for each in due]
    for row, trial in enumerate(trials):
        alone = [each for (each,) in Training([trial], easy("binary"), "mlp", 0)]
        own = [each for each in stacked if each.row == row]
        assert [each.step for each in own] == [each.step for each in alone]
        assert [each.terms["risk"] for each in own] == approx([e.terms["risk"] for e in alone], rel=1e-2)


@pytest.mark.parametrize("selection", ["training-domain", "leave-one-out"])
def test_a_ruinous_penalty_cannot_hide_behind_its_warm_up(selection, table, tmp_path):
    class Ruinous(ew.Penalised):
        stacks = True

        def loss(self, step):
            return super().loss(step) + self.warmed(100.0, step) * step.risk(-step.outputs)

    settings = {"ruinous.warmup": [0.3, 0.5], "lr": 0.1, "optimizer": "sgd", "ensemble": 2}
    options = QUICK | {"steps": 60, "encoder": "linear", "selection": selection, "settings": settings}
    data, options = read_clinic(table), options | {"metric": "auroc"}  # which no calibration can mend
    scores = ew.compare(data, ["erm", Ruinous], test_domains="a", out=tmp_path, **options).scores["mean"]
    assert scores["ruinous"] < 0.5 < 0.8 < scores["erm"]
    trials = [json.loads(path.read_text("utf-8")) for path in (tmp_path / "trials").iterdir()]
    for name in ("erm", "ruinous"):  # a refit stops at the chosen checkpoint
        assert max(len(trial["readings"]) for trial in trials if trial["method"] == name) == 10
    assert ew.fit(data, Ruinous, **options).evaluate(table)["auroc"].mean() < 0.5


def test_the_verdict_blames_classes_that_a_fold_never_saw():
    table = one_relation(rows=40).replace({True: "yes", False: "no"})
    usual = ew.compare(ew.read(table, target="y", domain="site"), **LINEAR).summary
    assert "never trained on" not in " ".join(verdict(usual))
    table.loc[:9, "y"] = "other"
    summary = ew.compare(ew.read(table, target="y", domain="site"), **LINEAR).summary
    assert summary["unseen_classes"] == {"a": 0.25}
    assert "no method could get them right: 25% of 'a'." in " ".join(verdict(summary))


def test_a_winner_that_is_not_recommended_is_offered():
    data = ew.read(one_relation(rows=100), target="y", domain="site")
    summary = ew.compare(data, **LINEAR | {"methods": "constant,linear", "metric": "auroc"}).summary
    assert "linear is better than every other method." in verdict(summary)
    assert "--save" not in " ".join(verdict(summary))
    summary["recommended"]["method"] = summary["saved"] = "constant"
    assert "run the same command with --save linear" in " ".join(verdict(summary))


def test_prices_are_written_without_exponents():
    table = one_relation(rows=100).assign(y=lambda rows: 2e5 + 5e4 * (rows["x"] + np.sin(rows.index)))
    data = ew.read(table, target="y", domain="site")
    (shift,) = (found.message for found in ew.check(data) if found.kind == "label-shift")
    assert f"from {table['y'][:100].mean():.0f} in 'a'" in shift
    adapted = ew.fit(data, "linear", trials=1, jobs=1, progress=False).adapt(
        table[:30].assign(x=table["x"] + 1)
    )
    changes = " ".join(adapted.about["adapted"]["changes"])
    assert f"Their mean y is {table['y'][:30].mean():.0f}." in changes
    assert "e+" not in changes
