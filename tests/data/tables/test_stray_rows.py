"""Titles, further headers and totals are left out only if their cells prove that they are no data."""

import numpy as np
import pandas as pd
import pytest
from problems import clinic_table, read_clinic

import elsewhere as ew
from elsewhere.data.tables.dialect import Dialect
from elsewhere.data.tables.table import Table


def read_lines(tmp_path, lines, **options):
    (tmp_path / "t.csv").write_text("\n".join(lines) + "\n", "utf-8")
    return ew.read(tmp_path / "t.csv", **{"target": "outcome", "domain": "site"} | options)


HEADER = "site,age,dose,outcome"
BODY = [f"{'abc'[n % 3]},{n % 5 + 1},{n * 7 % 4 + 1},{['no', 'yes'][n % 2]}" for n in range(60)]
QUESTIONS = "Where are you?,How old are you?,What dose?,Did it work?"
IMPORT_IDS = ",".join(f'"{{""ImportId"":""QID{n}""}}"' for n in range(4))
SURVEYS = {
    "qualtrics": [HEADER, QUESTIONS, IMPORT_IDS, *BODY],
    "two-exports": [HEADER, QUESTIONS, IMPORT_IDS, *BODY[:20], HEADER, QUESTIONS, IMPORT_IDS, *BODY[20:]],
    "questions-alone": [HEADER, QUESTIONS, *BODY],
    "surveymonkey": [HEADER, "Response,Open-Ended Response,Response,Response", *BODY],
}


@pytest.mark.parametrize("lines", SURVEYS.values(), ids=SURVEYS)
def test_a_surveys_further_headers_are_left_out_and_told(lines, tmp_path):
    clean, data = read_lines(tmp_path, [HEADER, *BODY]), read_lines(tmp_path, lines)
    assert data.fingerprint == clean.fingerprint
    assert any("header" in note for note in data.notes)
    frame = pd.read_csv(tmp_path / "t.csv")
    if len(frame) < 64:
        assert ew.read(frame, target="outcome", domain="site").fingerprint == clean.fingerprint
    else:
        with pytest.raises(ew.InputError, match="header"):
            ew.read(frame, target="outcome", domain="site")


def test_a_second_header_above_words_alone_is_refused(tmp_path):
    body = [f"{'abc'[n % 3]},{['agree', 'disagree'][n // 2 % 2]},{n % 2 * 'un'}well" for n in range(30)]
    with pytest.raises(ew.InputError, match=r"Row 1 .*Where.* second header"):
        read_lines(tmp_path, ["site,view,outcome", "Where?,Do you agree?,How are you?", *body])


@pytest.mark.parametrize("header", ["airbag,dead", "Airbag,Dead"])
def test_a_row_that_equals_the_header_is_data_if_each_name_is_a_value(header, tmp_path):
    rows = ["none,alive"] * 9 + ["none,dead", "airbag,alive", "airbag,dead"] + ["none,alive"] * 20
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("\n".join([header, *rows]))
    data = ew.read(tmp_path, target="dead")
    assert (len(data), data.y.sum()) == (64, 4)


def test_a_value_that_is_the_targets_name_does_not_become_the_header(tmp_path):
    table = pd.DataFrame({"dose": np.arange(40) / 4, "dead": np.where(np.arange(40) == 9, "dead", "alive")})
    for name in "ab":
        table.to_csv(tmp_path / f"{name}.csv")
    assert len(ew.read(tmp_path, target="dead")) == 80


@pytest.mark.parametrize("last", ["SD,3,2,yes", "Max,5,4,yes", "N,1,1,no", "Total Care,2,2,no"])
def test_a_site_of_one_row_is_no_total(last, tmp_path):
    assert len(read_lines(tmp_path, [HEADER, *BODY, last])) == 61


@pytest.mark.parametrize("last", ["Total,170,140,yes", "Median,3,2,yes"])
def test_a_total_that_does_not_add_up_is_refused(last, tmp_path):
    with pytest.raises(ew.InputError, match=r"Row 61 .* looks like a row of totals"):
        read_lines(tmp_path, [HEADER, *BODY, last])


