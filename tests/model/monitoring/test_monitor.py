"""`monitor` names what is wrong with a new site's rows, and keeps quiet about an ordinary site."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from problems import ONCE, read_clinic, shifted_sites

import elsewhere as ew
from elsewhere.data.tables.dialect import Dialect
from elsewhere.data.tables.table import Table
from elsewhere.model.monitoring import site_sample
from elsewhere.model.monitoring.messages import likely_factor


def sites(count, rows=200, seed=0):
    """They differ in their ages, their gaps and their pains."""
    table, rng = shifted_sites(count, rows, seed=seed), np.random.default_rng(seed)
    older, gaps = (rng.uniform(*ends, count).repeat(rows) for ends in ((-8, 8), (0, 0.3)))
    pain = (table["ill"] == "yes") + rng.integers(1, 4, len(table))
    return table.assign(
        age=(table["age"] + older).round().mask(rng.random(len(table)) < gaps),
        pain=pain,
        smoker=np.where(rng.random(len(table)) < np.where(table["ill"] == "yes", 0.4, 0.05), "yes", "no"),
        seen=pd.date_range("2020-01-01", periods=len(table), freq="h")[rng.permutation(len(table))],
    )


NEW = sites(1, 300, seed=1).assign(site="new")
FAULTS = {
    "gone": (NEW.rename(columns={"dose": "doses"}), "absent-column", "dose", "If 'doses' is meant"),
    "gone date": (NEW.drop(columns="seen"), "absent-column", "seen", "no column seen"),
    "gone category": (NEW.drop(columns="ward"), "absent-column", "ward", "no column ward"),
    "words": (
        NEW.assign(dose=NEW["dose"].astype(object).mask(NEW.index == 4, "high")),
        "unreadable-cells",
        "dose",
        "'high' in row 5",
    ),
    "empty": (NEW.assign(ward=None), "empty-column", "ward", "empty in 100% of the rows, against 0%"),
    "gappy": (NEW.assign(dose=NEW["dose"].where(NEW.index % 2 == 0)), "empty-column", "dose", "in 50%"),
    "filled": (NEW.assign(dose=0), "repeated-value", "dose", "dose is 0 in 100%"),
    "infinite": (
        NEW.assign(dose=NEW["dose"].mask(NEW.index == 4, np.inf)),
        "unreadable-cells",
        "dose",
        "row 5",
    ),
    "divided": (NEW.assign(dose=NEW["dose"] / 100), "other-units", "dose", "likely factor is 100."),
    "months": (NEW.assign(age=NEW["age"] * 12), "other-units", "age", "times larger"),
    "renamed": (
        NEW.replace({"ward": {"east": "E", "west": "W"}}),
        "other-codes",
        "ward",
        "east, north, west",
    ),
    "from zero": (NEW.assign(pain=NEW["pain"] - 1), "other-codes", "pain", "such as 0,"),
    "swapped": (
        NEW.assign(smoker=np.where(NEW["smoker"] == "no", "yes", "no")),
        "other-codes",
        "smoker",
        "used differently",
    ),
    "marks": (
        NEW.assign(dose=NEW["dose"].mask(NEW.index % 12 == 0, -999)),
        "out-of-range",
        "dose",
        "as far as -999",
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    ew.fit(read_clinic(sites(6)), "linear", out=folder, **ONCE)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return ew.load(folder)


@pytest.mark.parametrize(("rows", "kind", "column", "said"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_named_and_no_other_column(rows, kind, column, said, model):
    (finding,) = [each for each in model.monitor(rows) if each.columns]
    assert isinstance(finding, ew.Finding)
    assert (finding.kind, finding.columns) == (kind, (column,))
    assert said in str(finding)


@pytest.mark.parametrize("fault", ["gone", "words", "infinite", "renamed", "marks"])
def test_the_command_finds_the_same_in_a_file(fault, model, folder, cli):
    FAULTS[fault][0].to_csv("new.csv", index=False)
    outcome = cli("monitor --json", folder, "new.csv")
    assert (outcome.status, json.loads(outcome.out)[0]["message"]) == (
        1,
        model.monitor(FAULTS[fault][0])[0].message,
    )


@pytest.mark.parametrize("rows", [15, 300, 10_000])
def test_an_ordinary_site_has_no_findings_however_many_rows_show_that_it_differs(rows, model):
    assert [model.monitor(sites(1, rows, seed)) for seed in range(2, 8)] == [[]] * 6


def test_the_yardstick_is_the_difference_between_the_training_sites(model):
    table = sites(6)
    scaled = table.assign(dose=table["dose"] * np.repeat([0.2, 0.5, 1, 1, 2, 5], 200))
    for fitted, expected in ((model, [("dose",)]), (ew.fit(read_clinic(scaled), "linear", **ONCE), [])):
        found = fitted.monitor(NEW.assign(dose=NEW["dose"] * 4))
        assert [each.columns for each in found if each.columns] == expected


def test_the_worst_comes_first(model):
    rows = NEW.assign(ward=None, dose=np.nan).drop(columns="seen")
    assert [each.columns for each in model.monitor(rows)][:3] == [("seen",), ("dose",), ("ward",)]


@pytest.mark.parametrize("target", ["ill", "cost"])
def test_a_shift_in_the_predictions_is_judged_by_the_unadapted_model(target):
    table, pool = shifted_sites(), shifted_sites(1, 3000, seed=1)
    model = ew.fit(read_clinic(table, target), "linear", **ONCE)
    *_, finding = model.monitor(pool[pool["cost"] > 115])
    assert (finding.kind, finding.columns) == ("prediction-shift", ())
    assert model.adapt(pool[:50].assign(cost=300)).monitor(pool) == []


def test_each_site_of_a_file_is_judged_apart(model):
    rows = sites(8, seed=2)
    rows.loc[rows["site"] == "s3", "dose"] = np.nan
    for given in (rows, read_clinic(rows)):
        (finding,) = model.monitor(given)
        assert finding.message.startswith("At 's3': dose is empty in 100%")


def test_files_are_sites_even_if_they_share_a_name_and_each_keeps_its_findings(folder, cli):
    rows = NEW.drop(columns="site")
    files = {
        "a": rows,
        "b": rows.assign(dose=rows["dose"] / 100),
        "c": rows.drop(columns="dose"),
        "d": rows.assign(dose=None),
    }
    for name, own in files.items():
        Path("all", name).mkdir(parents=True)
        own.to_csv(f"all/{name}/export.csv", index=False)
    found = [each for each in json.loads(cli("monitor --json", folder, "all").out) if each["columns"]]
    assert found[0]["message"].endswith("(In export.csv.)")
    assert {each["kind"]: each["domain"] and Path(each["domain"]).parent.name for each in found} == {
        "absent-column": None,
        "other-units": "b",
        "empty-column": "d",
    }


def test_sites_that_are_too_small_alone_are_judged_together(model):
    findings = model.monitor(NEW.assign(site=NEW.index // 4, dose=NEW["dose"] / 100))
    assert findings[0].kind == "other-units"


def test_the_rows_of_one_person_are_judged_too():
    table = shifted_sites(3, 60).assign(patient=np.arange(180) // 2)
    model = ew.fit(read_clinic(table, group="patient"), "linear", **ONCE)
    assert model.monitor(table[:60].assign(patient=7, dose=41.42))[0].kind == "repeated-value"


def test_single_precision_makes_no_other_codes():
    table = shifted_sites(3, 100).assign(dose=lambda table: (table["dose"].clip(-2, 2).round() + 3) / 10)
    assert ew.fit(read_clinic(table), "linear", **ONCE).monitor(table.astype({"dose": "float32"})) == []


def test_an_npz_file_is_judged_by_its_domains(tmp_path):
    table = shifted_sites(4, 100)
    x, domain = table[["dose", "age"]].to_numpy(copy=True), table["site"].to_numpy(str)
    model = ew.fit(ew.read(x=x, y=table["cost"], domain=domain), "linear", **ONCE)
    x[domain == "s2", 0] /= 100
    np.savez(tmp_path / "new.npz", x=x, domain=domain)
    assert model.monitor(tmp_path / "new.npz")[0].message.startswith("At 's2': 0 is about")


def test_a_few_rows_get_a_warning_and_none_a_refusal(model):
    with pytest.warns(UserWarning, match="fewer than 10 rows"):
        assert model.monitor(NEW[:1]) == []
    with pytest.raises(ew.InputError, match="no rows"):
        model.monitor(NEW[:0])
    with pytest.raises(ew.InputError, match="needs columns that are not there"):
        model.monitor(pd.DataFrame({"other": range(20)}))


def test_blocks_leave_a_bounded_sample_that_is_the_same_wherever_they_end(model, monkeypatch):
    def sample(size):
        kept = site_sample.SiteSample(model.schema)
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            kept.add(Table.of(part, Dialect()))
        return pd.DataFrame(kept.columns).assign(site=kept.sites)

    rows = pd.concat([sites(2, 2000), NEW[:40]])
    monkeypatch.setattr(site_sample, "MOST_ROWS", 1000)
    pd.testing.assert_frame_equal(sample(700), whole := sample(5000))
    assert whole["site"].value_counts().tolist() == [480, 480, 40]


def test_the_status_the_text_and_the_page(folder, cli):
    NEW.to_csv("fine.csv", index=False)
    FAULTS["divided"][0].to_csv("wrong.csv", index=False)
    fine, wrong = (cli("monitor --out page.html", folder, name) for name in ("fine.csv", "wrong.csv"))
    assert (fine.status, wrong.status, cli("monitor", folder, "absent.csv").status) == (0, 1, 2)
    assert fine.out.startswith("No findings")
    assert "other-units: dose is about" in wrong.out
    assert "dose is about" in Path("page.html").read_text("utf-8")
    Path("mine.html").write_text("my notes")
    for out in ("mine.html", "fine.csv"):
        assert cli("monitor --out", out, folder, "fine.csv").status == 2
    assert Path("mine.html").read_text() == "my notes"


@pytest.mark.parametrize(
    ("typical", "usual", "said"),
    [
        (6.2, 240, "38.67"),
        (170, 77, "pounds"),
        (0.05, 52, "1,000"),
        (98.4, 36.9, "°F"),
        (1.7, 168, "is 100."),
        (5, 1, ""),
    ],
)
def test_the_likely_factor(typical, usual, said):
    found = likely_factor(typical, usual, 0.03)
    assert said in found
    assert bool(found) == bool(said)


@pytest.mark.parametrize("marks", [{}, {"chol": 0}])
def test_clevelands_faults_after_training_on_the_other_hospitals(marks, real_data):
    table = pd.read_csv(real_data("tables/heart.csv"))
    new = table[table["hospital"] == "cleveland"]
    model = ew.fit(table.drop(new.index), "linear", target="disease", domain="hospital", na=marks, **ONCE)
    changes = [{}, {"chol": np.nan, "fbs": np.nan}, {"chol": new["chol"] / 38.67}, {"cp": new["cp"] - 1}]
    for change in changes:
        assert {name for each in model.monitor(new.assign(**change)) for name in each.columns} == set(change)


@pytest.fixture(scope="module")
def relying_on_the_date():
    table = sites(6)
    table["ill"] = table["ill"].where(table["seen"] < "2020-02-05", "yes")
    return ew.fit(read_clinic(table), "linear", **ONCE)


@pytest.mark.parametrize("filler", ["1900-01-01", "1970-01-01", "2099-12-31", "2020-01-15"])
def test_a_date_that_stands_for_a_missing_one_is_named(filler, model, relying_on_the_date):
    rows = NEW.assign(seen=NEW["seen"].where(NEW.index % 4 == 0, pd.Timestamp(filler)))
    for each in [relying_on_the_date, *([] if filler[:3] == "202" else [model])]:
        (finding,) = [found for found in each.monitor(rows) if found.columns]
        assert finding.columns == ("seen",)
        assert filler in finding.message


@pytest.mark.parametrize("seen", [NEW["seen"] + pd.Timedelta(days=900), pd.Timestamp("2021-03-04")])
def test_later_dates_are_no_finding_even_if_they_are_one_day(seen, model):
    assert model.monitor(NEW.assign(seen=seen)) == []


@pytest.mark.parametrize(("count", "sites_with_a_scanner"), [(5, 1), (40, 4)])
def test_trainings_own_rows_have_no_findings_where_a_category_names_the_site(count, sites_with_a_scanner):
    table = shifted_sites(count, 100, spread=3)
    table["scanner"] = [f"model {n}" for n in table.index // (100 * sites_with_a_scanner)]
    assert ew.fit(read_clinic(table, "cost"), "linear", **ONCE).monitor(table) == []
