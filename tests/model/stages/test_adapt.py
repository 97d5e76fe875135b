"""`adapt` helps where sites differ, and does no harm where they do not, or where the labels are poor."""

from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from photos import photo_folder, save_timm
from problems import ONCE, contents, plan_of, read_clinic, shifted_sites

import elsewhere as ew
from elsewhere.model.stages import Adaptation, find_stage
from elsewhere.model.stages.site_terms import Site
from elsewhere.study.results.new_site import HeldOutSite, draws
from elsewhere.targets import Regression

LOSSES = {"cost": "rmse", "ill": "log-loss", "grade": "log-loss"}


def graded(table):
    return table.assign(
        grade=pd.cut(table["cost"], [-np.inf, 90, 115, np.inf], labels=["low", "mid", "high"])
    )


@cache
def model_of(target, spread=1.0, threshold=None, positive=None):
    table = graded(shifted_sites(8, spread=spread)).drop(columns=LOSSES.keys() - {target})
    return ew.fit(
        table, "linear", target=target, domain="site", positive=positive, threshold=threshold, **ONCE
    )


def new_site(shift, seed=1, dose=1.5):
    table, rng = shifted_sites(1, 2000, 0, seed), np.random.default_rng(seed + 99)
    score = dose * table["dose"] + (table["age"] - 55) / 25 + (table["ward"] == "east") + shift
    cost, ill = (
        100 + 10 * score + rng.normal(0, 5, 2000),
        np.where(score + rng.logistic(size=2000) > 0, "yes", "no"),
    )
    return graded(table.assign(site="new", cost=cost, ill=ill))


def loss(model, rows):
    return model.evaluate(rows, metric=LOSSES[model.schema.target]).iloc[0, 0]


def gain(model, site, labels, spoil=lambda rows: rows):
    """The loss after adapting, over that before, as a mean over a few draws."""
    adapted = (model.adapt(spoil(site[start : start + labels])) for start in range(0, 1000, 100))
    return np.mean([loss(each, site[1000:]) for each in adapted]) / loss(model, site[1000:])


@pytest.mark.parametrize(("target", "most"), [("cost", 0.4), ("ill", 0.9), ("grade", 0.7)])
def test_more_labels_buy_more_at_a_shifted_site(target, most):
    few, many = (gain(model_of(target), new_site(-2), labels) for labels in (10, 100))
    assert many < few < most


@pytest.mark.parametrize("target", LOSSES)
def test_where_sites_agree_ten_labels_do_no_harm(target):
    assert gain(model_of(target, spread=0), new_site(0), 10) < 1.02


def test_the_same_labels_move_a_model_further_if_its_sites_differed():
    site = new_site(1)
    moves = [
        model.adapt(site[:5]).predict(site).mean() - model.predict(site).mean()
        for model in (model_of("cost", 0), model_of("cost"))
    ]
    assert 0 < moves[0] < 0.9 * moves[1]


def test_five_rows_give_an_intercept_and_a_slope_and_ten_the_columns():
    def terms(labels):
        stage = find_stage(model_of("cost").adapt(new_site(1)[:labels]).pipeline.stages, Adaptation)
        return sum(each is not None for each in (stage.intercept, stage.slope, stage.weights))

    assert [terms(labels) for labels in (1, 4, 5, 9, 10)] == [0, 0, 2, 2, 3]


def test_enough_labels_teach_a_columns_own_effect():
    site, model = new_site(0, dose=-1), model_of("cost")
    adapted = model.adapt(site[:1000])
    assert loss(adapted, site[1000:]) < 6 < 20 < loss(model, site[1000:])
    assert "most of all" in adapted.about["adapted"]["changes"][2]


def test_a_lone_input_is_not_ranked():
    model = ew.fit(read_clinic(shifted_sites().drop(columns=["age", "ward"]), "cost"), "linear", **ONCE)
    assert model.adapt(new_site(0)[:50]).about["adapted"]["changes"][2].startswith("Inputs: they move")


def test_the_regression_finds_the_exact_posterior_of_a_linear_model():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(20, 1)) + 0.3, rng.normal(2, 1, 20)
    found = Site(np.zeros(20), y, Regression()).solve(
        [np.ones((1, 20, 1)), x[None]], np.array([[0.5, 0.1]]), np.array([2.0])
    )
    design = np.c_[np.ones(20), x]
    exact = np.linalg.solve(design.T @ design / 2 + np.diag([2, 10]), design.T @ y / 2)
    assert np.ravel(found.coefficients) == pytest.approx(exact, abs=2e-3)


@pytest.mark.parametrize("labels", [6, 10, 100])
@pytest.mark.parametrize("wild", [1e6, -999])
def test_one_wild_label_is_left_out_and_named(labels, wild):
    rows, model = new_site(1)[:labels], model_of("cost")
    adapted = model.adapt(rows.assign(cost=[*rows["cost"][:-1], wild]))
    without = model.adapt(rows[:-1])
    assert adapted.predict(rows) == pytest.approx(without.predict(rows))
    assert f"Left out row {labels}," in adapted.about["adapted"]["changes"][0]


