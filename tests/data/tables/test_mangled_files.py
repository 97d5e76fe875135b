"""Rules that hold for any file, on seeded random ones."""

import gzip
import io
import shutil
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from fuzzing import CASES, mutated, random_table
from problems import clinic_table, features_of

import elsewhere as ew
from elsewhere.data.benchmarks import digits, downloads
from elsewhere.data.tables import delimited, formats, packed_files

TABLE = clinic_table(rows=4).assign(seen=pd.date_range("2024-01-13", periods=16).strftime("%d/%m/%Y"))


def written(write):
    write(content := io.BytesIO())
    return content.getvalue()


SAMPLES = {
    "csv": TABLE.to_csv(index=False).encode(),
    "german": TABLE.to_csv(index=False, sep=";", decimal=",").encode(),
    "json": TABLE.to_json(orient="records", lines=True).encode(),
    "gzip": gzip.compress(TABLE.to_csv().encode()),
    "parquet": TABLE.to_parquet(),
    "xlsx": written(TABLE.to_excel),
    "ods": written(lambda file: TABLE.to_excel(file, engine="odf")),
    "feather": written(TABLE.to_feather),
    "npz": written(
        lambda file: np.savez(file, x=np.eye(16, 3), y=np.arange(16) % 2, domain=np.arange(16) // 4)
    ),
    "libsvm": "".join(f"{n % 2} qid:{n // 4} 1:{n / 8} {2 + n % 3}:-1e-2\n" for n in range(16)).encode(),
}
LABELS = {"libsvm": {"target": "label", "domain": "qid"}, "npz": {}}


def read(source):
    return ew.read(source, target="y", domain="site", group="group")


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_mangled_table_is_read_or_clearly_refused(kind, tmp_path):
    outcomes, path = set(), tmp_path / ("rows.npz" if kind == "npz" else "rows")
    for case in range(CASES):
        content = mutated(SAMPLES[kind], np.random.default_rng(case)) if case else SAMPLES[kind]
        path.write_bytes(content)
        try:
            with warnings.catch_warnings(action="ignore"):
                data = ew.read(path, **LABELS.get(kind, {"target": "ill", "domain": "site"}))
        except ew.InputError:
            outcomes.add("refused")
            continue
        assert np.isfinite(features_of(data)).all(), case
        outcomes.add("read")
    assert outcomes == {"read", "refused"}


def test_a_mangled_table_reads_in_blocks_as_it_does_whole(tmp_path, monkeypatch):
    def cells():
        try:
            return formats.read_part(tmp_path / "rows", formats.Dialect()).cells.to_dict("list")
        except ew.InputError:
            return None

    for case in range(CASES):
        (tmp_path / "rows").write_bytes(mutated(SAMPLES["csv"], np.random.default_rng(case)))
        whole = cells()
        with monkeypatch.context() as patch:
            patch.setattr(packed_files, "LARGE_BYTES", 1)
            patch.setattr(delimited, "BLOCK_BYTES", 400)
            assert cells() == whole, case


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (written(pd.DataFrame().to_excel), "has no rows"),
        (b"1 qid:1 1:2\n0 1:3\n", "Only 1 of the 2 lines"),
        (TABLE.to_parquet(compression=None).replace(b"north", b"\xc0orth"), "not a readable Parquet file"),
    ],
    ids=["empty workbook", "some qids", "bytes that are no text"],
)
def test_a_rare_fault_is_named(content, said, tmp_path):
    (tmp_path / "rows").write_bytes(content)
    with pytest.raises(ew.InputError, match=said):
        ew.read(tmp_path / "rows", target="ill", domain="site")


def test_a_table_reads_alike_in_every_format(tmp_path):
    for case in range(CASES // 3):
        table = random_table(np.random.default_rng(case))
        table.to_csv(tmp_path / "plain", index=False)
        table.to_csv(tmp_path / "german", index=False, sep=";", decimal=",")
        table.to_parquet(tmp_path / "parquet")
        found = [read(source) for source in (table, *sorted(tmp_path.iterdir()))]
        features = [features_of(data) for data in found]
        used = [x[:, x.any(0)] for x in features]  # an empty column has a type only in some formats
        assert all(np.array_equal(x, used[0]) for x in used), case


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_a_mangled_archive_is_unpacked_in_its_folder_or_clearly_refused(kind, tmp_path):
    (tmp_path / "given/a").mkdir(parents=True)
    (tmp_path / "given/a/rows.csv").write_bytes(SAMPLES["csv"])
    archive, refused = tmp_path / shutil.make_archive(tmp_path / "packed", kind, tmp_path / "given"), 0
    content = archive.read_bytes()
    for case in range(CASES):
        archive.write_bytes(mutated(content, np.random.default_rng(case)))
        try:
            downloads.unpack(archive, tmp_path / "out" / str(case))
        except ew.InputError:
            refused += 1
    assert refused
    assert {path.name for path in tmp_path.iterdir()} <= {"given", "out", archive.name}


def test_an_archive_with_a_wrong_offset_or_a_file_in_a_folders_place(tmp_path):
    with zipfile.ZipFile(archive := tmp_path / "packed.zip", "w") as zipped:
        zipped.writestr("a", "first")
        zipped.writestr("a/b", "second")
    for content in (archive.read_bytes(), archive.read_bytes().replace(b"first", b"")):
        archive.write_bytes(content)
        with pytest.raises(ew.InputError, match="damaged"):
            downloads.unpack(archive, tmp_path / "out")


def test_a_mangled_file_of_digits_gives_bytes_or_nothing():
    content = b"\0\0\x08\x02\0\0\0\x02\0\0\0\x03abcdef"
    arrays = [
        digits._verified(mutated(content, np.random.default_rng(case)), None) for case in range(20 * CASES)
    ]
    assert {None if array is None else array.dtype.name for array in arrays} == {None, "uint8"}
