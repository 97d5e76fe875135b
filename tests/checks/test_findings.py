"""`check` finds each trap, and nothing in clean data."""

import json

import numpy as np
import pandas as pd
import pytest
from problems import clinic_table, read_clinic

import elsewhere as ew
from elsewhere.checks.sample import FAULTS

N = 1200
NOISE = np.random.default_rng(9).normal(size=N)
COUNTS = np.random.default_rng(9).poisson(3, N)


def clean(seed=0, rows=N // 4):
    table, rng = clinic_table(rows=rows, seed=seed), np.random.default_rng([seed, 1])
    return table.assign(
        visits=rng.poisson(1, len(table)),
        spent=np.where(rng.random(len(table)) < 0.5, 0, rng.lognormal(3, 1, len(table))),
        salary=rng.lognormal(10, 1, len(table)).round(),
        rating=rng.integers(-1, 2, len(table)),
        born=pd.Timestamp("1950") + pd.to_timedelta(rng.integers(20_000, size=len(table)), "D"),
    )


def found(data):
    return {(finding.kind, *finding.columns) for finding in ew.check(data)}


@pytest.mark.parametrize("target", ["ill", "cost"])
@pytest.mark.parametrize(("seed", "rows"), [(0, 60), (1, 60), (2, 300), (3, 300), (4, 6000)])
def test_clean_data_raises_no_alarm(seed, rows, target):
    assert ew.check(read_clinic(clean(seed, rows), target)) == []


def test_rows_of_discrete_columns_are_no_duplicates():
    assert found(read_clinic(clean()[["site", "ward", "rating", "ill", "cost"]])) == set()


def at(table, site):
    return table["site"] == site


@pytest.mark.parametrize(
    ("target", "trap", "kind"),
    [
        ("ill", lambda t: t["cost"], "leak"),
        ("ill", lambda t: t["ill"].map({"yes": "treated", "no": "sent home"}), "leak"),
        ("ill", lambda t: t["dose"].where(t["ill"] == "yes") * 0 + NOISE, "leak"),
        ("ill", lambda t: ((t["ill"] == "yes") * (1 + COUNTS % 3)).where(NOISE < 1.5), "leak"),
        ("ill", lambda t: t["cost"].where(NOISE > 0.5), "leak"),
        ("ill", lambda t: t["ill"].where(NOISE < 1, "not recorded"), "leak"),
        ("cost", lambda t: np.log(t["cost"]).where(NOISE < 1), "leak"),
        ("cost", lambda t: np.log(t["cost"]).where(NOISE < 1, 4.6), "leak"),
        ("cost", lambda t: np.log(t["cost"]), "leak"),
        ("cost", lambda t: t.index + 1000, "identifier"),
        ("cost", lambda t: t.index.map("P{:05}".format), "identifier"),
        ("cost", lambda t: (t.index // 3).map("P{:05}".format), "identifier"),
        ("ill", lambda t: np.where(COUNTS == 0, -999, NOISE), "disguised-missing"),
        ("ill", lambda t: np.where(COUNTS == 0, -200, 1000 + 200 * NOISE), "disguised-missing"),
        ("ill", lambda t: np.where(at(t, "c"), 0, 240 + 40 * NOISE), "disguised-missing"),
        ("ill", lambda t: np.where(NOISE > 1, 99, COUNTS % 3), "disguised-missing"),
        ("ill", lambda t: NOISE + 5 * at(t, "b"), "reveals-domain"),
        ("ill", lambda t: np.where(at(t, "b"), "Siemens", "GE"), "reveals-domain"),
        ("ill", lambda t: np.where(at(t, "b") & (COUNTS > 1), np.nan, NOISE), "missing-pattern"),
        ("ill", lambda t: NOISE + (t["ill"] == "yes") * np.where(at(t, "d"), -1, 1), "changing-relation"),
        ("cost", lambda t: NOISE + t["dose"] * at(t, "a"), "changing-relation"),
    ],
)
def test_a_trap_is_found_with_its_column_and_only_a_fault_gets_advice(target, trap, kind):
    (finding,) = ew.check(read_clinic(clean().assign(trap=trap), target))
    assert (finding.kind, finding.columns) == (kind, ("trap",))
    assert "trap" in finding.message
    assert any(advice in finding.fix for advice in ("drop=['trap']", "na=['trap=")) == (kind in FAULTS)


def test_a_cause_whose_levels_differ_by_site_is_no_changing_relation():
    """As with warfarin: the middle genotype is high against one site's others, and low against another's."""
    table, rng = clean(), np.random.default_rng(0)
    copies = rng.binomial(2, np.where(at(table, "a"), 0.9, 0.2))
    table = table.assign(genotype=np.array(["G/G", "A/G", "A/A"])[copies], cost=table["cost"] - 30 * copies)
    assert ("changing-relation", "genotype") not in found(read_clinic(table, "cost"))


def test_a_few_values_at_many_sites_are_no_identifier_and_mostly_zeros_are_not_missing():
    table = clinic_table([f"site {n}" for n in range(60)], rows=20)
    table = table.assign(
        race=np.array(list("abcdef"))[COUNTS % 6], loss=np.where(NOISE > 1.9, 1500 + 100 * NOISE, 0)
    )
    assert not {kind for kind, *_ in found(read_clinic(table))} & {"identifier", "disguised-missing"}


def test_an_ordinary_difference_in_base_rates_is_no_finding():
    table = clean(rows=3000)
    assert found(read_clinic(table.assign(ill=table["cost"] > 103 + 10 * at(table, "a")))) == set()


@pytest.mark.parametrize("known", [COUNTS >= 0, COUNTS > 2])
def test_a_sum_is_found_among_other_columns(known):
    table = clean().assign(fee=50 * NOISE.round(2), rest=lambda t: (t["cost"] - t["fee"]).where(known))
    (finding,) = ew.check(read_clinic(table, "cost"))
    assert finding.message.endswith("it is fee + rest.")
    assert finding.fix.endswith("drop=['fee', 'rest']")


def test_a_sum_stops_training():
    table = clean().assign(fee=50 * NOISE.round(2), rest=lambda t: t["cost"] - t["fee"])
    with pytest.raises(ew.InputError, match=r"drop=\['fee', 'rest'\].*keep="):
        ew.fit(read_clinic(table, "cost"), "linear")


def test_wild_marks_for_missing_get_an_option_that_works():
    table = clean().assign(trap=np.r_[9999, 123456, NOISE[2:]])
    (finding,) = ew.check(read_clinic(table))
    assert (finding.kind, finding.fix.endswith("na=['trap=9999']")) == ("wild-value", True)
    assert "123456" not in str(finding)
    assert "na=" not in ew.check(read_clinic(table, na=["trap=9999"]))[0].fix


def test_shifted_labels_tiny_domains_and_duplicates():
    table = clean()
    assert found(read_clinic(table[~at(table, "a") | (table["ill"] == "no")])) >= {
        ("label-shift", "ill"),
        ("tiny-class", "ill"),
    }
    assert found(read_clinic(table[290:])) == {("tiny-domain", "site")}
    assert ("label-shift", "cost") in found(
        read_clinic(table.assign(cost=table["cost"] + 30 * at(table, "a")), "cost")
    )
    within, across = ew.check(read_clinic(pd.concat([table, table[:7], table[:3].assign(site="b")])))
    assert within.message.startswith("7 rows repeat an earlier row of their domain")
    assert across.message.startswith("3 rows repeat a row of another domain")


def test_the_command_and_compare_tell_the_same(cli):
    clean(rows=60).to_csv("t.csv", index=False)
    line = "t.csv --target ill --domain site"
    assert cli(f"check {line} --drop cost").out.endswith("Findings: none.\n")
    assert "--drop cost" in cli(f"check {line}").out
    compared = cli(f"compare {line} --methods linear --trials 1 --jobs 1 --test-domain a")
    assert compared.err.index("cost alone gives ill away") < compared.err.index("Searching")
    assert "Do not trust these scores yet: the target seems to leak through cost" in " ".join(
        compared.out.split()
    )
    assert json.loads(cli("report run --format json").out)["findings"] == json.loads(
        cli(f"check {line} --json").out
    )


def test_the_real_tables_traps(real_data):
    heart = ew.read(real_data("tables/heart.csv"), target="disease", domain="hospital")
    said = " ".join(map(str, ew.check(heart)))
    for trap in (
        "all of 'switzerland'",
        "na=['chol=0']",
        "na=['trestbps=0']",
        "36% in 'hungarian' to 93% in 'switzerland'",
        "'switzerland' has 8 of class 'no'",
    ):
        assert trap in said
    bike = ew.read(real_data("tables/bike-sharing/hour.csv"), target="cnt", domain="season")
    assert found(bike) >= {("leak", "casual", "registered"), ("identifier", "instant")}
    seoul = ew.read(
        real_data("tables/seoul-bike/SeoulBikeData.csv"),
        target="Rented Bike Count",
        domain="Seasons",
        drop="Date",
    )
    assert "in time: Winter, Spring, Summer, Autumn" in " ".join(map(str, ew.check(seoul)))
    wine = ew.read(sorted(real_data("tables/wine-quality").glob("*.csv")), target="quality")
    assert "1,177 rows repeat an earlier row" in " ".join(map(str, ew.check(wine)))


def test_a_wide_table_shows_progress_and_its_one_trap(capsys, monkeypatch):
    monkeypatch.setattr("elsewhere.checks.QUICK_CELLS", 100 * N)
    monkeypatch.setattr("elsewhere.checks.shifts.BATCH_CELLS", 100 * N)
    table = clean().assign(trap=lambda t: NOISE + (t["ill"] == "yes") * np.where(at(t, "d"), -1.5, 1.5))
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(N, 350))).add_prefix("gene ")
    (finding,) = ew.check(read_clinic(noise.join(table)))
    assert (finding.kind, finding.columns) == ("changing-relation", ("trap",))
    assert "Checking" in capsys.readouterr().err