@pytest.mark.parametrize("labels", [6, 10])
def test_a_label_that_is_ten_deviations_off_does_no_harm(labels):
    def spoil(rows):
        return rows.assign(cost=rows["cost"] + 50 * (np.arange(labels) == 0))

    assert gain(model_of("cost"), new_site(1), labels, spoil) < 1.001


def test_a_wild_label_is_named_by_its_row_in_the_source():
    rows = new_site(1)[:20].drop(columns=["ill", "grade"])
    rows["cost"] = [*[np.nan] * 4, *rows["cost"][4:6], 1e6, *rows["cost"][7:]]
    for given in (rows, ew.read(rows, target="cost", domain="site")):
        assert model_of("cost").adapt(given).about["adapted"]["changes"][0].startswith("Left out row 7,")


def test_labels_in_other_units_give_wide_intervals_and_are_questioned():
    site = new_site(0).assign(cost=lambda site: site["cost"] * 100)
    adapted = model_of("cost").adapt(site[:100])
    bounds = adapted.predict_frame(site, interval=0.9)
    assert site["cost"].between(bounds["lower"], bounds["upper"]).mean() > 0.8
    assert "Check the units of cost" in adapted.about["adapted"]["changes"][-1]


def test_several_files_are_one_site_only_if_they_say_so(cli):
    model_of("cost").save("model")
    for week in (0, 1):
        new_site(1)[week:20:2].to_csv(f"week{week}.csv", index=False)
        new_site(week)[:10].drop(columns="site").to_csv(f"clinic{week}.csv", index=False)
    assert "from 2: clinic0, clinic1" in cli("adapt model clinic0.csv clinic1.csv --out ours").err
    assert "rows used: 20" in cli("adapt model week0.csv week1.csv --out ours").out


def test_a_site_that_is_far_off_in_every_row_is_believed():
    assert gain(model_of("cost"), new_site(30), 10) < 0.05


@pytest.mark.parametrize("labels", [5, 30])
def test_rows_of_one_class_change_nothing(labels):
    site, model = new_site(0), model_of("ill", threshold="sensitivity=0.9")
    adapted = model.adapt(site[site["ill"] == "yes"][:labels])
    pd.testing.assert_frame_equal(adapted.predict_frame(site), model.predict_frame(site))
    assert "Every row is yes" in adapted.about["adapted"]["changes"][0]
    assert adapted.adapt(site[:30]).about["adapted"]["rows"] == 30


@pytest.mark.parametrize("shift", [-2, 0, 2])
def test_intervals_follow(shift):
    site, model = new_site(shift), model_of("cost")
    before, after = (each.predict_frame(site, interval=0.9) for each in (model, model.adapt(site[:100])))
    assert site["cost"].between(after["lower"], after["upper"]).mean() == pytest.approx(0.9, abs=0.06)
    assert (after["upper"] - after["lower"])[0] < 0.7 * (before["upper"] - before["lower"])[0]


@pytest.mark.parametrize("positive", ["yes", "no"])
@pytest.mark.parametrize("shift", [-2, 2])
@pytest.mark.parametrize(("measure", "level"), [("sensitivity", 0.9), ("precision", 0.75)])
def test_a_threshold_for_a_goal_follows(measure, level, shift, positive):
    def reached(site):
        said, is_event = model.adapt(site[:300]).predict(site) == positive, site["ill"] == positive
        return (said & is_event).sum() / (is_event if measure == "sensitivity" else said).sum()

    model, sites = (
        model_of("ill", 1.0, f"{measure}={level}", positive),
        [new_site(shift, seed) for seed in range(8)],
    )
    by_flagging_all = (sites[0]["ill"] == positive).mean() if measure == "precision" else 0
    assert np.mean(list(map(reached, sites))) == pytest.approx(max(level, by_flagging_all), abs=0.05)


def test_a_goal_that_the_site_puts_beyond_reach_is_told():
    adapted = model_of("ill", 1.0, "precision=0.9", "no").adapt(new_site(4)[:300])
    assert adapted.about["adapted"]["changes"][-1].startswith("No threshold reaches precision=0.9.")


def test_a_threshold_that_is_a_number_stays():
    assert model_of("ill", threshold=0.3).adapt(new_site(2)[:50]).pipeline.threshold == 0.3


