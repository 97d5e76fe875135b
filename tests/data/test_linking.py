"""An identifier is no input, and links the rows that share it. A real predictor is left alone."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from problems import ONCE, clinic_table, read_clinic

import elsewhere as ew

N = 600
ROW, RNG = np.arange(N), np.random.default_rng(0)
SHUFFLED, DRAWN = RNG.permutation(N), RNG.random(N)


def read(name, values, **options):
    return read_clinic(clinic_table(rows=N // 4).assign(**{name: values}), **options)


def written(pattern, numbers):
    return [pattern.format(number) for number in numbers]


@pytest.mark.parametrize(
    ("name", "values", "groups"),
    [
        ("mrn", written("MRN{}", 7919 * SHUFFLED), None),
        ("code", ["".join(RNG.choice(list("abcdefgh"), 12)) for _ in ROW], None),
        ("Unnamed: 0", 3 * ROW, None),
        ("instant", ROW + 1, None),
        ("nhs", 4_000_000_000 + 7919 * SHUFFLED, None),
        ("line", ROW % 150, None),
        ("PatientID", 977 * (ROW // 6), 100),
        ("patient", ROW // 50, 12),
        ("patient_name", written("Ann B. Smith{}", ROW // 2), 300),
        ("paciente", ROW // 3, 200),
        ("who", written("P{:04}", SHUFFLED // 6), 100),
    ],
)
def test_an_identifier_is_no_input_and_its_rows_are_a_group(name, values, groups):
    data = read(name, values)
    assert list(data.schema.columns) == ["dose", "age", "ward"]
    assert data.overview().count(name) == 1
    assert len(set(data.subject)) == (groups or N)
    assert data.schema.group == (name if groups else None)
    kept = read(name, values, keep=name)
    assert name in kept.schema.columns
    assert kept.group is None


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("income", np.sort(RNG.lognormal(10, 1, N).round())),
        ("price", RNG.integers(100_000, 900_000, N)),
        ("NO", RNG.integers(200, size=N)),
        ("heat_index", RNG.integers(60, 130, N)),
        ("admission_type_id", ROW % 8),
        ("subject", np.array(["maths", "art", "history"])[ROW % 3]),
        ("subject", written("about the order {} of last week", SHUFFLED)),
        ("sample", DRAWN),
        ("diagnosis", [f"{'ABCDE'[code % 5]}{code}" for code in RNG.zipf(1.3, N) % 400]),
        ("town", written("town {}", SHUFFLED % 60)),
        ("variety", written("V{:03}", SHUFFLED % 40)),
        ("day", ROW % 150),
        ("clinic", written("clinic {}", ROW // 30)),
    ],
)
def test_a_real_predictor_stays_an_input(name, values):
    data = read(name, values)
    assert name in data.schema.columns
    assert data.group is None


def test_at_tiny_sites_a_value_is_unique_by_chance():
    table = clinic_table([f"site {n}" for n in range(75)], rows=8).assign(pulse=RNG.integers(50, 140, N))
    assert "pulse" in read_clinic(table).schema.columns


@pytest.mark.parametrize("options", [{}, {"drop": "id"}, {"categorical": "id"}])
def test_an_id_that_recurs_at_every_site_is_held_out_even_if_it_is_dropped(options):
    table = clinic_table(rows=150).assign(id=ROW % 150, ill=DRAWN[ROW % 150] < 0.5)
    read = partial(ew.read, table.drop(columns="cost"), target="ill", domain="site", **options)
    data = read()
    assert "id" not in data.schema.columns
    assert data.is_in_several_domains.all()
    assert read(group="none").group is None


@pytest.mark.parametrize(("usual", "other"), [("{}", "{:04}"), ("pt{}", "PT{}"), ("pt{}", "Pt-{:03}")])
def test_an_id_is_the_same_however_a_site_spells_it(usual, other):
    data = read("patient", written(usual, ROW[:450] % 150) + written(other, ROW[:150]), group="patient")
    assert len(set(data.subject)) == 150


def test_of_several_identifiers_the_person_is_the_group():
    table = clinic_table(rows=150).assign(doctor_id=ROW // 15, visit_id=ROW // 2, patient_id=ROW // 6)
    data = read_clinic(table)
    assert (data.schema.group, data.identifiers) == ("patient_id", ("doctor_id", "visit_id", "patient_id"))


def test_an_array_of_people_in_an_npz_is_the_group(tmp_path):
    np.savez(tmp_path / "a.npz", x=DRAWN[:, None], y=ROW % 2, domain=ROW // 150, subject=ROW // 30)
    assert len(set(ew.read(tmp_path / "a.npz").subject)) == 20


def test_a_model_does_not_ask_for_the_identifier(table):
    model = ew.fit(read_clinic(table.assign(mrn=written("M{}", table.index))[:120]), "linear", **ONCE)
    assert len(model.predict(table)) == len(table)


def test_only_identifiers_or_too_few_people_are_refused(table):
    with pytest.raises(ew.InputError, match=r"but identifiers: id.*keep="):
        ew.read(pd.DataFrame({"id": ROW, "site": ROW % 2, "y": DRAWN}), target="y", domain="site")
    with pytest.raises(ew.InputError, match="only 4 groups"):
        ew.compare(read_clinic(table.assign(person=table["site"]), group="person"), "linear", **ONCE)


@pytest.mark.parametrize(
    ("target", "leak"),
    [
        ("ill", lambda table: table["ill"].map({"yes": "treated", "no": "sent home"})),
        ("ill", lambda table: table["dose"].where(table["ill"] == "yes")),
        ("cost", lambda table: np.log(table["cost"])),
    ],
)
def test_a_column_that_restates_the_target_stops_the_run_before_it_claims_a_folder(
    target, leak, table, tmp_path
):
    table = table.assign(after=leak)
    with pytest.raises(ew.InputError, match=r"drop\W+after.*keep\W+after"):
        ew.compare(read_clinic(table, target), "linear", out=tmp_path / "run", **ONCE)
    assert not (tmp_path / "run").exists()
    kept = read_clinic(table[:120], target, keep="after")
    assert "after" in ew.fit(kept, "constant", **ONCE).schema.columns
