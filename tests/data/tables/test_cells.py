"""Cells mean the same by every way into the package, and a refusal lists all that is at fault."""

import datetime
import shlex

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from problems import QUICK, clinic_table, read_clinic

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
    model = ew.Classifier("linear").fit(table[["x"]], table["y"], table["d"]).model_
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
    model = ew.fit(data, "linear", **QUICK)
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


def test_totals_are_left_out_whatever_they_are_called():
    table = clinic_table(rows=15)
    clean = read_clinic(table, "cost")
    sums = pd.DataFrame([table.sum(numeric_only=True)]).assign(site="Yhteensä")
    by_site = [
        part
        for site, rows in table.groupby("site")
        for part in (rows, pd.DataFrame([rows.sum(numeric_only=True)]).assign(site=f"{site} Total"))
    ]
    for parts in ([table, sums], by_site):
        data = read_clinic(pd.concat(parts), "cost")
        assert data.fingerprint == clean.fingerprint
        assert "Left out as totals: row" in data.overview()


def test_a_last_row_that_matches_the_sums_by_chance_stays():
    signs = [1, -1] * 5 + [1, 1]
    table = pd.DataFrame({"a": signs, "b": signs, "y": [0, 1] * 6, "d": list("pq") * 6})
    assert len(ew.read(table, target="y", domain="d")) == 12


def test_a_domain_that_is_given_once_holds_for_its_group():
    table = clinic_table(rows=15).assign(patient=np.arange(60) // 3)
    once = table.assign(site=table["site"].where(table.index % 3 == 0))
    assert read_clinic(once, group="patient").fingerprint == read_clinic(table, group="patient").fingerprint
    with pytest.raises(ew.InputError, match=r"Rows 2, 3, 5, .* and 30 more have no 'site'.*--group"):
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
    study = ew.compare(table, "linear", test_domains="a,b", **typed, **QUICK)
    assert study.scores.equals(ew.compare(spelled, "linear", test_domains=["a", "b"], **QUICK).scores)
    table.to_csv(tmp_path / "t.csv", index=False)
    assert ew.check(tmp_path / "t.csv", **typed) == ew.check(spelled)
    with pytest.raises(ew.InputError, match="target= in Python"):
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


def read_lines(tmp_path, **files):
    for name, lines in files.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(lines) + "\n", "utf-8")
    return sorted(tmp_path.glob("*.csv"))


HEADER, *BODY = ["site,x,cost,ill", *(f"{'abc'[n % 3]},{n + 1},{n * 7 % 11}.5,{n % 2}" for n in range(30))]
STRAYS = {
    "a-footnote": [HEADER, *BODY, "Total,465,166,15", "", "Source: registry,,,"],
    "statistics": [HEADER, *BODY, "Mean,15.5,5.5,0.5", "SD,8.8,3.2,0.5", "Max,30,10.5,1", "All sites,,,15"],
    "a-total-on-top": [HEADER, "Total (n=30),,,15", *BODY],
    "subtotals": [HEADER, *BODY[:10], "Total,55,57,5", *BODY[10:], "Total,410,110,10", "Total,465,167,15"],
    "a-long-preamble": [*(f"setting {n},{n}" for n in range(90)), HEADER, *BODY],
    "dressed-sums": [HEADER, *BODY, 'Kaikki,"$465.00",,15'],
    "a-joined-file": [HEADER, *BODY[:9], f"\ufeff{HEADER}", *BODY[9:]],
    "labels-below": [HEADER, "Site,X value,Cost in euros,Ill", *BODY],
    "labels-above": ["Site,X value,Cost in euros,Ill", HEADER, *BODY],
}


@pytest.mark.parametrize("lines", STRAYS.values(), ids=STRAYS)
def test_rows_that_are_no_data_are_left_out_and_told(lines, tmp_path):
    clean, messy = (read_clinic(path) for path in read_lines(tmp_path, a=[HEADER, *BODY], b=lines))
    assert messy.fingerprint == clean.fingerprint
    assert len(messy.notes) > len(clean.notes)


@pytest.mark.parametrize("domain", ["site", None])
def test_a_last_row_with_the_diagnosis_all_stays(domain, tmp_path):
    lines = [f"kind,{HEADER}", *(f"AML,{row}" for row in BODY), "ALL,a,3,1.5,1"]
    assert len(ew.read(read_lines(tmp_path, a=lines, b=lines[:-1]), target="ill", domain=domain)) == 61


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        (
            [HEADER, *BODY, "site,cost,x,ill", *BODY],
            "Row 31 of a.csv .* is a header with the columns in another",
        ),
        (
            [HEADER, *BODY[:5], 'a,1,"big,0', *BODY[5:9], 'b,2,5 in",1', *BODY[9:]],
            "quotation mark that is left",
        ),
        (["site x ill cost", "a 1 0 2", "b 2 1 3", "b  1 3 "], "row 3 has 3"),
        ([HEADER, "a,58:30,1,0", "b,1:02:11,1,1"], "both 58:30 and 1:02:11"),
    ],
    ids=["another-order", "a-stray-quote", "a-gap-among-spaces", "minutes-or-hours"],
)
def test_what_would_lose_or_shift_cells_is_refused(lines, said, tmp_path):
    with pytest.raises(ew.InputError, match=said):
        read_clinic(read_lines(tmp_path, a=lines))


@pytest.mark.parametrize(
    ("first", "second", "said", "options", "value"),
    [
        ("80%", "80", "has % in some files", None, None),
        ("80%", "0.8", None, {}, 0.8),
        ('"1.234,5"', "1.234", "'x' in b.csv has '1.234'.*--decimal", {"decimal": "."}, 1.234),
    ],
)
def test_files_that_write_a_column_differently(first, second, said, options, value, tmp_path):
    files = read_lines(tmp_path, a=["x,y", f"{first},0"], b=["x,y", f"{second},1"])
    if said:
        with pytest.raises(ew.InputError, match=said):
            ew.read(files, target="y")
    if options is not None:
        assert ew.read(files, target="y", **options).x["x"][1] == value


def test_a_total_resection_is_no_total():
    table = clinic_table()
    table.insert(0, "resection", ["total", "subtotal", "partial"] * 80)
    assert len(read_clinic(table)) == 240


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
