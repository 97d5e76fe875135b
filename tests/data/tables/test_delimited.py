"""Delimited text gives the rows that were written, in any usual character set and way of quoting."""

import csv

import numpy as np
import pandas as pd
import pytest
from fuzzing import CASES
from problems import clinic_table, read_clinic

import elsewhere as ew
from elsewhere.data.tables import columnar, delimited, line_splitting, packed_files
from elsewhere.data.tables.dialect import Dialect
from elsewhere.data.tables.table import Table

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
    for case in range(CASES // 2):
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


@pytest.fixture(params=["small", "large"])
def cells_of(request, tmp_path, monkeypatch):
    """Read a file's cells, once as it is and once in the blocks of a large file."""
    if request.param == "large":
        monkeypatch.setattr(packed_files, "LARGE_BYTES", 1)
        monkeypatch.setattr(delimited, "BLOCK_BYTES", 64)

    def read(content, **options):
        (tmp_path / "rows").write_bytes(content.encode() if isinstance(content, str) else content)
        blocks = Table.blocks([tmp_path / "rows"], Dialect(**options))
        return pd.concat(block.cells for block in blocks).to_numpy().tolist()

    return read


@pytest.mark.parametrize("title", ["", "Our patients\n\n"])
def test_rows_with_more_or_fewer_empty_cells_keep_their_places(title, cells_of):
    rng = np.random.default_rng(0)
    rows = [[str(n), rng.choice(["x", "two\nlines"])] for n in range(200)]
    ends = [",\n", *rng.choice([",\n", "\n", ",,,\n", ",\n\n", ",\n  \n"], 149), *["\n"] * 50]
    lines = (f'{number},"{note}"{end}' for (number, note), end in zip(rows, ends, strict=True))
    assert cells_of(f"{title}n,note\n{''.join(lines)}\x1a") == rows


@pytest.mark.parametrize(("last", "count"), [("1", 1), ("1,2,3", 3), ("1,2,,4", 4)])
def test_a_late_row_with_other_cells_is_refused_by_its_number(last, count, cells_of):
    with pytest.raises(ew.InputError, match=f"row 101 has {count}"):
        cells_of("a,b\n" + "1,2,\n" * 100 + last)


@pytest.mark.parametrize("gap", ["", " "], ids=["standard", "spaced"])
def test_a_long_cell_is_read_whatever_the_callers_limit_which_stays(gap, tmp_path):
    (tmp_path / "rows").write_text(f'n,note\n1,{gap}"{"a" * 600_000}"\n2,b\n')
    usual = csv.field_size_limit(100)
    try:
        notes = Table.read([tmp_path / "rows"], Dialect()).column("note").tolist()
    finally:
        left = csv.field_size_limit(usual)
    assert (notes, left) == (["a" * 600_000, "b"], 100)


def test_a_row_that_is_longer_than_a_block_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 64)
    (tmp_path / "rows").write_text(f"n,note\n1,a\n2,{'a' * 200}\n")
    with pytest.raises(ew.InputError, match="more than 64 bytes"):
        Table.read([tmp_path / "rows"], Dialect())


@pytest.mark.parametrize(
    ("last", "cell"), [("lost,1", "lost"), ("0.50,1,", "0.50")], ids=["a-word", "uneven"]
)
def test_decimals_keep_their_spelling_if_a_late_row_is_not_plain(last, cell, tmp_path, monkeypatch):
    monkeypatch.setattr(packed_files, "LARGE_BYTES", 1)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1024)

    def column(text):
        (tmp_path / "rows").write_text(text)
        return Table.read([tmp_path / "rows"], Dialect(as_written=[])).column("x").tolist()

    assert column(plain := "x,y\n" + "0.10,1\n" * 40) == [0.1] * 40
    assert column(plain + last) == [*["0.10"] * 40, cell]


def test_a_small_western_file_may_end_with_the_mark_of_dos(cells_of):
    assert cells_of(b"a,b\r\n1,s\xfcd\r\n\x1a") == [["1", "süd"]]


@pytest.mark.parametrize("encoding", [None, "utf-8", "ascii"])
def test_a_late_byte_in_another_character_set_is_refused(encoding, cells_of, monkeypatch):
    monkeypatch.setattr(packed_files, "DETECTED_BYTES", 100)
    monkeypatch.setattr(line_splitting, "HEAD_CHARACTERS", 100)
    with pytest.raises(ew.InputError, match="encoding="):
        cells_of(b"a,b\n" + b"1,%b\n" % (b"x" * 40) * 250 + b"2,s\xfcd\n", encoding=encoding)


def test_a_line_may_be_longer_than_any_cell(tmp_path):
    names = [f"{'a long name ' * 150}{n}" for n in range(100)]
    pd.DataFrame([[1] * 100, [2] * 100], columns=names).to_csv(tmp_path / "wide.csv", index=False)
    assert ew.read(tmp_path / "wide.csv", target=names[0], domain=names[1]).x.shape == (2, 98)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("word", ["é", "süd", "Ærø", "5 €", "œuf"])
def test_a_small_file_in_a_usual_character_set(word, encoding, tmp_path):
    (tmp_path / "rows").write_text(f"d,x,y\na,1,{word}\nb,2,0\n", encoding)
    data = ew.read(tmp_path / "rows", target="y", domain="d")
    assert data.target.classes == ("0", word)
    guesses = [note for note in data.notes if "encoding=" in note]
    assert len(guesses) == (encoding == "cp1252")
    assert all("Windows-1252" in note and repr(word.split()[-1]) in note for note in guesses)


def test_an_accent_far_into_a_file(tmp_path):
    (tmp_path / "rows").write_text("d,x,y\n" + f"a,{'x' * 999},no\n" * 2000 + "b,2,sí\n", "cp1252")
    assert ew.read(tmp_path / "rows", target="y", domain="d").target.classes == ("no", "sí")


def test_a_named_character_set_is_for_the_files_that_are_no_unicode(cli, tmp_path):
    table = clinic_table(rows=15).replace({"yes": "阳性", "no": "阴性", "east": "东"})
    table[:30].to_csv("a.csv", index=False)
    table[30:].to_csv("b.csv", index=False, encoding="gbk")
    assert "b.csv is not Unicode" in read_clinic(["a.csv", "b.csv"]).overview()
    assert read_clinic(["a.csv", "b.csv"], encoding="gbk").fingerprint == read_clinic(table).fingerprint
    cli("fit a.csv b.csv --target ill --drop cost --encoding gbk --method linear --trials 1 --jobs 1")
    assert "--encoding" in cli("predict model b.csv").err
    assert cli("predict model b.csv --encoding gbk").err == ""


@pytest.mark.parametrize(
    ("encoding", "said"), [(None, "encoding='gbk'"), ("utf-8", "not text in utf-8"), ("klingon", "Unknown")]
)
def test_text_that_cannot_be_decoded_is_refused_with_the_option(encoding, said, tmp_path):
    (tmp_path / "rows").write_text("d,x,y\na,1,はい。\nb,2,いいえ。\n", "shift-jis")
    with pytest.raises(ew.InputError, match=said):
        ew.read(tmp_path / "rows", target="y", domain="d", encoding=encoding)
