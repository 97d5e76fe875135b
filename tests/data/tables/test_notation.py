"""Cells that only look like numbers, dates or texts, and new rows in another unit or time zone."""

import shlex

import numpy as np
import pandas as pd
import pytest

import elsewhere as ew
from elsewhere.core.phrasing import on_the_command_line
from elsewhere.data.tables.dialect import Dialect
from elsewhere.data.tables.reader import Reader
from elsewhere.data.tables.table import Table

ROWS = 120
PAIRS = [f"{first},{second}" for first in range(1, 6) for second in range(first + 1, 6)]


def table_of(cells, **others):
    x = pd.Series(cells).take(np.arange(ROWS) % len(cells)).reset_index(drop=True)
    return pd.DataFrame({"x": x, "y": np.arange(ROWS) % 2, "d": np.arange(ROWS) // 60, **others})


def read(cells, others=None, **options):
    return ew.read(table_of(cells, **others or {}), **{"target": "y", "domain": "d"} | options)


def as_new(trained, new):
    """Return new cells as a model of the `trained` ones reads them."""
    training = Reader(Table.of(table_of(trained), Dialect()))
    training.read("x")
    reader = Reader(Table.of(pd.DataFrame({"x": new}), Dialect()), usual=training.styles)
    values = reader.read("x", training.kinds["x"])
    reader.finish()
    return values


def times(*texts):
    return list(map(pd.Timestamp, texts))


MEANT = {
    "closing-semicolon": (["4.25;", "-1;", "NA;", "7"], [4.25, -1]),
    "bracketed-zone": (["2020-01-01 07:00:00.721+0100 [Europe/Paris]"], times("2020-01-01 07:00")),
    "java": (["2020-01-01T07:00+01:00[Europe/Paris]"], times("2020-01-01 07:00")),
    "sql-zone": (["2020-01-01 07:00:00 America/New_York"], times("2020-01-01 07:00")),
    "javascript": (["Wed Jan 01 2020 07:00:00 GMT+0100 (Central European Time)"], times("2020-01-01 07:00")),
    "a-month": (["2014-02", "2014-03-09", "2015-01-20"], times("2014-02-01", "2014-03-09")),
    "mostly-months": (["2014-02", "2014-03-09", "2015-01"], times("2014-02-01", "2014-03-09")),
    "only-months": (["2011-12", "2012-01"], ["2011-12", "2012-01"]),
    "stopwatch": (["00:34.9", "02:10", "1:02:11"], [34.9, 130, 3731]),
    "births": ([f"15/06/{year}" for year in range(40, 95)], times("1940-06-15", "1941-06-15")),
    "dotted-codes": (["1.2.999.7.33770", "1.2.999.0.76098"], ["1.2.999.7.33770", "1.2.999.0.76098"]),
    "numbered-items": (["1)", "2)"], ["1)", "2)"]),
    "ticked-pairs": ([*PAIRS, *"12345"], PAIRS),
    "ticked-threes": (["1,3,4", "1,2", "2", "3", "1"], ["1,3,4", "1,2"]),
    "halves": (["1,5", "2,5", "3,5", "4,5", *"12345"], [1.5, 2.5]),
    "tenths": ([f"{n / 10:g}".replace(".", ",") for n in range(11, 99)], [1.1, 1.2]),
    "creatinine": ([*(f"1,{n}" for n in range(2, 10)), "1", "2"], [1.2, 1.3]),
    "bands": ([f"({n}.5, {n + 1}.5]" for n in range(24)], ["(0.5, 1.5]"]),
}


@pytest.mark.parametrize(("cells", "values"), MEANT.values(), ids=MEANT)
def test_cells_are_read_as_they_are_meant_also_alone_in_a_new_row(cells, values):
    assert read(cells).x["x"][: len(values)].tolist() == values
    assert pd.Series(as_new(cells, cells[len(values) - 1 :][:1])).tolist() == values[-1:]


def test_a_few_ticked_boxes_are_known_by_the_points_of_other_columns():
    cells, points = ["1,2", "3,1", *"123"], {"dose": "0.25"}
    assert read(cells, points).x["x"][0] == "1,2"
    assert read(cells, points, decimal=",").x["x"][0] == 1.2
    with pytest.raises(ew.InputError, match="'x' lists several ticked boxes"):
        read(cells, points, target="x")


@pytest.mark.parametrize("form", ["[{}, -0.4]", "[[{} 1.]\n [2. nan]]", "({}, 1, 2)", "{} 0.5 1e-3 4"])
def test_vectors_are_refused(form):
    with pytest.raises(ew.InputError, match=r"'x' holds a list of numbers.*drop=\['x'\]"):
        read([form.format(n / 7) for n in range(ROWS)])


@pytest.mark.parametrize(
    ("odd", "advice"),
    [
        (["V58.6"], "--categorical x"),
        (["207a", "Local"], "--categorical x"),
        (["unknown", "E812"], "--categorical x"),
        (["Not done", "n.d.", "***"], "--na 'x=Not done' --na x=n.d. --na 'x=***'"),
    ],
)
def test_only_marks_are_offered_as_missing(odd, advice):
    with on_the_command_line(), pytest.raises(ew.InputError) as refusal:
        read([*odd, *map(str, range(200, 240))])
    assert shlex.split(str(refusal.value).split("or add:")[1]) == shlex.split(advice)


def test_python_is_given_its_own_options():
    with pytest.raises(ew.InputError) as refusal:
        read(["n.d.", "lost", *map(str, range(200, 240))], {"tags": [[1]] * ROWS})
    assert str(refusal.value).endswith("na=['x=n.d.', 'x=lost'], drop=['tags']")


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        (["80", "20"], "80%"),
        ([0.2, 0.9], "0.5%"),
        (["80%", "20%"], "80"),
        (["80%", "20%"], 80),
        (["0.5%", "3%"], 0.8),
        (["$80", "$20"], "¥80"),
        (["90", "20"], "01:30:00"),
        (["01:30:00", "00:20:00"], "90"),
        (["01:30", "00:20"], "00:34.9"),
    ],
)
def test_another_unit_is_refused(trained, new):
    with pytest.raises(ew.InputError, match=r"'x' .* but in training .* as training did"):
        as_new(trained, [new])


