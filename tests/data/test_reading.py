"""Reading tables and arrays for training: their kinds, their labels, and what is refused."""

import inspect
from dataclasses import fields

import numpy as np
import pytest
from problems import preprocessor_of, read_clinic

import elsewhere as ew
from elsewhere.data.row_source import ReadOptions


@pytest.fixture
def read_text(tmp_path):
    def read(text, **options):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return ew.read(tmp_path / "t.csv", **{"target": "y", "domain": "d", **options})

    return read


def test_types_and_missing_cells(table):
    data = read_clinic(table)
    assert data.schema.columns == {"dose": "number", "age": "number", "ward": "category"}
    assert (data.domains, data.target.classes) == (tuple("abcd"), ("no", "yes"))
    assert data.x.isna().equals(table[["dose", "age", "ward"]].isna())
    assert np.array_equal(data.y, table["ill"] == "yes")
    assert "Categories: ward (3)." in data.notes


def test_each_file_is_a_domain_whatever_its_order_of_columns(table, tmp_path):
    for site, rows in table.groupby("site"):
        rows = rows.drop(columns="site")
        (rows.iloc[:, ::-1] if site == "c" else rows).to_csv(tmp_path / f"{site}.csv", index=False)
    data = ew.read(sorted(tmp_path.iterdir()), target="ill", drop="cost")
    assert data.domains == tuple("abcd")
    assert np.array_equal(data.row_hashes, read_clinic(table).row_hashes)


def test_arrays_in_memory_and_in_a_file(tmp_path):
    x, y, domain = np.arange(24.0).reshape(6, 4), [0.5, 1, 2, 3, 4, 5], [10, 10, 2, 2, 2, 2]
    np.savez(tmp_path / "a.npz", x=x, y=y, domain=domain)
    for data in (ew.read(x=x, y=y, domain=domain), ew.read(tmp_path / "a.npz")):
        assert (data.domains, data.domain.tolist()) == (("2", "10"), [1, 1, 0, 0, 0, 0])
        assert (data.target.name, data.y.tolist()) == ("regression", y)
        assert np.array_equal(data.x, x)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ("1 0 1", (0, 1)),
        ("10 9 2", (2, 9, 10)),
        ("01 02 01", ("01", "02")),
        ("True False True", ("False", "True")),
        ("None mild None", ("mild", "None")),
        ("0.5 1.5 2.5", ()),
        ("0 - 1 None", (0, 1)),
        ("+ - +", ("+", "-")),
        ("Yes no yes Yes", ("no", "Yes")),
        ("AA Aa aa", ("AA", "Aa", "aa")),
    ],
)
def test_labels_are_kept_as_written(read_text, labels, classes):
    rows = [f"a,{index},{label}" for index, label in enumerate(labels.split())]
    assert read_text("\n".join(["d,x,y", *rows])).target.classes == classes


def test_blank_lines_and_both_encodings_of_an_accent(read_text):
    data = read_text("d,x,y\n\u00e9,1,0\n   \n,,\ne\u0301,2,1\n")
    assert (data.domains, data.x["x"].tolist()) == (("\u00e9",), [1, 2])


def test_rows_shared_between_domains_are_counted(read_text):
    notes = " ".join(
        read_text("d,x,g,y\na,1,p,0\nb,1,q,0\na,2,q,1\nb,3,q,1\na,4,,1\nb,5,,1", group="g").notes
    )
    assert "of their group in another domain: 3." in notes


def test_a_named_index_in_parquet_is_a_column(table, tmp_path):
    table.set_index("site").to_parquet(tmp_path / "t.parquet")
    assert read_clinic(tmp_path / "t.parquet", na=None).fingerprint == read_clinic(table).fingerprint


@pytest.mark.parametrize("value", [[1, 2], b"\xff\xfe"])
def test_nested_values_are_refused(table, value):
    with pytest.raises(ew.InputError, match="'odd' holds lists, bytes"):
        read_clinic(table.assign(odd=[value] * len(table)))


