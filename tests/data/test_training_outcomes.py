"""Events, horizons, exposures, levels and weights are read as the user meant them, or refused by name."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import elsewhere as ew

rng = np.random.default_rng(0)
DIED = rng.random(120) < 0.6
TABLE = pd.DataFrame(
    {"site": list("abc") * 40, "dose": rng.normal(size=120), "y": rng.exponential(300, 120).round() + 1}
)
GRADES = np.array(["mild", "moderate", "severe"])[np.arange(120) // 40]


def read(table=TABLE, **options):
    return ew.read(table, **{"target": "y", "domain": "site"} | options)


def followed(event, censored, name="status", **options):
    return read(TABLE.assign(**{name: np.where(DIED, event, censored)}), event=name, **options)


@pytest.mark.parametrize(
    ("event", "censored"),
    [
        (1, 0),
        (1.0, 0.0),
        (2, 1),
        (True, False),
        ("Yes", "No"),
        ("Dead", "Alive"),
        ("Ausfall", "censored"),
        ("relapse", "no relapse"),
        ("1:Recurred/Progressed", "0:DiseaseFree"),
    ],
)
def test_an_event_is_found_where_its_labels_prove_it(event, censored):
    data = followed(event, censored)
    assert data.y["event"].tolist() == DIED.tolist()
    assert data.y["time"].tolist() == TABLE["y"].tolist()
    assert list(data.schema.columns) == ["dose"]
    assert data.notes[1].startswith(f"Events: {DIED.sum()}, where status is")


@pytest.mark.parametrize(
    ("event", "censored", "name"),
    [
        ("discharged", "admitted", "status"),
        ("alive", "lost", "status"),
        ("D", "C", "status"),
        (0, 1, "CNSR"),
        ("no", "yes", "is_alive"),
        (1, 2, "censored"),
        (3, 4, "status"),
    ],
)
def test_without_proof_it_asks_for_the_event(event, censored, name):
    with pytest.raises(ew.InputError, match=f"Nothing proves.*positive='{str(event).lower()}'"):
        followed(event, censored, name)
    assert followed(event, censored, name, positive=event).y["event"].tolist() == DIED.tolist()


def test_a_two_that_ends_every_longest_follow_up_is_not_taken_for_the_event():
    table = TABLE.assign(y=TABLE["y"].clip(upper=400), died=np.where(TABLE["y"] < 400, 1, 2))
    with pytest.raises(ew.InputError, match="Nothing proves"):
        read(table, event="died")
    assert read(table.assign(died=3 - table["died"]), event="died").schema.positives == ("2",)


def test_a_third_state_is_refused_unless_the_events_are_listed():
    table = TABLE.assign(status=np.arange(120) // 40)
    with pytest.raises(ew.InputError, match=r"third state: 0, 1, 2.*competing"):
        read(table, event="status")
    assert read(table, event="status", positive="1,2").y["event"].sum() == 80
    assert "competing event" in read(table, event="status", positive=2).overview()


def test_value_labels_give_the_event_and_the_order_of_levels(tmp_path):
    table = TABLE.assign(status=DIED.astype(float), grade=np.arange(120.0) // 40 + 1)
    labels = {"status": {0: "well", 1: "ill"}, "grade": {1: "slight", 2: "marked", 3: "grave"}}
    pyreadstat.write_sav(table, path := tmp_path / "rows.sav", variable_value_labels=labels)
    assert read(path, event="status").y["event"].tolist() == DIED.tolist()
    assert read(path, target="grade", task="ordinal", event="none").target.classes == (
        "slight",
        "marked",
        "grave",
    )
    assert read(path, target="grade", levels="3,2,1", event="none").target.classes == (
        "grave",
        "marked",
        "slight",
    )


def test_ties_a_time_of_zero_a_site_without_events_and_missing_cells_are_read():
    status = pd.Series(np.where(TABLE["site"] == "c", 0, DIED), dtype=float).mask(TABLE.index == 5)
    data = read(TABLE.assign(y=(TABLE["y"] // 100).mask(TABLE.index == 7), status=status), event="status")
    assert (len(data), data.y["time"].min()) == (118, 0)
    assert "Rows left out for having no target: 2." in data.notes


def test_the_horizon_is_said_if_it_was_chosen():
    data = followed(1, 0)
    assert f"The horizon is {data.target.horizons[0]:g}, which most" in data.overview()
    named = followed(1, 0, horizon="365, 90")
    assert named.target.horizons == (365, 90)
    assert "The horizon is" not in named.overview()


def changed(column, value):
    """The table with a valid `column`, but for its third row."""
    values = TABLE["y"] if column == "y" else pd.Series(np.ones(120))
    return TABLE.assign(**{"e": DIED, column: values.mask(TABLE.index == 2, value)})


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (changed("y", -4), {"event": "e"}, "'y' is negative"),
        (TABLE.assign(e=0), {"event": "e"}, "No row has an event"),
        (TABLE.assign(e=DIED), {"event": "y", "target": "e"}, "different values.*time goes in target"),
        (TABLE.assign(e=DIED, y="2020-01-05"), {"event": "e"}, "holds dates"),
        (TABLE.assign(e=DIED, y=pd.to_timedelta(TABLE["y"], "D")), {"event": "e"}, "holds durations"),
        (TABLE.assign(e=DIED), {"event": "e", "horizon": "1y"}, "horizon is a positive number"),
        (TABLE.assign(e=DIED), {"event": "e", "horizon": 1e6}, "horizon"),
        (TABLE.assign(e=DIED), {"event": "e", "task": "count"}, "different kinds of outcome"),
        (TABLE, {"horizon": 365}, "needs event="),
        (TABLE, {"task": "survival"}, "needs event="),
        (TABLE, {"event": "y"}, "the event and also the target"),
        (changed("y", -4), {"task": "count"}, "'y' has negative values, such as -4"),
        (changed("y", 2.5), {"task": "count"}, "fractions, such as 2.5.*exposure="),
        (changed("n", 0), {"exposure": "n"}, "'n' is zero beside a count in row 3"),
        (changed("n", -1), {"exposure": "n"}, "exposure 'n' is negative in row 3"),
        (changed("n", np.nan), {"exposure": "n"}, "exposure 'n' is missing in row 3"),
        (changed("w", -1), {"weight": "w"}, "weight 'w' is negative in row 3"),
        (changed("w", np.nan), {"weight": "w"}, "weight 'w' is missing in row 3"),
        (changed("w", np.inf), {"weight": "w"}, "'w'"),
        (changed("w", 1e6), {"weight": "w"}, "so uneven.*row 3"),
        (TABLE.assign(w=0), {"weight": "w"}, "zero in every row"),
        (TABLE.assign(w="heavy"), {"weight": "w"}, "heavy"),
        (TABLE.assign(y=GRADES), {"task": "ordinal"}, "do not show their order.*levels="),
        (TABLE.assign(y=GRADES), {"levels": "mild,severe"}, "not among the levels: moderate"),
        (TABLE.assign(y=GRADES), {"levels": "mild,mild,moderate,severe"}, "each level once"),
        (TABLE.assign(y=["a", "b", "a;b"] * 40), {"task": "ordinal"}, "several labels in one cell"),
        (TABLE, {"target": ["y", "dose"]}, "one target"),
        (TABLE, {"target": "y,dose"}, "one target"),
    ],
)
def test_refusals_name_their_cause(table, options, message):
    with pytest.raises(ew.InputError, match=message):
        read(table, **options)


def test_rows_that_cannot_count_are_left_out_with_a_note():
    table = changed("w", 0).assign(n=np.where(TABLE.index == 4, 0, 2), y=np.arange(120) % 4)
    data = read(table.drop(columns="e"), weight="w", exposure="n")
    assert (data.target.name, list(data.schema.columns)) == ("count", ["dose"])
    assert set(range(120)) - set(data.row_numbers) == {2, 4}
    assert {f"Rows left out since their {role} is zero: 1." for role in ("weight", "exposure")} < {
        *data.notes
    }


@pytest.mark.parametrize(
    ("y", "options", "levels"),
    [
        (GRADES, {"levels": "Severe, moderate, mild"}, ("severe", "moderate", "mild")),
        (GRADES, {"levels": ["none", "mild", "moderate", "severe"]}, ("none", "mild", "moderate", "severe")),
        (
            pd.Categorical(GRADES, ["severe", "mild", "moderate"], ordered=True),
            {},
            ("severe", "mild", "moderate"),
        ),
        ([10, 9, -1] * 40, {"task": "ordinal"}, (-1, 9, 10)),
    ],
)
def test_levels_keep_their_order(y, options, levels):
    data = read(TABLE.assign(y=y), **options)
    assert (data.target.name, data.target.classes) == ("ordinal", levels)
    assert data.target.labels(data.y).tolist() == list(y)


def test_of_two_levels_the_higher_is_positive():
    target = read(TABLE.assign(y=np.where(DIED, "high", "low")), levels="low,high").target
    assert (target.name, target.classes[target.positive]) == ("classification", "high")


def test_arrays_have_their_companions_as_arrays():
    x, weight = TABLE[["dose"]].assign(weight=70 + TABLE["dose"]), 1 + DIED
    data = ew.read(x=x, y=TABLE["y"], domain=TABLE["site"], event=DIED, weight=weight, horizon=100)
    assert (data.y["event"].tolist(), data.weight.tolist()) == (DIED.tolist(), weight.tolist())
    assert data.schema.weight not in data.schema.columns
    assert ew.read(x=x, y=data.y, domain=TABLE["site"]).y.tolist() == data.y.tolist()
    with pytest.raises(ew.InputError, match="exposure must have one value for each"):
        ew.read(x=x, y=TABLE["y"], domain=TABLE["site"], exposure=weight[1:])


def test_a_second_target_in_an_array_is_refused_by_name():
    with pytest.raises(ew.InputError, match="one target"):
        ew.read(x=TABLE[["dose"]], y=np.c_[DIED, ~DIED], domain=TABLE["site"])
