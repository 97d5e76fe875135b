"""`Data`: the fingerprint that run folders know it by, and the weights that stay with its rows."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from photos import photo_folder
from problems import clinic_table, read_clinic
from stored import german

import elsewhere as ew
from elsewhere.data.reading import Arrays
from elsewhere.data.row_source import ReadOptions
from elsewhere.data.sources import open_rows

LABELS = {"y": [0, 1, 1] * 3, "domain": list("abc") * 3}
READINGS = {
    "marks": lambda: ew.read("plain.csv", target="ill", domain="site", group="patient", na="age=20"),
    "numbers": lambda: ew.read("plain.csv", target="cost", domain="site", categorical="patient"),
    "parquet": lambda: ew.read("typed.parquet", target="ward", domain="site", positive="east"),
    "german": lambda: ew.read("german.csv", target="cost", domain="site", drop="code", group="patient"),
    "images": lambda: ew.read("photos"),
    "matrix": lambda: ew.read(x=[[n / 2, n % 3] for n in range(9)], **LABELS),
    "tensor": lambda: ew.read(x=[[[n / 2, 1]] for n in range(9)], **LABELS),
    "benchmark": lambda: ew.benchmark("linear-2", rows=50),
}
# These never change, since that would lock users out of their run folders.
FINGERPRINTS = {
    "marks": "bbca5d3f502932f52e94bef0",
    "numbers": "8589aba56ab3ab98fddbf644",
    "parquet": "4eea6084f4f99f10856612e4",
    "german": "aee27ce487811fd322b9cc60",
    "images": "34ec2ffe0e22509d0ee2a3ef",
    "matrix": "f24046c635aa4ff931ce8f15",
    "tensor": "efab9004efd5ad5549143efa",
    "benchmark": "a36d92e5e1c966f5839e1c26",
}


def write_sources():
    table = clinic_table().assign(seen=pd.date_range("2020-01-01", periods=240), patient=np.arange(240) % 12)
    table.to_csv("plain.csv", index=False)
    table.to_parquet("typed.parquet")
    german(clinic_table(), "german.csv")
    photo_folder(Path("photos"), each=2)


def test_data_has_the_fingerprint_that_earlier_releases_gave_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sources()
    assert {name: read().fingerprint for name, read in READINGS.items()} == FINGERPRINTS


@pytest.mark.parametrize("shape", [(2,), (2, 2)])
def test_weights_stay_with_their_rows_through_reading_and_linking(shape):
    x, y = np.random.default_rng(0).normal(size=(6, *shape)), [0.5, np.nan, 2.5, 3.5, 4.5, 5.5]
    data = open_rows(Arrays(x, y, list("aabbab"), weight=[1, 2, 3, 4, 5, 6]), ReadOptions()).data()
    assert data.weight.tolist() == [1, 3, 4, 5, 6]
    assert ew.read(data).weight_of([0, 2]).tolist() == [1, 4]


def test_taking_rows_takes_all_that_belongs_to_them(table):
    table = table.assign(seen=pd.date_range("2020-01-01", periods=240), patient=table.index // 2)
    data = read_clinic(table, time="seen", group="patient")
    data = replace(data, weight=np.arange(1.0, 241), copies=np.arange(240) // 4 * 4)
    rows = np.arange(1, 240, 2)
    some, direct = data.take(rows), read_clinic(table.iloc[rows], time="seen", group="patient")
    assert np.array_equal(some.row_hashes, direct.row_hashes)
    assert np.array_equal(some.time.values, direct.time.values)
    assert np.array_equal(some.dates["seen"], direct.dates["seen"])
    assert some.unused.column("cost").tolist() == table["cost"][rows].tolist()
    assert (some.row_numbers.tolist(), some.weight.tolist()) == (rows.tolist(), (rows + 1).tolist())
    assert (some.group[:4].tolist(), some.copies[:4].tolist()) == (
        data.group[rows[:4]].tolist(),
        [0, 0, 2, 2],
    )
