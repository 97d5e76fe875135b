"""A large file is read in blocks, with the results of reading it whole."""

import gzip
import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from problems import ONCE, clinic_table, read_clinic

import elsewhere as ew
from elsewhere.data.tables import columnar, delimited, formats, packed_files, reader
from elsewhere.data.tables.column import Column
from elsewhere.data.tables.dialect import Dialect

FAST = ONCE | {"selection": "training-domain"}
TABLE = clinic_table(rows=50).assign(
    seen=pd.date_range("2024-01-13", periods=200).strftime("%d/%m/%Y"), note='two\nlines, "quoted"'
)
CSV = TABLE.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)
EMPTY_ROWS = ("," * (TABLE.shape[1] - 1) + "\n") * 400
FILES = {
    "plain": CSV.encode(),
    "index": TABLE.to_csv().encode("utf-8-sig"),
    "german": TABLE.replace("west", "süd").to_csv(index=False, sep=";", decimal=",").encode("cp1252"),
    "title": ("Our patients\n" + CSV).encode(),
    "ragged": (HEADER + "\n" + BODY.replace('"\n', '",\n', 1)).encode(),
    "gzip": gzip.compress(CSV.encode()),
    "joined": (CSV + CSV).encode(),
    "empty-rows": (CSV + EMPTY_ROWS + BODY + EMPTY_ROWS).encode(),
    "parquet": TABLE.to_parquet(row_group_size=70),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    ew.fit(read_clinic(TABLE), "linear", out=folder, **FAST)
    return folder


@pytest.fixture
def shrink(monkeypatch):
    """From its call on, every file counts as large."""

    def apply():
        monkeypatch.setattr(packed_files, "LARGE_BYTES", 1)
        monkeypatch.setattr(delimited, "BLOCK_BYTES", 1500)
        for module in (delimited, columnar):
            monkeypatch.setattr(module, "BLOCK_CELLS", 300)

    return apply


@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_blocks_give_the_data_and_the_predictions_of_the_whole(content, model, cli, shrink):
    def results():
        assert cli("predict", model, "rows", "--keep", "note,cost", "--out", "p.csv").status == 0
        return read_clinic("rows").fingerprint, pd.read_csv("p.csv")

    Path("rows").write_bytes(content)
    whole = results()
    shrink()
    assert len(list(formats.read_blocks(Path("rows"), Dialect()))) > 4
    fingerprint, predictions = results()
    assert fingerprint == whole[0]
    pd.testing.assert_frame_equal(predictions, whole[1], rtol=1e-9)


@pytest.mark.parametrize(("name", "read"), [("p.parquet", pd.read_parquet), ("p.xlsx", pd.read_excel)])
def test_blocks_of_several_files_go_into_one(name, read, model, cli, shrink):
    Path("a.csv").write_text(CSV)
    Path("b.csv").write_text(BODY)
    shrink()
    assert (
        "400 predictions" in cli("predict", model, "a.csv", "b.csv", "--columns", HEADER, "--out", name).err
    )
    expected = ew.load(model).predict_proba(TABLE)[:, 1]
    assert read(name)["probability_yes"].to_numpy() == pytest.approx(np.tile(expected, 2))


@pytest.mark.parametrize(
    ("late", "options"),
    [("NA", {}), (" 2.5", {}), ("<0.01", {}), ("lost", {"na": "lost"}), ("0.10", {"categorical": "dose"})],
)
def test_floats_that_are_parsed_at_once_are_those_of_their_text(late, options, shrink, tmp_path):
    TABLE.assign(dose=[*TABLE["dose"][:-1] / 7, late]).to_csv(tmp_path / "rows", index=False)
    small = read_clinic(tmp_path / "rows", **options)
    shrink()
    large = read_clinic(tmp_path / "rows", **options)
    assert (large.fingerprint, large.schema, large.notes) == (small.fingerprint, small.schema, small.notes)
    assert "dose" in formats.read_part(tmp_path / "rows", Dialect(as_written=[])).pointed or late in (
        "<0.01",
        "lost",
    )


def test_a_late_fault_is_placed_and_earlier_predictions_are_kept(model, cli, shrink):
    TABLE.astype({"dose": object}).assign(dose=[*TABLE["dose"][:-1], "high"]).to_csv("rows.csv", index=False)
    Path("good.csv").write_text(CSV)
    cli("predict", model, "good.csv", "--out", "p.csv")
    earlier = Path("p.csv").read_text()
    shrink()
    said = cli("predict", model, "rows.csv", "--out", "p.csv").err
    row, start = (
        int(said.split(words)[1].split()[0].rstrip(",")) for words in ("'high' in row", "after its row")
    )
    assert row + start == 200
    assert Path("p.csv").read_text() == earlier


def test_monitor_finds_in_blocks_what_it_finds_in_the_whole(model, cli, shrink):
    rows = TABLE.assign(site="new", dose=TABLE["dose"] / 100).drop(columns="ward")
    rows.to_csv("new.csv", index=False)
    whole = cli("monitor --json", model, "new.csv")
    shrink()
    assert cli("monitor --json", model, "new.csv") == whole
    assert [each["kind"] for each in json.loads(whole.out)][:2] == ["absent-column", "other-units"]
    rows.assign(age=rows["age"].astype(object).mask(rows.index == 190, "old")).to_csv("new.csv", index=False)
    found = re.search(r"'old' in row (\d+) .* after its row (\d+)", cli("monitor", model, "new.csv").out)
    assert int(found[1]) + int(found[2]) == 191


def test_an_adapted_model_and_its_intervals_stream(cli, shrink):
    original = ew.fit(read_clinic(clinic_table("abcde"), "cost"), "linear", **FAST)
    original.save("original")
    original.adapt(TABLE[:30].assign(site="new")).save("adapted")
    TABLE.assign(site="new").to_csv("new.csv", index=False)
    whole = [cli(f"predict {name} new.csv --interval 0.8") for name in ("original", "adapted")]
    shrink()
    for name, before in zip(("original", "adapted"), whole, strict=True):
        after = cli(f"predict {name} new.csv --interval 0.8")
        pd.testing.assert_frame_equal(
            *(pd.read_csv(io.StringIO(each.out)) for each in (before, after)), rtol=1e-5
        )
        assert after.err.count("too narrow") == (name == "original")


def test_an_adapted_model_refuses_a_second_site_in_a_later_file(model, cli):
    adapted = ew.load(model).adapt(TABLE[:30].drop(columns="site"))
    for site in "ab":
        TABLE.assign(site=site).to_csv(f"{site}.csv", index=False)
    assert len(adapted.predict("b.csv")) == 200
    with pytest.raises(ew.InputError, match="from a, b"):
        adapted.predict(["a.csv", "b.csv"])


def test_later_blocks_give_only_so_many_warnings(model, cli, shrink):
    pd.concat([TABLE] * 2).assign(ward="unseen").to_csv("rows.csv", index=False)
    shrink()
    with pytest.warns(UserWarning, match=r"never saw|more warnings") as caught:
        assert len(ew.load(model).predict("rows.csv")) == 400
    assert len(caught) == 1 + 10 + 1
    assert {warning.filename for warning in caught} == {__file__}
    assert "more warnings" in str(caught[-1].message)


def test_a_column_is_called_empty_once_and_only_if_every_block_is(model, cli, shrink):
    TABLE.assign(age=np.nan, dose=TABLE["dose"][100:]).to_csv("rows.csv", index=False)
    whole = cli("predict", model, "rows.csv").err
    assert whole.count("Warning") == whole.count("rows.csv: No row has a value for age, which") == 1
    shrink()
    assert cli("predict", model, "rows.csv").err == whole


def test_blocks_cannot_read_their_dates_in_two_ways(model, cli, shrink):
    TABLE.assign(seen=["01/02/2024"] * 199 + ["01/13/2024"]).to_csv("rows.csv", index=False)
    shrink()
    outcome = cli("predict", model, "rows.csv", "--out", "p.csv")
    assert (outcome.status, Path("p.csv").exists()) == (2, False)
    assert "--dates" in outcome.err
    assert cli("predict", model, "rows.csv", "--dates", "month-first").status == 0


def test_the_fast_way_to_read_numbers_agrees_with_the_careful_one(monkeypatch):
    rng, pieces = (
        np.random.default_rng(0),
        [*"0123456789.-+eE x", "inf", "nan", "NA", "?", "0x", "1e5", "_", "f"],
    )
    columns = [pd.Series(["".join(rng.choice(pieces, rng.integers(4)))], name="x") for _ in range(600)]
    fast = {column[0]: plain.values for column in columns if (plain := Column(column).plain)}
    assert len(fast) > 50
    monkeypatch.setattr(Column, "plain", None)
    monkeypatch.setattr(reader, "LARGEST", np.inf)
    for text, values in fast.items():
        np.testing.assert_array_equal(reader.numbers_of(pd.Series([text])), values, text)


def test_a_mark_that_one_block_shows_holds_for_the_next(model, cli, shrink):
    rows = TABLE.assign(dose="1", age="50").astype(object)
    rows.loc[120, "dose"], rows.loc[199, "age"] = "0,5", "1.234"
    rows.drop(columns="cost").to_csv("rows.csv", index=False, sep=";")
    whole = cli("predict", model, "rows.csv")
    shrink()
    assert cli("predict", model, "rows.csv").out.split("\n")[-2][:14] == whole.out.split("\n")[-2][:14]
    assert "1234.0" in whole.err
