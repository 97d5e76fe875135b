"""Cells mean the same by every way into the package, and a refusal lists all that is at fault."""

import datetime
import shlex

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from problems import ONCE, clinic_table, read_clinic

import elsewhere as ew

DAYS = pd.to_datetime(["2020-03-14 08:30", "2021-04-19 01:41"]).astype("datetime64[s]").tolist()
COLUMNS = {
    "month-first": (["03/14/2020 08:30", "04/19/2021 01:41"], DAYS),
    "postgres": (["2020-03-14 08:30:00.25+01", "2021-04-19 01:41:00+02"], DAYS),
    "sas": (["14MAR2020:08:30:00", "19APR2021:01:41:00"], DAYS),
    "zoned": (pd.DatetimeIndex(DAYS).tz_localize("Asia/Tokyo"), DAYS),
    "arrow-days": (pd.array(DAYS, pd.ArrowDtype(pa.date32())), [day.normalize() for day in DAYS]),
    "python-days": ([day.date() for day in DAYS], [day.normalize() for day in DAYS]),
    "dollars": (["$71,437.20", "($5.00)"], [71437.2, -5]),
    "limits": (["<0.01", "0.5", "> 99.5", "≤2"], [0.01, 0.5, 99.5, 2]),
    "mostly-limits": (["<0.01", "<0.01", "<0.01", "0.5"], [0.01, 0.01, 0.01, 0.5]),
    "durations": (pd.to_timedelta(["90s", "1 day"]), [90, 86400]),
    "durations-as-text": (["0 days 00:01:30", "1 days 00:00:00"], [90, 86400]),
    "python-durations": (np.array([datetime.timedelta(0, 90), datetime.timedelta(1)], object), [90, 86400]),
    "leading-zeros": (["042", "0042", "42"], ["042", "0042", "42"]),
    "padded-decimals": (["07.5", "10.25"], [7.5, 10.25]),
    "codes-among-numbers": (["1", "2", "4ER-", "3"], ["1", "2", "4ER-", "3"]),
    "padded-and-signed": (["-05", "03"], [-5, 3]),
    "titres": (["1:20", "1:40", "1:80"], ["1:20", "1:40", "1:80"]),
    "grades": (["1", "1-", "2"], ["1", "1-", "2"]),
    "iso-durations": (["P3D", "PT5M"], [259_200, 300]),
    "a-sheets-own-shares": (np.array([0.5, "60%"], object), [0.5, 0.6]),
    "bands": (["<18", ">65", "<18"], ["<18", ">65", "<18"]),
    "bytes": ([b"caf\xc3\xa9", b"tea"], ["café", "tea"]),
}


def with_column(cells):
    x = pd.Series(cells).take(np.arange(24) % len(cells)).reset_index(drop=True)
    return pd.DataFrame({"x": x, "y": np.arange(24) % 2, "d": np.arange(24) // 12})


@pytest.mark.parametrize(("cells", "values"), COLUMNS.values(), ids=COLUMNS)
def test_a_column_is_the_same_for_read_arrays_estimators_and_predict(cells, values):
    table = with_column(cells)
    data = ew.read(table, target="y", domain="d")
    assert data.x["x"][: len(values)].tolist() == values
    assert ew.read(x=table[["x"]], y=table["y"], domain=table["d"]).x.equals(data.x)
    model = ew.Classifier("linear", trials=1).fit(table[["x"]], table["y"], table["d"]).model_
    assert model.schema.columns == data.schema.columns
    assert np.array_equal(model.predict_proba(table), model.predict_proba(data))


@pytest.mark.parametrize(
    ("kind", "note"),
    [
        ("limits", "Read cells beyond a limit as that limit: x (<0.01)."),
        ("leading-zeros", "Read as categories, since they have leading zeros: x."),
        ("codes-among-numbers", "Read as categories, since they have codes among a few numbers: x."),
        ("durations", "Read as durations, in seconds: x."),
    ],
)
def test_what_was_assumed_is_noted(kind, note):
    assert note in ew.read(with_column(COLUMNS[kind][0]), target="y", domain="d").notes


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["1,0", "2,0", "3,0"], (1, 2, 3)),
        (["0", "1", "2", ">2"], ("0", "1", "2", ">2")),
        (["1", "2", "3", "3a"], ("1", "2", "3", "3a")),
        (["<5", ">=5"], ("<5", ">=5")),
        ([b"yes", b"no"], ("no", "yes")),
        (pd.array([1, None, 0], "Int64"), (0, 1)),
        (["$1.50", "$2.25", "$3.10"], ()),
    ],
)
def test_a_target_is_scored_as_it_was_read(cells, classes):
    table = with_column(cells).assign(y=range(24))
    data = ew.read(table, target="x", domain="d")
    assert data.target.classes == classes
    model = ew.fit(data, "linear", **ONCE)
    assert model.evaluate(table).equals(model.evaluate(data))


def test_one_refusal_lists_every_fault_with_options_that_mend_them(cli):
    table = clinic_table().astype(object).assign(**{"tags, all": [[1]] * 240, "day": "2024-01-31"})
    table.loc[[3, 9], "dose"], table.loc[5, "dose"], table.loc[7, "age"] = "n.d.", "lost", "1e999"
    table.loc[0, "cost"], table.loc[2, "day"] = "pending", "soon"
    table.to_json("t.json", orient="records")
    command = "check t.json --target cost --domain site"
    said = cli(command).err
    for fault in ("'pending' in row 1", "'n.d.' in rows 4, 10", "'lost' in row 6", "'1e999' in row 8"):
        assert fault in said
    assert "'soon' in row 3" in said
    mended = cli(command, *shlex.split(said.split("or add:")[1]))
    assert (mended.status, "239 rows" in mended.out) == (0, True)


