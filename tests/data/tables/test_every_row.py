"""The rows that are read are the rows that were written, unless their cells prove that they are no data."""

import csv
import os

import numpy as np
import pandas as pd
import pytest

import elsewhere as ew
from elsewhere.data.tables import columnar, delimited, packed_files
from elsewhere.data.tables.dialect import Dialect
from elsewhere.data.tables.table import Table

CASES = int(os.environ.get("ELSEWHERE_CASES", 8))
NAMES = ["site", "kind", "note", "count", "dose", "dead"]
WORDS = [*NAMES, "Total", "Subtotal", "Grand total", "total knee", "Mean", "Sum", "All", "SD", "Max", "#1"]
QUOTED = ['"Hi" he said', '"never closed', 'a "b" c', "it's", "'tis so"]
AWKWARD = ['5 in"', '"whole"', "a, b; c", "two\nlines", 'a,"b"\nc,d']


def awkward_table(rng, words):
    """Return a table whose cells are its columns' names, words for totals, and small numbers that add up."""
    n = rng.integers(30, 70)
    table = pd.DataFrame(
        {
            "site": rng.choice(["site", "Total", "All", "north"], 3, replace=False)[rng.permutation(n) % 3],
            "kind": rng.choice([*rng.choice(WORDS, 2), "kind"], n),
            "note": rng.choice(words, n),
            "count": rng.integers(4, size=n),
            "dose": rng.integers(1, 6, size=n),
            "dead": np.array(["dead", "alive"])[rng.permutation(n) % 2],
        }
    )
    inputs = rng.choice(NAMES[1:-1], rng.integers(1, 5), replace=False)
    return table[rng.permutation(["site", "dead", *inputs])]


def unquoted(table, path):
    rows = [table.columns, *table.astype(str).to_numpy()]
    path.write_text("".join("\t".join(row) + "\n" for row in rows))


def joined(table, path):
    path.write_text(table[:11].to_csv(index=False) + table[11:].to_csv(index=False))


WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "semicolons": lambda table, path: table.to_csv(path, index=False, sep=";", quoting=csv.QUOTE_ALL),
    "unnamed-index": lambda table, path: table.to_csv(path, sep="\t"),
    "titled": lambda table, path: path.write_text("Our patients\n\n" + table.to_csv(index=False)),
    "unquoted": unquoted,
    "joined": joined,
    "xlsx": lambda table, path: table.to_excel(path, index=False, engine="openpyxl"),
    "json": lambda table, path: table.to_json(path, orient="records", lines=True),
    "parquet": lambda table, path: table.to_parquet(path, row_group_size=20),
}


@pytest.mark.parametrize("form", WRITERS)
def test_the_rows_that_are_read_are_those_that_were_written(form, tmp_path, monkeypatch):
    for case in range(CASES):
        rng, path = np.random.default_rng([case, len(form)]), tmp_path / f"rows{case}"
        table = awkward_table(rng, WORDS + 2 * QUOTED + 2 * AWKWARD * (form != "unquoted"))
        if form == "joined" and not (table != table.columns).all().any():
            continue  # a repeat of this header could as well be a row
        others = table[(table != table.columns).any(axis=1)]
        if not (others == table.columns).any().all():
            table = others  # nothing would tell those rows from repeats of the header
        WRITERS[form](table, path)
        data = ew.read(path, target="dead", domain="site")
        assert np.array(data.target.classes)[data.y].tolist() == table["dead"].tolist(), case
        assert np.array(data.domains)[data.domain].tolist() == table["site"].tolist(), case
        for name in {"count", "dose"} & {*table}:
            assert data.x[name].tolist() == table[name].tolist(), case
        with monkeypatch.context() as patch:
            patch.setattr(packed_files, "LARGE_BYTES", 1)
            patch.setattr(delimited, "BLOCK_BYTES", 400)
            for module in (delimited, columnar):
                patch.setattr(module, "BLOCK_CELLS", 60)
            blocks = [block.cells for block in Table.blocks([path], Dialect(expected=list(table)))]
        read = pd.concat(blocks)[list(table)].astype(str)
        assert read.to_numpy().tolist() == table.astype(str).to_numpy().tolist(), case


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


def notes_with(changed):
    notes = [changed.get(n, f"note {n}") for n in range(30)]
    rows = [f"{'abc'[n % 3]}\t{note}\t{['no', 'yes'][n % 2]}" for n, note in enumerate(notes)]
    return ["site\tnote\toutcome", *rows]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ({4: '"one', 20: '"two'}, None),
        ({4: '"one'}, None),
        ({29: '"Stop" she said'}, None),
        ({4: "'a\tb'", 5: "'it''s'", 6: "it's"}, {4: "a b", 5: "it's", 6: "it's"}),
        ({4: r'"say \"a\tb\""'.replace(r"\t", "\t")}, {4: 'say "a b"'}),
    ],
    ids=["two-strays", "one-stray", "a-quotation", "single-quotes", "backslashes"],
)
def test_quotes_that_break_the_standard_lose_no_row(written, meant, tmp_path):
    notes = read_lines(tmp_path, notes_with(written), text="note").x["note"]
    assert notes.tolist() == [(meant or written).get(n, f"note {n}") for n in range(30)]


@pytest.mark.parametrize("end", [5, 20])
def test_rows_between_two_quotes_that_make_a_cell_are_refused(end, tmp_path):
    with pytest.raises(ew.InputError, match="quotation mark that is left open, before 'one"):
        read_lines(tmp_path, notes_with({4: '"one', end: '5 in"'}))
