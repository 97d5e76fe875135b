"""A file as people save it gives the data of the frame that was saved."""

import gzip
import io
import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from problems import ONCE, clinic_table, read_clinic

import elsewhere as ew


def saved_table():
    table = clinic_table(rows=15).replace("east", "entrée")
    days = pd.Timestamp("2019-12-20") + pd.to_timedelta(np.arange(60) * 7 % 45, "D")
    return table.assign(income=np.arange(60) * 25_000.25 - 5000, share=np.arange(60) / 200, seen=days)


@pytest.fixture
def table():
    return saved_table()


@pytest.fixture(scope="module")
def from_frame():
    return read_clinic(saved_table())


def csv(table, **options):
    return table.to_csv(index=False, lineterminator="\n", **options)


def german(table):
    income = table["income"].map("{:,.2f} €".format).str.translate(str.maketrans(",.", ".,"))
    return csv(table.assign(income=income), sep=";", decimal=",", date_format="%d.%m.%Y")


def zipped(text):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("t.csv", text)
    return content.getvalue()


def workbook(table, **options):
    content = io.BytesIO()
    with pd.ExcelWriter(content, engine="openpyxl") as writer:
        table.to_excel(writer, index=False, startrow=3, startcol=1, **options)
        writer.book.active["A1"] = "Clinics, 2020"
    return content.getvalue()


def dated(form):
    return lambda t: csv(t, date_format=form)