@pytest.mark.parametrize(
    ("target", "threshold"), [("cost", None), ("ill", "sensitivity=0.9"), ("grade", None)]
)
def test_an_adapted_model_saves_loads_and_exports(target, threshold, tmp_path):
    site = new_site(1)[:200]
    adapted = model_of(target, threshold=threshold).adapt(site[:50])
    adapted.save(tmp_path / "model")
    loaded = ew.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict_frame(site), adapted.predict_frame(site))
    description = loaded.export(tmp_path / "m.onnx")
    inputs = {
        name: site[name].to_numpy(object if name == "ward" else float) for name in description["inputs"]
    }
    found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, inputs)
    if adapted.classes:
        assert found[0].tolist() == adapted.predict(site).tolist()
        assert found[1] == pytest.approx(adapted.predict_proba(site), abs=1e-5)
    else:
        bounds = adapted.predict_frame(site, interval=0.9)
        assert found[0] + description["half_widths"]["0.9"] == pytest.approx(
            bounds["upper"].to_numpy(), rel=1e-5
        )


def test_the_command_says_what_changed_and_leaves_the_original(cli):
    model_of("cost").save("model")
    before = contents(Path("model"))
    rows = new_site(1)[:30].rename(columns={"cost": "paid"})
    rows.assign(paid=rows["paid"].where(rows.index >= 5)).to_csv("local.csv", index=False)
    outcome = cli("adapt model local.csv --target paid --out ours")
    assert [line.split(":")[0] for line in outcome.out.splitlines()[:4]] == [
        "Intercept",
        "Slope",
        "Columns",
        "Intervals",
    ]
    assert "rows used: 25" in outcome.out
    for line, said in {
        "adapt model local.csv --target paid --out model": "already holds",
        "adapt ours local.csv --target paid --out again": "already adapted",
        "adapt model local.csv --out again": "cost",
    }.items():
        assert said in cli(line).err
    assert contents(Path("model")) == before
    assert not Path("again").exists()


def test_rows_of_several_sites_are_refused():
    with pytest.raises(ew.InputError, match="one site, and these are from 2: s0, s1"):
        model_of("cost").adapt(shifted_sites(2))


def test_no_file_of_a_model_holds_a_row_that_it_learnt_from(tmp_path):
    """Even of a site that has one row."""
    table = shifted_sites(5).assign(dose=np.random.default_rng(0).normal(size=1000))
    table.loc[0, "site"] = "lonely"
    local = new_site(1)[:10].assign(dose=np.random.default_rng(1).normal(size=10))
    ew.fit(read_clinic(table, "cost"), "linear", **ONCE).adapt(local).save(tmp_path)
    stored = b"".join(contents(tmp_path).values())
    cells = [*table["dose"], *local["dose"], *local["cost"]]
    assert [
        cell for cell in cells if np.float64(cell).tobytes() in stored or repr(float(cell)).encode() in stored
    ] == []
    assert b'"dose"' in stored


@pytest.mark.parametrize("target", ["cost", "ill"])
def test_the_report_shows_what_labels_would_have_bought(target):
    def curve(spread):
        study = ew.compare(read_clinic(shifted_sites(spread=spread), target), "linear", **ONCE)
        found = {row["labels"]: row["scores"][LOSSES[target]] for row in study.summary["new_site"]["labels"]}
        return {labels: scores["after"] / scores["before"] for labels, scores in found.items()}, " ".join(
            repr(study).split()
        )

    (alike, said), (apart, _) = curve(0), curve(2)
    assert list(apart) == [0, 10, 30, 100]
    assert apart[100] < apart[10] < 0.95 < apart[0] == 1
    assert list(alike.values()) == pytest.approx([1] * 4, abs=0.02)
    assert "would have bought little or nothing" in said


def test_the_reports_local_rows_share_no_patient_with_those_that_are_scored():
    plan = plan_of(
        read_clinic(shifted_sites(2).assign(patient=np.arange(400) // 7), group="patient"), "linear"
    )
    site = HeldOutSite("s0", np.arange(196), None, (), None)
    found = list(draws(plan, site, 10, 5))
    assert [(len(local), len(others)) for local, others in found] == [(10, 182)] * 5
    assert not any(np.isin(others // 7, local // 7).any() for local, others in found)


def test_images_and_arrays_are_adapted_and_monitored(tmp_path):
    encoder, photos = save_timm(tmp_path / "net", "test_resnet"), photo_folder(tmp_path / "photos", each=10)
    local = photo_folder(tmp_path / "local", "n", 10)
    x, y = np.random.default_rng(0).random((120, 2, 5)), np.arange(120) % 2
    for model, labelled, rows in [
        (ew.fit(photos, "linear", encoder=encoder, **ONCE), local, local),
        (
            ew.fit(ew.read(x=x, y=y, domain=np.arange(120) // 40), "erm", **ONCE),
            ew.read(x=x[:30], y=y[:30], domain=["n"] * 30),
            x,
        ),
    ]:
        adapted = model.adapt(labelled)
        assert adapted.about["adapted"]["rows"] >= 20
        assert not np.array_equal(adapted.predict_proba(rows), model.predict_proba(rows))
        assert model.monitor(rows) == []
