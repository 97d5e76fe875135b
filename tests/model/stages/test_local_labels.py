"""`adapt` is not misled by repeated rows, heavy tails or reversed labels, and its model knows its site."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from model.stages.test_adapt import model_of, new_site
from problems import ONCE, contents

import elsewhere as ew
from elsewhere.model.stages import Adaptation, find_stage


def fitted(table, **options):
    return ew.fit(table, "linear", target="outcome", domain="site", **ONCE, **options)


def visits(sites, patients, seed):
    """Fifteen visits of each patient, who has an effect that no input tells."""
    rng, count = np.random.default_rng(seed), len(sites) * patients
    x, dose = rng.normal(size=(count, 3)).repeat(15, 0), rng.normal(size=15 * count)
    outcome = x[:, 0] + dose / 2 + rng.normal(0, 1.5, count).repeat(15) + rng.normal(0, 0.3, 15 * count)
    table = pd.DataFrame(x).add_prefix("x").assign(dose=dose, outcome=outcome)
    patient = [f"p{seed}-{number}" for number in np.arange(count).repeat(15)]
    return table.assign(site=np.repeat(list(sites), 15 * patients), patient=patient)


@cache
def model_of_visits():
    return fitted(visits("abcd", 20, 0), group="patient")


def costs(sites, rows, seed):
    rng, count = np.random.default_rng(seed), len(sites) * rows
    x = rng.normal(size=(count, 2))
    outcome = np.exp(4 + x[:, 0] / 2 + rng.normal(size=count)) * (rng.random(count) > 0.3)
    return pd.DataFrame(x).add_prefix("x").assign(outcome=outcome, site=np.repeat(list(sites), rows))


def error_and_coverage(model, rows):
    found = model.predict_frame(rows, interval=0.9)
    is_held = rows["outcome"].between(found["lower"], found["upper"])
    return np.sqrt(np.mean((found["prediction"] - rows["outcome"]) ** 2)), is_held.mean()


@pytest.mark.parametrize("patients", [3, 6, 12])
def test_many_visits_of_a_few_patients_do_no_harm(patients):
    model, later = model_of_visits(), visits("n", 200, 99)
    adapted = [model.adapt(visits("n", patients, seed)) for seed in range(1, 13)]
    error, coverage = np.mean([error_and_coverage(each, later) for each in adapted], 0)
    assert error < 1.03 * error_and_coverage(model, later)[0]
    assert coverage > 0.85


def test_many_patients_still_teach_a_sites_shift():
    model, site = model_of_visits(), visits("n", 60, 1).assign(outcome=lambda rows: rows["outcome"] + 4)
    before, after = (error_and_coverage(each, site[300:])[0] for each in (model, model.adapt(site[:300])))
    assert after < 0.6 * before


def test_rows_without_the_models_group_are_refused():
    with pytest.raises(ew.InputError, match="with patient as the group, and these rows lack it"):
        model_of_visits().adapt(visits("n", 10, 1).drop(columns="patient"))


@pytest.mark.parametrize(("target", "threshold"), [("cost", None), ("ill", "sensitivity=0.9")])
def test_copies_of_rows_add_nothing(target, threshold):
    model, site = model_of(target, threshold=threshold), new_site(1)
    once, often = (model.adapt(rows) for rows in (site[:12], site.loc[np.arange(12).repeat(range(3, 15))]))
    level = None if model.classes else 0.9
    expected = once.predict_frame(site, interval=level)
    pd.testing.assert_frame_equal(often.predict_frame(site, interval=level), expected, rtol=1e-3)
    assert often.about["adapted"]["changes"][0].startswith("The 102 rows count as 12,")


def test_plain_rows_that_recur_by_chance_all_count_unless_the_table_is_repeated():
    table = new_site(0)[["ward", "ill"]].rename(columns={"ill": "outcome"})
    model = fitted(table.assign(site=np.arange(2000) % 4))
    once, thrice = (model.adapt(pd.concat([table[:101]] * times)).about["adapted"] for times in (1, 3))
    assert once["changes"][0].startswith("Intercept")
    assert thrice["changes"][0].startswith("The 303 rows count as 101,")


def test_four_labels_change_nothing_and_are_not_stored(tmp_path):
    model, rows = model_of("cost"), new_site(1)[:4].assign(cost=123.25)
    (adapted := model.adapt(rows)).save(tmp_path)
    assert adapted.predict(rows).tolist() == model.predict(rows).tolist()
    assert b"123.25" not in b"".join(contents(tmp_path).values())


def test_a_category_of_one_local_patient_gets_no_weight():
    rows = new_site(1)[:40].assign(ward=["east", *["west"] * 39])
    weights = find_stage(model_of("cost").adapt(rows).pipeline.stages, Adaptation).weights
    assert np.count_nonzero(weights) == 2  # those of dose and age


def test_the_true_labels_of_a_heavy_tail_are_kept_and_covered():
    model, site = fitted(costs("abcd", 200, 0)), costs("n", 3000, 1)
    adapted = [model.adapt(site[start : start + 100]) for start in range(0, 1000, 100)]
    assert [each.about["adapted"]["rows"] for each in adapted] == [100] * 10
    assert np.mean([error_and_coverage(each, site[1000:])[1] for each in adapted]) > 0.87
    wild = site[:100].assign(outcome=[*site["outcome"][:99], 1e7])
    assert model.adapt(wild).about["adapted"]["changes"][0].startswith("Left out row 100,")


@pytest.mark.parametrize("labels", [30, 300])
@pytest.mark.parametrize("shift", [-2, 0, 2])
def test_reversed_labels_stop_it(shift, labels):
    rows = new_site(shift)[:labels]
    with pytest.raises(ew.InputError, match="far better with no and yes swapped"):
        model_of("ill").adapt(rows.assign(ill=rows["ill"].map({"yes": "no", "no": "yes"})))


def test_labels_that_tell_nothing_seldom_stop_it_and_never_turn_the_ranking():
    model, site, kept = model_of("ill"), new_site(0), []
    for start in range(0, 1500, 50):
        with suppress(ew.InputError):
            kept.append(model.adapt(site[start : start + 50].assign(ill=site["ill"].to_numpy()[-50:])))
    assert len(kept) >= 24
    assert min(each.evaluate(site[1500:], metric="auroc").iloc[0, 0] for each in kept) >= 0.5


def test_the_rows_of_the_adaptation_are_not_scored(monkeypatch, tmp_path):
    site = new_site(1)[:200]
    local = site.sample(30, random_state=0)
    adapted = model_of("cost").adapt(local)
    with pytest.warns(UserWarning, match="Left out 30 rows that the model was adapted to"):
        pd.testing.assert_frame_equal(adapted.evaluate(site), adapted.evaluate(site.drop(local.index)))
    with pytest.raises(ew.InputError, match="adapted to these rows"):
        adapted.evaluate(local[:10])
    monkeypatch.setenv("ELSEWHERE_CACHE", str(tmp_path / "another machine"))
    local[::-1].to_csv(tmp_path / "local.csv", index=False)
    adapted.save(tmp_path / "model")
    with pytest.raises(ew.InputError, match="adapted to these rows"):
        ew.load(tmp_path / "model").evaluate(tmp_path / "local.csv")


def test_nor_are_their_patients_other_visits():
    site = visits("n", 20, 1)
    with pytest.warns(UserWarning, match="Left out 150 rows .* or that share their patient"):
        assert model_of_visits().adapt(site[:150:3]).evaluate(site)["rows"].item() == 150


def test_an_adapted_model_refuses_another_site(cli):
    site = new_site(1)
    model_of("cost").adapt(site[:30]).save("ours")
    site[30:60].assign(site="NEW").to_csv("same.csv", index=False)
    site[30:60].drop(columns="site").to_csv("unnamed.csv", index=False)
    site[30:60].assign(site="other").to_csv("other.csv", index=False)
    for command in ("predict", "evaluate"):
        assert "adapted to new, and these rows are from other" in cli(command, "ours", "other.csv").err
        assert cli(command, "ours", "same.csv").status == 0
        unnamed = cli(command, "ours", "unnamed.csv")
        assert (unnamed.status, unnamed.err) == (
            0,
            "This model is adapted to new, and suits no other site.\n",
        )
    for rows in ("other.csv", ew.read("other.csv", target="cost", domain="site")):
        with pytest.raises(ew.InputError, match="these rows are from other"):
            ew.load("ours").predict(rows)


def test_nothing_that_is_written_inside_a_model_changes_what_it_loads(cli):
    model_of("cost").save("m")
    new_site(1)[:30].to_csv("rows.csv", index=False)
    assert "inside the folder of another model" in cli("adapt m rows.csv --out m/model").err
    with pytest.raises(ew.InputError, match="inside the folder of another model"):
        model_of("ill").save("m/model")
    assert not Path("m/model").exists()
    assert cli("predict m rows.csv --out m/model/model.json").status == 0
    assert ew.load("m").about == model_of("cost").about


def test_evaluate_does_not_lead_with_an_accuracy_that_a_constant_matches():
    model = model_of("ill", spread=0)
    assert [model.evaluate(new_site(shift)).columns[0] for shift in (-0.3, -5)] == ["accuracy", "auroc"]
    assert model.evaluate(new_site(-5), metric="accuracy").columns[0] == "accuracy"


def test_a_model_adapted_to_an_unnamed_site_refuses_rows_of_two():
    site = new_site(1)
    adapted = model_of("cost").adapt(site[:30].drop(columns="site"))
    assert len(adapted.predict(site)) == len(site)
    with pytest.raises(ew.InputError, match="adapted to one site, and these rows are from"):
        adapted.predict(site.assign(site=site["ward"]))