def test_subtotals_within_their_sites_are_left_out_or_refused(tmp_path):
    lines = ["site,ward,beds,outcome"]
    for n, site in enumerate("abcd"):
        lines += [f"{site},east,{n + 1},1.5", f"{site},west,7,{n}.25", f"{site},Total,{n + 8},{n + 1}.75"]
    assert len(read_lines(tmp_path, lines)) == 8
    with pytest.raises(ew.InputError, match=r"Row 14 .* looks like a row of totals"):
        read_lines(tmp_path, [*lines, "e,east,3,2.5", "e,Total,3,2.5"])


def test_a_word_for_a_total_is_data_in_a_whole_row_of_a_sites_file(tmp_path):
    for name in "ab":
        rows = [f"{['Partial', 'None'][n % 2]},{n},{n % 2}" for n in range(20)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["resection,age,outcome", *rows, "Total,7,1"]))
    assert len(ew.read(tmp_path, target="outcome")) == 42


def test_a_first_row_with_one_cell_is_no_title_in_a_file_without_a_header(tmp_path):
    (tmp_path / "t.csv").write_text("5,,\n1,2,3\n4,5,6\n")
    assert len(Table.read([tmp_path / "t.csv"], Dialect(columns=list("abc")))) == 3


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


def test_a_total_resection_is_no_total():
    table = clinic_table()
    table.insert(0, "resection", ["total", "subtotal", "partial"] * 80)
    assert len(read_clinic(table)) == 240


def write_files(tmp_path, **files):
    for name, lines in files.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(lines) + "\n", "utf-8")
    return sorted(tmp_path.glob("*.csv"))


NAMES, *ROWS = ["site,x,cost,ill", *(f"{'abc'[n % 3]},{n + 1},{n * 7 % 11}.5,{n % 2}" for n in range(30))]
STRAYS = {
    "a-footnote": [NAMES, *ROWS, "Total,465,166,15", "", "Source: registry,,,"],
    "statistics": [NAMES, *ROWS, "Mean,15.5,5.5,0.5", "SD,8.8,3.2,0.5", "Max,30,10.5,1", "All sites,,,15"],
    "a-total-on-top": [NAMES, "Total (n=30),,,15", *ROWS],
    "subtotals": [NAMES, *ROWS[:10], "Total,55,57,5", *ROWS[10:], "Total,410,110,10", "Total,465,167,15"],
    "a-long-preamble": [*(f"setting {n},{n}" for n in range(90)), NAMES, *ROWS],
    "dressed-sums": [NAMES, *ROWS, 'Kaikki,"$465.00",,15'],
    "a-joined-file": [NAMES, *ROWS[:9], f"\ufeff{NAMES}", *ROWS[9:]],
    "labels-below": [NAMES, "Site,X value,Cost in euros,Ill", *ROWS],
    "labels-above": ["Site,X value,Cost in euros,Ill", NAMES, *ROWS],
}


@pytest.mark.parametrize("lines", STRAYS.values(), ids=STRAYS)
def test_rows_that_are_no_data_are_left_out_and_told(lines, tmp_path):
    clean, messy = (read_clinic(path) for path in write_files(tmp_path, a=[NAMES, *ROWS], b=lines))
    assert messy.fingerprint == clean.fingerprint
    assert len(messy.notes) > len(clean.notes)


@pytest.mark.parametrize("domain", ["site", None])
def test_a_last_row_with_the_diagnosis_all_stays(domain, tmp_path):
    lines = [f"kind,{NAMES}", *(f"AML,{row}" for row in ROWS), "ALL,a,3,1.5,1"]
    assert len(ew.read(write_files(tmp_path, a=lines, b=lines[:-1]), target="ill", domain=domain)) == 61


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        (
            [NAMES, *ROWS, "site,cost,x,ill", *ROWS],
            "Row 31 of a.csv .* is a header with the columns in another",
        ),
        (
            [NAMES, *ROWS[:5], 'a,1,"big,0', *ROWS[5:9], 'b,2,5 in",1', *ROWS[9:]],
            "quotation mark that is left",
        ),
        (["site x ill cost", "a 1 0 2", "b 2 1 3", "b  1 3 "], "row 3 has 3"),
        ([NAMES, "a,58:30,1,0", "b,1:02:11,1,1"], "both 58:30 and 1:02:11"),
    ],
    ids=["another-order", "a-stray-quote", "a-gap-among-spaces", "minutes-or-hours"],
)
def test_what_would_lose_or_shift_cells_is_refused(lines, said, tmp_path):
    with pytest.raises(ew.InputError, match=said):
        read_clinic(write_files(tmp_path, a=lines))