FORMS = {
    "csv": csv,
    "parquet": lambda t: t.to_parquet(),
    "xlsx": workbook,
    "xlsx-with-marks": lambda t: workbook(t, na_rep="n/a"),
    "json-lines": lambda t: t.to_json(orient="records", lines=True, date_format="iso"),
    "json": lambda t: t.to_json(orient="records", indent=1, date_format="iso"),
    "gzip": lambda t: gzip.compress(csv(t).encode()),
    "zstd": lambda t: pa.compress(csv(t).encode(), "zstd", asbytes=True),
    "zip": lambda t: zipped(csv(t)),
    "tabs": lambda t: csv(t, sep="\t"),
    "german": german,
    "quoted-decimal-commas": lambda t: csv(t, decimal=","),
    "accounting": lambda t: csv(t.assign(income=[f"${v:,}" if v > 0 else f"(${-v:,})" for v in t["income"]])),
    "swiss": lambda t: csv(t.assign(income=t["income"].map("{:_}".format).str.replace("_", "'"))),
    "french": lambda t: csv(
        t.assign(income=[f"{v:_}".translate(str.maketrans("_.", "\u202f,")) for v in t["income"]]),
        sep=";",
        decimal=",",
    ),
    "percent": lambda t: csv(t.assign(share=t["share"].map("{:.1%}".format))),
    "bom-crlf": lambda t: csv(t).replace("\n", "\r\n").encode("utf-8-sig"),
    "old-mac": lambda t: csv(t).replace("\n", "\r"),
    "utf-16": lambda t: csv(t, sep="\t").encode("utf-16"),
    "latin-1": lambda t: csv(t).encode("latin-1"),
    "quoted": lambda t: csv(t, quoting=1),
    "spaces": lambda t: csv(t, quoting=1).replace('","', '", " '),
    "marks": lambda t: csv(t, na_rep=" N/A "),
    "title": lambda t: "Clinics\nExported by: Ann, on Monday\n\n" + csv(t),
    "padded-title": lambda t: "Clinics,,,,,,,,\nExported:,Monday,,,,,,,\n,,,,,,,,\n" + csv(t),
    "comments": lambda t: ("# a remark  \n" * 20 + csv(t)).replace("\n", "\r\n"),
    "long-preamble": lambda t: "# a remark\n" * 70 + csv(t),
    "sep-line": lambda t: "sep=;\n" + csv(t, sep=";"),
    "empty-edges": lambda t: "\n" + csv(t).replace("\n", ",,\n") + ",,,,,,,\n\n",
    "trailing-comma-in-rows": lambda t: csv(t).replace("\n", ",\n").replace("seen,", "seen"),
    "two-files-joined": lambda t: csv(t[:20]) + csv(t[20:]),
    "case-in-labels": lambda t: csv(t.assign(ill=t["ill"].mask(t.index % 5 == 0, t["ill"].str.upper()))),
    "day-first": dated("%d/%m/%Y"),
    "month-first": dated("%m/%d/%y"),
    "year-first": dated("%Y/%m/%d"),
    "excel-months": dated("%d-%b-%y"),
    "in-words": dated("%A, %B %d, %Y"),
    "with-a-zone": dated("%Y-%m-%dT%H:%M:%S+02:00"),
    "twelve-hours": dated("%m/%d/%Y %I:%M %p"),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_file_reads_as_the_frame_that_was_saved(table, from_frame, tmp_path, form):
    content = form(table)
    (tmp_path / "t.data").write_bytes(content.encode() if isinstance(content, str) else content)
    from_file = read_clinic(tmp_path / "t.data")
    pd.testing.assert_frame_equal(from_file.x, from_frame.x, check_exact=True)
    assert from_file.fingerprint == from_frame.fingerprint
    assert from_file.schema.columns["seen"] == "date"


def test_each_file_has_its_own_notation_and_case(table, tmp_path):
    (tmp_path / "clinic_a.csv").write_text(csv(table[:30].drop(columns="site")), "utf-8")
    header, rest = german(table[30:].drop(columns="site")).split("\n", 1)
    (tmp_path / "clinic_b.csv").write_text(f"{header.upper()}\n{rest}", "utf-8")
    data = ew.read(sorted(tmp_path.iterdir()), target="ill", drop="cost")
    assert data.domains == ("a", "b")
    assert data.x.equals(read_clinic(table).x)
    assert "Read with ',' as the decimal mark in clinic_b.csv: dose, age, income, share." in data.notes
    assert "Read as dates, day-first in clinic_b.csv: seen." in data.notes


def test_libsvm_files_of_different_widths(tmp_path):
    (tmp_path / "a.svm").write_text("# made by hand\n+1 1:0.5 3:2\n-1\n" * 15)
    (tmp_path / "b.svm").write_text("-1 2:-1e-1\n+1 3:4 7:1 # odd\n" * 15)
    data = ew.read(sorted(tmp_path.iterdir()))
    assert data.target.classes == (-1, 1)
    assert data.x.iloc[[0, 1, 30, 31]][list("1237")].to_numpy().tolist() == [
        [0.5, 0, 2, 0],
        [0] * 4,
        [0, -0.1, 0, 0],
        [0, 0, 4, 1],
    ]
    assert ew.fit(data, "linear", **ONCE).predict(tmp_path / "a.svm").tolist() == [1, -1] * 15


def test_several_sheets_and_damaged_files_are_explained(table, tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        table[:5].to_excel(writer, sheet_name="old", index=False)
        table.to_excel(writer, sheet_name="new", index=False)
    with pytest.raises(ew.InputError, match=r"several sheets: old, new.*sheet="):
        read_clinic(tmp_path / "t.xlsx")
    assert len(read_clinic(tmp_path / "t.xlsx", sheet="new")) == 60
    for content, message in [
        (gzip.compress(csv(table).encode())[:-20], "cut off"),
        (workbook(table)[:-200], "cut off"),
        (f"{json.dumps({'a': 1})}\n{{'a'".encode(), "Line 2 of .* is not JSON"),
        (b'[\n{"a": 1},\n{"a": 2 3}\n]', "Line 3 of .* is not JSON"),
        (csv(table, header=False).encode(), "columns="),
    ]:
        (tmp_path / "t").write_bytes(content)
        with pytest.raises(ew.InputError, match=message):
            read_clinic(tmp_path / "t")


def test_positive_makes_two_classes_of_many(table):
    table["ill"] = np.arange(60) % 4
    data = read_clinic(table, positive="1,2,3")
    assert (data.target.classes, data.y.tolist()) == (("no", "yes"), [0, 1, 1, 1] * 15)
    model = ew.fit(data, "constant", **ONCE)
    assert model.evaluate(table).equals(model.evaluate(data))
    assert model.evaluate(table)["auroc"].tolist() == [0.5] * 4


def test_predict_reads_any_spelling_and_flags_what_training_never_saw(table, tmp_path):
    (tmp_path / "t.csv").write_text(csv(table, date_format="%d/%m/%Y"), "utf-8")
    model = ew.fit(read_clinic(tmp_path / "t.csv"), "linear", **ONCE)
    expected = model.predict_proba(table)
    (tmp_path / "new.csv").write_text(german(table.iloc[:, ::-1]).upper(), "utf-8")
    assert np.array_equal(model.predict_proba(tmp_path / "new.csv"), expected)
    with pytest.warns(UserWarning, match="Taking 'day-first', as in training"):
        assert model.predict_proba(table[2:3].assign(seen="03/01/2020")) == pytest.approx(expected[2:3])
    table.loc[4:23, "ward"], table.loc[[1, 7], "dose"] = "annex", 90
    with pytest.warns(UserWarning, match="such as") as doubts:
        model.predict(table)
    dose, ward = (str(doubt.message) for doubt in doubts)
    assert dose.startswith("dose is far outside the")
    assert dose.endswith("in rows 2, 8, such as 90.0.")
    assert ward.startswith("ward is a category that training")
    assert ward.endswith("in rows 5, 6, 7, 8, 9 and 15 more, such as annex.")


def test_a_label_does_not_become_a_formula(cli, table):
    table.replace({"yes": "=1+1", "no": "-"}).to_csv("t.csv", index=False)
    cli("fit t.csv --target ill --domain site --drop cost --method linear --trials 1 --jobs 1 --out m")
    printed = cli("predict m t.csv")
    assert set(pd.read_csv(io.StringIO(printed.out))["prediction"]) == {"'=1+1", "-"}
    assert "that a spreadsheet would run" in printed.err
    assert cli("predict m t.csv --out p.xlsx").status == 0
    cells = {(cell.value, cell.data_type) for cell in openpyxl.load_workbook("p.xlsx").active["A"]}
    assert cells == {("prediction", "s"), ("=1+1", "s"), ("-", "s")}


def test_the_four_raw_heart_files_are_heart_csv(real_data):
    clean = ew.read(real_data("tables/heart.csv"), target="disease", domain="hospital")
    files = sorted(real_data("tables/heart-disease").glob("processed.*"))
    raw = ew.read(files, columns=[*clean.x.columns, "disease"], target="disease", positive="1,2,3,4")
    assert (raw.domains, raw.target) == (clean.domains, clean.target)
    assert np.array_equal(raw.row_hashes, clean.row_hashes)
    assert np.array_equal(raw.domain, clean.domain)