def test_a_domain_that_is_given_once_holds_for_its_group():
    table = clinic_table(rows=15).assign(patient=np.arange(60) // 3)
    once = table.assign(site=table["site"].where(table.index % 3 == 0))
    assert read_clinic(once, group="patient").fingerprint == read_clinic(table, group="patient").fingerprint
    with pytest.raises(ew.InputError, match=r"Rows 2, 3, 5, .* and 30 more have no 'site'.*group"):
        read_clinic(once)
    once.loc[1, "site"] = "b"
    with pytest.raises(ew.InputError, match="Row 3 has no 'site'"):
        read_clinic(once, group="patient")


def test_rows_with_no_group_are_counted():
    table = clinic_table(rows=15).assign(patient=pd.Series(range(0, 60, 3), range(0, 60, 3)))
    assert "Rows with no patient: 40 of 60." in read_clinic(table, group="patient").overview()


def test_rows_with_no_target_keep_their_numbers_and_tell_the_notation():
    table = with_column(["01/02/2020"]).astype(object)
    table.loc[0] = ["25/12/2020", None, None]
    data = ew.read(table, target="y", domain="d")
    assert data.x["x"].to_dict() == dict.fromkeys(range(1, 24), pd.Timestamp("2020-02-01"))


def test_python_takes_what_a_person_would_type(tmp_path):
    table = clinic_table().assign(chol=[0, 200, -1] * 80, **{"a,b": 1})
    typed = {"target": "ill", "domain": "site", "drop": "cost, age", "na": {"chol": [0, -1]}}
    spelled = ew.read(table, **typed | {"drop": ["cost", "age"], "na": ["chol=0", "chol=-1"]})
    assert ew.read(table, **typed).fingerprint == spelled.fingerprint
    assert spelled.x["chol"].isna().sum() == 160
    assert "a,b" not in ew.read(table, **typed | {"drop": "a,b"}).x
    study = ew.compare(table, "linear", test_domains="a,b", **typed, **ONCE)
    assert study.scores.equals(ew.compare(spelled, "linear", test_domains=["a", "b"], **ONCE).scores)
    table.to_csv(tmp_path / "t.csv", index=False)
    assert ew.check(tmp_path / "t.csv", **typed) == ew.check(spelled)
    with pytest.raises(ew.InputError, match="target="):
        ew.check(tmp_path / "t.csv")
    with pytest.raises(ew.InputError, match="already read"):
        ew.fit(spelled, target="ill")
    with pytest.raises(TypeError, match="'trails'"):
        ew.fit(spelled, trails=1)


def test_indices_in_other_orders_are_refused(recwarn):
    table = clinic_table().sample(frac=1, random_state=0)
    x, y, site = table[["dose"]], table["ill"], table["site"]
    ew.read(x=x, y=y, domain=site.to_numpy())
    assert not recwarn
    with pytest.raises(ew.InputError, match=r"y.loc\[x.index\].*by position"):
        ew.read(x=x, y=y.sort_index(), domain=site)
    with pytest.raises(ew.InputError, match="not in the same order"):
        ew.Classifier("linear").fit(x, y, domains=site.sort_index())
    with pytest.warns(UserWarning, match="paired by position"):
        ew.read(x=x, y=y.set_axis(y.index + 1), domain=site.to_numpy())


def test_very_long_text_and_half_an_emoji(tmp_path):
    (tmp_path / "t.json").write_text(
        with_column(["\N{BULLET}", "b"]).to_json(orient="records").replace("2022", "d83d")
    )
    with_column(["a" * 200_000, "b"])[10:14].to_csv(tmp_path / "t.csv")
    found = [ew.read(tmp_path / name, target="y", domain="d").x["x"][0] for name in ("t.json", "t.csv")]
    assert found == ["\\ud83d", "a" * 200_000]


def test_padded_amounts_stay_numbers():
    table = pd.DataFrame(
        {"x": ["07", *map(str, range(20, 79))], "y": [f"{7 * n:04}" for n in range(60)], "d": 1}
    )
    data = ew.read(table, target="y", domain="d")
    assert (data.x["x"][0], data.y[1]) == (7, 7)


@pytest.mark.parametrize(
    ("cells", "mark"),
    [
        (np.array([-99.9, 1.5], np.float32), -99.9),
        (["-99,90", "1,5"], "-99,9"),
        (pd.to_datetime(["1900-01-01", "2020-01-01"]), "1900-01-01"),
        (["01/01/1900", "31/01/2020"], "1900-01-01"),
    ],
)
def test_a_mark_finds_its_cells_in_any_form(cells, mark):
    data = ew.read(with_column(cells), target="y", domain="d", na={"x": mark})
    assert data.x["x"].isna().tolist() == [True, False] * 12


def test_arrays_keep_their_mask_and_their_own_y_and_have_no_total():
    x, labels = np.arange(12.0).reshape(6, 2), {"y": [0, 1] * 3, "domain": list("aaabbb")}
    assert ew.read(x=np.ma.masked_equal(x, 4), **labels).x.isna().sum().tolist() == [1, 0]
    data = ew.read(x=pd.DataFrame(x, columns=["y", "z"]), **labels, na={"y": 0})
    assert (len(data), data.x["y"].count()) == (6, 5)
    with pytest.raises(ew.InputError, match="looks like a total"):
        ew.read(x=x, **labels | {"domain": [*"aaabb", "Total"]})
