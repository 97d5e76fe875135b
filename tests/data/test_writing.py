"""`predict` writes the format that is asked for, changes no cell, and replaces only its own files."""

import csv
import io
import json
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from problems import ONCE, clinic_table, read_clinic
from python_calamine import CalamineWorkbook

import elsewhere as ew
from elsewhere.data import writing
from elsewhere.data.writing import write_predictions

NOON = pd.Timestamp("2024-03-01 12:00", tz="Asia/Tokyo")
CELLS = {  # each column's first cell, and the text that says what it is
    "return": ("ok\r=1+1", "ok\r=1+1"),
    "escapes": ("\x1b[2J\t\uffff _x0041_", "\x1b[2J\t\uffff _x0041_"),
    "whole": (1001, "1001"),
    "long": (1234567890123456789, "1234567890123456789"),
    "zoned": (NOON, "2024-03-01 12:00:00+09:00"),
    "early": (date(1850, 1, 2), "1850-01-02"),
    "infinite": (-np.inf, "-inf"),
    "money": (Decimal("12345678901234567.10"), "12345678901234567.10"),
    "list": ([2**60 + 1, None], "[1152921504606846977, null]"),
    "record": ({"a": "é"}, '{"a": "é"}'),
    "bytes": (b"yes", "yes"),
}
ARROW = pa.table({name: [cell, None] for name, (cell, _) in CELLS.items()})
FRAMES = {
    "arrow": ARROW.to_pandas(types_mapper=pd.ArrowDtype),
    "objects": pd.DataFrame(ARROW.to_pydict(), dtype=object),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for target in ("ill", "cost"):
        ew.fit(read_clinic(clinic_table(), target), "linear", out=folder / target, **ONCE)
    return folder


@pytest.fixture(params=["ill", "cost"])
def predict(request, models, cli, table):
    table.assign(id=table.index, note="seen").to_csv("rows.csv", index=False)
    return lambda line: cli("predict", models / request.param, "rows.csv", *line.split())


def text_rows(path):
    if path.suffix == ".xlsx":
        rows = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
        return [[f"{cell:.0f}" if isinstance(cell, float) else cell for cell in row] for row in rows]
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter="\t" if path.suffix == ".tsv" else ","))


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
@pytest.mark.parametrize("name", ["p.csv", "p.tsv", "p.xlsx"])
def test_cells_are_written_exactly(name, frame, tmp_path):
    write_predictions([frame.assign(prediction="yes")], tmp_path / name)
    assert text_rows(tmp_path / name) == [
        [*CELLS, "prediction"],
        [*(text for _, text in CELLS.values()), "yes"],
        [*[""] * len(CELLS), "yes"],
    ]


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_parquet_and_json_keep_the_types(frame, tmp_path):
    write_predictions([frame, frame[1:]], tmp_path / "p.parquet")
    assert pyarrow.parquet.read_table(tmp_path / "p.parquet")[:2].equals(ARROW)
    write_predictions([frame[:1], frame[1:]], tmp_path / "p.json")
    first, second = json.loads((tmp_path / "p.json").read_text("utf-8"))
    assert first == {n: cell if isinstance(cell, int | list | dict) else t for n, (cell, t) in CELLS.items()}
    assert second == dict.fromkeys(CELLS)


def test_cells_of_mixed_types_and_single_precision(tmp_path):
    frame = pd.DataFrame({"mixed": [1, 2.5, "x", 2**70], "single": np.float32([0.1, 2, np.nan, 1e-8])})
    write_predictions([frame], tmp_path / "p.csv")
    assert (tmp_path / "p.csv").read_text() == f"mixed,single\n1,0.1\n2.5,2.0\nx,\n{2**70},1e-08\n"
    with pytest.warns(UserWarning, match="mixed have no one type"):
        write_predictions([frame], tmp_path / "p.parquet")
    assert pd.read_parquet(tmp_path / "p.parquet")["mixed"].tolist() == ["1", "2.5", "x", str(2**70)]


def test_a_workbook_keeps_numbers_and_dates_as_such(tmp_path):
    frame = pd.DataFrame({"x": [0.1 + 0.2], "n": 7, "on": True, "day": NOON.tz_localize(None)})
    write_predictions([frame], tmp_path / "p.xlsx")
    assert pd.read_excel(tmp_path / "p.xlsx", engine="openpyxl").to_dict() == frame.to_dict()


