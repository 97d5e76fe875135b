"""With flags, each row says what is doubtful in it, and no row stops or changes another."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from photos import NO_BACKBONE, photo_folder
from problems import ONCE, clinic_table

import elsewhere as ew
from elsewhere.data.tables import delimited, packed_files

pytestmark = pytest.mark.filterwarnings("error")

FAST = ONCE | {"selection": "training-domain"}
TABLE = clinic_table(rows=50).assign(
    seen=pd.date_range("2024-01-13", periods=200).strftime("%d/%m/%Y"), ill=lambda t: 1 * (t["ill"] == "yes")
)
NEW = TABLE[["dose", "age", "ward", "seen"]].dropna().reset_index(drop=True).rename_axis("id").reset_index()
LINES = NEW.to_csv(index=False).splitlines()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    ew.fit(TABLE, "linear", target="ill", domain="site", drop="cost", time="none", out=folder, **FAST)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return ew.load(folder)


def require_only(bad, flagged, model):
    """The other rows have no flag, and the predictions that they get without the bad rows."""
    assert np.flatnonzero(flagged["flags"]).tolist() == bad
    assert flagged.iloc[bad][["prediction", "probability_1"]].isna().all(axis=None)
    alone = model.predict_frame(NEW.drop(bad))
    assert flagged["prediction"].drop(bad).tolist() == alone["prediction"].tolist()
    assert np.allclose(flagged["probability_1"].drop(bad), alone["probability_1"], rtol=0, atol=1e-6)


def test_each_row_says_what_is_doubtful_in_it_alone_or_in_a_batch(model):
    usual = {"dose": 0.1, "age": 50, "ward": "east", "seen": "2024-03-01"}
    changes = [{}, {"ward": "annex"}, {"dose": 500, "age": None}, {"seen": "1900-01-01"}]
    rows = [usual | change for change in changes]
    found = model.predict_frame(rows, flags=True)
    assert found["flags"][:2].tolist() == ["", "ward is 'annex', a category that training never saw."]
    assert found["flags"][2].startswith("dose is 500, far outside the -2")
    assert found["flags"][2].endswith("of training. Missing: age.")
    assert found["flags"][3] == "seen is 1900-01-01, far from the dates of training."
    assert found["flags"].tolist() == [model.predict_frame(row, flags=True)["flags"][0] for row in rows]
    with pytest.warns(UserWarning, match="such as"):
        assert np.array_equal(found["probability_1"], model.predict_proba(rows)[:, 1])


def test_an_absent_column_is_missing_in_each_row_but_another_table_is_refused(model):
    with pytest.warns(UserWarning, match="takes them as missing: age"):
        found = model.predict_frame(NEW.drop(columns="age"), flags=True)
    assert set(found["flags"]) == {"Missing: age."}
    assert found.equals(model.predict_frame(NEW.assign(age=np.nan), flags=True))
    with pytest.raises(ew.InputError, match="needs columns that are not there"):
        model.predict_frame(NEW[["id"]], flags=True)


@pytest.mark.parametrize(
    ("column", "cell", "reason"),
    [
        ("dose", "high", "dose is 'high', which cannot be read as a number."),
        ("dose", np.inf, "dose is 'inf', which cannot be read as a number."),
        ("seen", "31/02/2024", "seen is '31/02/2024', which cannot be read as a date."),
        ("seen", "12/25/2024", "seen is '12/25/2024', and the column has both day-first and month-first"),
        ("age", "50%", "age is '50%', and the column mixes units"),
        ("ward", ["east"], "ward is \"['east']\", and the column holds lists"),
    ],
)
def test_a_bad_cell_costs_only_its_row(model, column, cell, reason):
    rows = NEW.astype(str).astype(object)
    rows.at[7, column] = cell
    found = model.predict_frame(rows, flags=True)
    assert found["flags"][7].startswith(f"No prediction: {reason}")
    require_only([7], found, model)
    with pytest.raises(ew.InputError, match=column):
        model.predict_frame(rows)


@pytest.mark.parametrize("first", ["0,1", "0,1,2,east,2024-03-01,extra"])
@pytest.mark.parametrize("is_large", [False, True])
def test_a_ragged_line_keeps_its_place(first, is_large, folder, model, cli, monkeypatch):
    if is_large:
        monkeypatch.setattr(packed_files, "LARGE_BYTES", 1)
        monkeypatch.setattr(delimited, "BLOCK_BYTES", 1500)
        monkeypatch.setattr(delimited, "BLOCK_CELLS", 300)
    lines, last = LINES.copy(), len(NEW) - 1
    lines[1], lines[91], lines[101], lines[-1] = first, f"{lines[91]},7", "100,?!,1,east,", f"{last},0.5"
    Path("rows.csv").write_text("\n".join(lines))
    done = cli(f"predict {folder} rows.csv --flags --keep id --out p.parquet")
    assert (done.status, "Rows with no prediction: 4. Other rows with flags: 0." in done.err) == (0, True)
    found = pd.read_parquet("p.parquet")
    assert found["id"].astype(int).tolist() == NEW["id"].tolist()
    assert found["flags"][last] == f"No prediction: The line has 2 cells, and the header 5: '{last}, 0.5'."
    require_only([0, 90, 100, last], found, model)
    assert cli(f"predict {folder} rows.csv").status == 2


def test_a_broken_line_of_json_keeps_its_place(model, tmp_path):
    lines = list(map(json.dumps, NEW.to_dict("records")))
    lines[3], lines[5] = lines[3][:20], "7"
    (tmp_path / "rows.jsonl").write_text("\n".join(lines))
    found = model.predict_frame(tmp_path / "rows.jsonl", flags=True)
    assert found["flags"][5] == "No prediction: The line is no JSON object: '7'."
    require_only([3, 5], found, model)


def test_whole_labels_stay_whole_even_if_a_file_has_no_readable_row(folder, cli):
    Path("a.csv").write_text(f"{LINES[0]}\n0,high,50,east,2024-03-01\n")
    Path("b.csv").write_text(f"{LINES[0]}\n1,3,50,east,2024-03-01\n")
    lines = cli(f"predict {folder} a.csv b.csv --flags").out.splitlines()
    assert lines[0] == "prediction,probability_0,probability_1,flags"
    assert lines[1].startswith(',,,"No prediction: dose')
    assert lines[2].startswith("1,0.")


@pytest.mark.filterwarnings("default")
def test_a_damaged_image_is_named_and_the_others_are_predicted(tmp_path):
    model = ew.fit(photo_folder(tmp_path / "photos", each=4), "erm", **NO_BACKBONE)
    files = sorted(map(str, photo_folder(tmp_path / "new", "z", each=1).rglob("*.png")))
    alone = model.predict_frame(files[::2])
    Path(files[1]).write_bytes(Path(files[1]).read_bytes()[:60])
    found = model.predict_frame(files, flags=True)
    assert found["file"].tolist() == files
    assert found["flags"][1].startswith(f"No prediction: {files[1]}: ")
    assert found.drop(index=1, columns="flags").reset_index(drop=True).equals(alone)
    assert model.predict_frame(files[1:2], flags=True).columns.equals(found.columns)