def test_reading_options(read_text):
    text = "NA,0,7,p,1\nNA,200,-9,p,2\nEU,-9,8,q,3\nEU,0.0,0,q,\n"
    options = {"columns": ["d", "chol", "code", "g", "y"], "na": ["chol=0", "-9"], "categorical": "code"}
    data = read_text(text, group="G", task="regression", **options)
    assert data.domains == ("EU", "NA")
    assert data.x["chol"].fillna(-1).tolist() == [-1, 200, -1]
    assert data.x["code"].astype(object).fillna("").tolist() == ["7", "", "8"]
    assert (data.group.tolist(), data.y.tolist()) == ([0, 0, 1], [1, 2, 3])
    assert "Rows left out for having no target: 1." in data.notes
    assert read_text("d,x,y\na,1,ill\na,2,well", positive="ill").target.positive == 0


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "has no rows"),
        ("d,x,y\n", {}, "has no rows"),
        ("d,x,y\na,1,0\nb,2\n", {}, "every row must have as many cells"),
        ("d,x,y\na,1,0\nb,2,1,7\nb,3,1", {}, "row 2 has 4"),
        ("d,x,y\nnorth,1,0\nNorth.,2,1", {}, "both 'North.' and 'north'"),
        ("d,x,y\n,unit,\na,1,0\nb,2,1\nb,x,1\nb,3,1", {}, "'x' in row 4"),
        ("d,x,x,y\na,1,1,0\n", {}, "more than one column named 'x'"),
        ("d,x,y\na,1,0\nb,2,1\nb,5x,1", {}, r"'5x' in row 3 is not a plain number.*categorical=\['x'\]$"),
        ("d,x,y\na,1,0\nb,inf,1", {}, "'inf' in row 2 is too large"),
        ("d,x,y\na,1,0\n,2,1", {}, "Row 2 has no 'd'"),
        ("d,x,y\na,1,\nb,2,", {}, "has no values"),
        ("d,x,y\na,1,2\nb,2,2", {"task": "regression"}, "never varies"),
        ("d,y\na,0\nb,1", {}, "No columns are left"),
        ("d,x,y\na,1,0\nb,2,1", {"domain": "y"}, "cannot be the target and also"),
        ("d,x,y\na,1,0\nb,2,1", {"positive": 2}, "Choose from: 0, 1"),
        ("d,x,y\na,1,0\nb,2,1", {"columns": ["d", "y"]}, "2 columns.* 3"),
        ("d,x,y\na,1,0\nb,2,1", {"task": "ranking"}, "Unknown task"),
    ],
)
def test_bad_tables_are_refused(read_text, text, options, message):
    with pytest.raises(ew.InputError, match=message):
        read_text(text, **options)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.zeros(3), [0, 1, 0], "axis of rows and one of columns"),
        (np.zeros((3, 2)), [0, 1], "y must have one value for each of the 3 rows"),
        (np.full((3, 1, 2, 2), np.nan), [0, 1, 0], "only finite numbers"),
    ],
)
def test_bad_arrays_are_refused(x, y, message):
    with pytest.raises(ew.InputError, match=message):
        ew.read(x=x, y=y, domain=[0, 0, 1])


def test_an_array_of_times_keeps_to_the_rows_that_have_a_target():
    arrays = {"x": np.arange(16.0).reshape(4, 2, 2), "y": [0.5, np.nan, 1.5, 2.5], "domain": list("abab")}
    assert ew.read(**arrays, time=[4, 3, 2, 1]).time.values.tolist() == [4, 2, 1]
    for options, cause in [({"time": "day"}, "no columns"), ({"drop": "0"}, "two axes")]:
        with pytest.raises(ew.InputError, match=cause):
            ew.read(**arrays, **options)


def test_an_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{}, {}]), y=[0, 1], domain=[0, 1])
    with pytest.raises(ew.InputError, match="numeric or text arrays"):
        ew.read(tmp_path / "a.npz")


def test_preprocessing_by_hand(read_text):
    rows = [*["a,1,1,u,5,p", "a,3,2,v,5,q", "a,,3,,5,q"] * 5, "b,4,9,w,6,r"]
    lines = [f"{row},{n / 7}" for n, row in enumerate(rows)]  # or else copies would be one person
    data = read_text("\n".join(["d,n,code,c,flat,y,other", *lines]))
    preprocessor = preprocessor_of(data, np.arange(15))
    spread = np.sqrt(2 / 3)
    expected = [  # n, missing | code and its levels | missing, u, v | flat
        [-1, 0, -1 / spread, 1, 0, 0, -1 / 3, 2 / 3, -1 / 3, 0],
        [1, 0, 0, 0, 1, 0, -1 / 3, -1 / 3, 2 / 3, 0],
        [0, 1, 1 / spread, 0, 0, 1, 2 / 3, -1 / 3, -1 / 3, 0],
        [2, 0, 5 / spread, 0, 0, 1, 0, 0, 0, 0],  # 9 is bounded to 7, and has the nearest level
    ]
    assert preprocessor.features(data.inputs)[-4:, :-1] == pytest.approx(np.array(expected))
    assert data.target.predictions(preprocessor.target.decode(np.zeros((1, 1)))).tolist() == [[0.5, 0.5, 0]]


def test_every_option_of_read_is_declared_with_the_same_default():
    arguments = inspect.signature(ew.read).parameters
    declared = {field.name: field.default for field in fields(ReadOptions) if field.name in arguments}
    assert declared == {
        name: each.default for name, each in arguments.items() if name not in ("source", "x", "y")
    }


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ("linear-2", {"task": "regression"}, "task= cannot be used with a benchmark"),
        ("linaer-2", {}, "Did you mean 'linear-2'"),
        ("absent.npz", {}, "no file"),
        ({"a": [1]}, {"sheet": "one"}, "sheet= cannot be used with a data frame"),
        ({"a": [1]}, {"domain": [1]}, "name its columns"),
        (np.zeros((2, 2)), {}, "Cannot read a ndarray"),
        (None, {"x": [[1]], "y": [1]}, "all of x, y and domain"),
        (None, {"x": [[1]], "y": [1], "domain": [1], "target": "y"}, "target= cannot be used with arrays"),
    ],
)
def test_a_source_and_options_that_do_not_go_together_are_refused(source, options, cause):
    with pytest.raises(ew.InputError, match=cause):
        ew.read(source, **options)


@pytest.mark.parametrize("name", ["trails", "exact_labels"])
def test_an_argument_that_read_lacks_is_refused_by_its_name(name, table):
    with pytest.raises(TypeError, match=f"no argument named '{name}'"):
        ew.compare(table, target="ill", domain="site", **{name: 1})