@pytest.mark.parametrize(("trained", "new"), [([0.2, 0.9], "80%"), (["20%", "90%"], "0.8")])
def test_shares_may_gain_or_lose_their_sign(trained, new):
    with pytest.warns(UserWarning, match="shares of one"):
        assert as_new(trained, [new]) == [0.8]


TOKYO = pd.date_range("2024-01-01 09:00", periods=3, freq="h", tz="Asia/Tokyo")
FORMS = {
    "typed": lambda times: times,
    "written": lambda times: times.astype(str),
    "arrow": lambda times: pd.Series(times).convert_dtypes(dtype_backend="pyarrow"),
}


@pytest.mark.parametrize("then", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("now", FORMS.values(), ids=FORMS)
def test_times_in_and_out_of_utc_are_read_by_trainings_clock(then, now):
    for trained, new in [(TOKYO, TOKYO.tz_convert("UTC")), (TOKYO.tz_convert("UTC"), TOKYO)]:
        with pytest.warns(UserWarning, match="was converted"):
            assert list(as_new(then(trained), now(new))) == list(trained.tz_localize(None))
    paris = TOKYO.tz_convert("Europe/Paris")
    assert list(as_new(then(TOKYO), now(paris))) == list(paris.tz_localize(None))


def test_utc_is_refused_after_training_on_several_clocks():
    with pytest.raises(ew.InputError, match="by their local clock"):
        as_new(["2024-01-01 09:00+01:00", "2024-07-01 09:00+02:00"], ["2024-01-01T08:00Z"])


@pytest.mark.parametrize(
    ("cells", "option", "readings"),
    [
        ("1,234 2,500", "decimal", {".": 1234, ",": 1.234}),
        ("1.234 2.500", "decimal", {".": 1.234, ",": 1234}),
        ("01/02/2020 03/04/2020", "dates", {"day-first": "2020-02-01", "month-first": "2020-01-02"}),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(cells, option, readings, tmp_path):
    (tmp_path / "t.csv").write_text("d;x;y\na;{};0\nb;{};1".format(*cells.split()))
    with pytest.raises(ew.InputError, match=f"'x' in t.csv .*'{cells.split()[0]}' in row 1.*{option}="):
        ew.read(tmp_path / "t.csv", target="y", domain="d")
    for choice, expected in readings.items():
        value = ew.read(tmp_path / "t.csv", target="y", domain="d", **{option: choice}).x["x"][0]
        assert value == (pd.Timestamp(expected) if option == "dates" else expected)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,5", "2.5", "3.5"], "'1,5' in row 1 is not a plain number"),
        (["$1", "€2", "$3"], "mixes units"),
        (["10%", "0.2", "30%"], "mixes units"),
        (["13/01/2020", "01/13/2020", "01/01/2020"], "both day-first and month-first"),
        (["2020-01-01", "2020-02-30", "2020-03-01"], "'2020-02-30' in row 2 is not a date"),
    ],
)
def test_a_column_that_contradicts_itself_is_refused(cells, message):
    with pytest.raises(ew.InputError, match=message):
        ew.read(pd.DataFrame({"d": list("abb"), "x": cells, "y": [0, 1, 0]}), target="y", domain="d")


def test_a_stray_comma_does_not_turn_decimals_into_thousands():
    table = pd.DataFrame({"d": list("ab"), "x": ["1.234", "2.500"], "tags": ["1,2", "3,4"], "y": [0, 1]})
    with pytest.raises(ew.InputError, match="decimal="):
        ew.read(table, target="y", domain="d", categorical="tags")


def write_files(tmp_path, **files):
    for name, lines in files.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(lines) + "\n", "utf-8")
    return sorted(tmp_path.glob("*.csv"))


@pytest.mark.parametrize(
    ("first", "second", "said", "options", "value"),
    [
        ("80%", "80", "has % in some files", None, None),
        ("80%", "0.8", None, {}, 0.8),
        ('"1.234,5"', "1.234", "'x' in b.csv has '1.234'.*decimal=", {"decimal": "."}, 1.234),
    ],
)
def test_files_that_write_a_column_differently(first, second, said, options, value, tmp_path):
    files = write_files(tmp_path, a=["x,y", f"{first},0"], b=["x,y", f"{second},1"])
    if said:
        with pytest.raises(ew.InputError, match=said):
            ew.read(files, target="y")
    if options is not None:
        assert ew.read(files, target="y", **options).x["x"][1] == value