@pytest.mark.parametrize(
    ("name", "blocks", "message"),
    [
        ("p.xlsx", [{"note": ["x" * 32_768]}], "32,767 characters at most, and one of note"),
        ("p.xlsx", [{str(n): [0] for n in range(16_385)}], "16,384 columns at most"),
        ("p.xlsx", [{"n": range(50)}] * 2, "100 rows at most"),
        ("p.csv", [{"raw": [b"\xff"]}], "no text. Write .parquet"),
        ("p.parquet", [{"id": [7]}, {"id": ["007"]}], "id changes from int64"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(name, blocks, message, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MOST_ROWS", 100)
    with pytest.raises(ew.InputError, match=message):
        write_predictions(map(pd.DataFrame, blocks), tmp_path / name)
    assert not list(tmp_path.iterdir())


READERS = {
    "p.tsv": lambda path: pd.read_csv(path, sep="\t"),
    "p.json": pd.read_json,
    "p.jsonl.xz": lambda path: pd.read_json(path, lines=True, compression="xz"),
    "p.CSV.GZ": lambda path: pd.read_csv(path, compression="gzip"),
    "P.XLSX": lambda path: pd.read_excel(path, engine="openpyxl"),
    "p.Parquet": pd.read_parquet,
    "p.txt": pd.read_csv,
}


def test_the_name_gives_the_format_and_our_own_file_is_replaced(predict):
    predict("--out expected.csv")
    for name, read in READERS.items():
        assert predict(f"--keep id,note --out {name}").status == predict(f"--out {name}").status == 0
        pd.testing.assert_frame_equal(read(name), pd.read_csv("expected.csv"))
    for name in ("p.xls", "p.feather", "p.csv.zip", "p.parquet.gz"):
        assert "Cannot write" in predict(f"--out {name}").err
        assert not Path(name).exists()


@pytest.mark.parametrize(
    "content",
    [
        "id,prediction,note\n1,yes,mine\n",
        "id,prediction\n1,12.5\n2,13\n",
        "prediction\nrain\n",
        "prediction,probability_rain,probability_sun\nrain,0.7,0.3\n",
        "mine,prediction\n1,0.123456789\n",
        "mine,prediction,probability_no,probability_yes\nx,no,0.6,0.4\n",
    ],
)
def test_a_table_of_the_users_is_never_replaced(content, predict):
    Path("notes.csv").write_text(content)
    assert "something other than predictions" in predict("--keep id,note --out notes.csv").err
    assert "something other than predictions" in predict("--keep id --out notes.csv").err
    assert Path("notes.csv").read_text() == content


def test_predictions_that_were_edited_are_the_users(predict):
    predict("--keep note --out p.csv")
    Path("p.csv").write_text(edited := Path("p.csv").read_text().replace("seen", "called back", 1))
    assert "has changed since" in predict("--keep note --out p.csv").err
    assert Path("p.csv").read_text() == edited


def test_another_programs_file_with_our_columns_is_not_replaced(predict):
    theirs = pd.read_csv(io.StringIO(predict("--keep id").out))[::-1]
    theirs.to_csv("theirs.csv", index=False)
    before = Path("theirs.csv").read_bytes()
    assert "no record that predict wrote it" in predict("--keep id --out theirs.csv").err
    assert Path("theirs.csv").read_bytes() == before


def test_without_a_cache_a_new_file_is_written_and_none_is_replaced(predict, monkeypatch):
    monkeypatch.setenv("ELSEWHERE_CACHE", "rows.csv/unusable")
    assert predict("--out p.csv").status == 0
    assert "no record that predict wrote it" in predict("--out p.csv").err


def test_kept_cells_go_from_file_to_file_unchanged(models, cli, table):
    inputs = pa.Table.from_pandas(table[:2], preserve_index=False)
    pyarrow.parquet.write_table(pa.table(inputs.to_pydict() | ARROW.to_pydict()), "rows.parquet")
    for out in ("p.parquet", "p.csv", "p.xlsx"):
        assert (
            cli("predict", models / "cost", "rows.parquet", "--keep", ",".join(CELLS), "--out", out).status
            == 0
        )
    assert pyarrow.parquet.read_table("p.parquet").select(list(CELLS)).equals(ARROW)
    for out in ("p.csv", "p.xlsx"):
        assert text_rows(Path(out))[1][:-1] == [text for _, text in CELLS.values()]
