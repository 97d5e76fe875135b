"""A subject or a moment that links sites is held out with them."""

import numpy as np
import pandas as pd
import pytest
from problems import QUICK, clinic_table, plan_of, read_clinic

import elsewhere as ew


def same_patients(sites="abcd", count=150):
    """Each is at every site, with the same random label and nearly the same inputs."""
    rng = np.random.default_rng(0)
    patients = pd.DataFrame(rng.normal(size=(count, 4)), columns=list("pqrs"))
    patients = patients.assign(patient=range(count), y=rng.integers(2, size=count))
    table = pd.concat([patients.assign(site=site) for site in sites], ignore_index=True)
    table[list("pqrs")] += rng.normal(0, 0.01, (len(table), 4))
    return table


def stations(days=range(240)):
    """Most of the level is the day's weather, which all stations share and no column foretells."""
    rng, weather = np.random.default_rng(0), np.random.default_rng(1).normal(0, 3, 400)
    table = pd.DataFrame([(day, site) for day in days for site in "abcd"], columns=["day", "site"])
    return table.assign(
        date=pd.Timestamp("2023-01-01") + pd.to_timedelta(table["day"], "D"),
        level=weather[table["day"]] + rng.normal(0, 0.3, len(table)),
    ).drop(columns="day")


@pytest.mark.parametrize("sites", ["ab", "abcd"])
def test_the_same_patients_at_every_site_score_chance_and_each_row_once(sites):
    table, options = (
        same_patients(sites),
        QUICK | {"target": "y", "domain": "site", "metric": "auroc", "trials": 1},
    )
    leaking = ew.compare(table, "forest", drop="patient", **options)
    honest = ew.compare(table, "forest", group="patient", **options)
    assert leaking.scores.loc["forest", "mean"] > 0.65
    assert honest.scores.loc["forest", "mean"] == pytest.approx(0.5, abs=0.1)
    assert honest.predictions.query("method == 'forest'")["row"].tolist() == list(table.index)


@pytest.mark.parametrize("patients", [60, 220])
@pytest.mark.parametrize("selection", ["training-domain", "leave-one-out"])
def test_no_run_trains_on_a_patient_that_it_is_scored_on(patients, selection):
    table = clinic_table().assign(patient=np.arange(240) % patients)
    plan = plan_of(read_clinic(table, group="patient"), "linear", trials=1, selection=selection)
    assert plan.links.passes == (5 if patients == 60 else 1)
    splits = {trial.split for trial in plan.selector.needed(plan.entrants) if trial.held_out}
    assert len(splits) >= 4
    for split in splits:
        prepared = plan.prepare(split, "encoded")
        scored = plan.data.group[prepared.held_out.numbers]
        assert len(scored) > 0
        assert not set(prepared.examples.group) & set(scored)


@pytest.mark.filterwarnings("ignore:date is far")
def test_time_gives_the_error_of_later_days_and_a_finding_suggests_it():
    options = QUICK | {"target": "level", "domain": "site", "trials": 1, "settings": {"leaf_rows": 1}}
    plain = ew.compare(stations(), "forest", **options)
    timed = ew.compare(stations(), "forest", time="date", **options)
    later = timed.model.evaluate(stations(range(240, 400)))["rmse"].mean()
    assert plain.scores.loc["forest", "mean"] < 0.7 * later
    assert timed.scores.loc["forest", "mean"] == pytest.approx(later, rel=0.25)
    assert [f["fix"][-11:] for f in plain.summary["findings"] if f["kind"] == "shared-dates"] == [
        "--time date"
    ]
    assert "shared-dates" not in [finding["kind"] for finding in timed.summary["findings"]]
    assert stations()["date"][timed.predictions["row"]].min() == pd.Timestamp(
        timed.summary["links"]["cutoff"]
    )


@pytest.mark.parametrize("selection", ["training-domain", "leave-one-out"])
def test_the_future_of_every_site_touches_no_choice(selection):
    def run(table):
        study = ew.compare(
            table,
            "linear,trees,blend",
            target="level",
            domain="site",
            time="date",
            selection=selection,
            **QUICK,
        )
        return study.summary["folds"], study.predictions["prediction"].tolist()

    table = stations()
    assert run(table) == run(table.assign(level=table["level"].where(table["date"] < "2023-06-15", 50)))


def test_a_time_that_cannot_be_used_is_refused(table):
    with pytest.raises(ew.InputError, match="neither dates nor numbers"):
        read_clinic(table, time="ward")
    with pytest.raises(ew.InputError, match="do not vary"):
        read_clinic(table.assign(year=2020), time="year")
    with pytest.raises(ew.InputError, match="--ordered"):
        ew.compare(
            read_clinic(table.assign(day=range(240)), time="day"), "linear", ordered=list("abcd"), **QUICK
        )
