"""How a target is read: classes or amounts, which class is the event, and one label in each cell."""

import numpy as np
import pandas as pd
import pytest

import elsewhere as ew
from elsewhere.data.sources import read_for
from elsewhere.data.tables.table import Table
from elsewhere.targets import Target

RNG = np.random.default_rng(0)
ONCE = {"trials": 1, "jobs": 1, "progress": False}


def read(values, name="outcome", **options):
    rows = np.arange(len(values))
    return ew.read(
        pd.DataFrame({"site": rows % 2, "x": rows, name: values}), target=name, domain="site", **options
    )


def with_counts(values, counts):
    return np.repeat(list(values), counts)


@pytest.mark.parametrize(
    "values",
    [
        with_counts([0, 1], [290, 10]),
        with_counts([1, 2, 3], [230, 45, 25]),
        with_counts([10, 20, 30, 40], 50),
        with_counts(range(5), [411, 265, 109, 107, 28]),
        with_counts(range(1, 8), [360, 490, 60, 5, 16, 30, 35]),
        RNG.integers(10, size=300),
        RNG.integers(1, 19, size=900),
    ],
)
def test_codes_are_classes(values):
    assert read(values).target.classes == tuple(np.unique(values))


@pytest.mark.parametrize(
    "values",
    [
        RNG.poisson(2.5, 300),
        RNG.negative_binomial(1, 0.3, 300),
        RNG.normal(5, 2, 300).round().clip(0, 10),
        RNG.integers(18, 39, 300),
        with_counts(range(3, 10), [30, 216, 2138, 2836, 1079, 193, 5]),
    ],
)
def test_counts_scores_and_ages_are_amounts_with_or_without_their_rarest_value(values):
    rarest = pd.Series(values).value_counts().idxmin()
    assert read(values).target.name == read(values[values != rarest]).target.name == "regression"


@pytest.mark.parametrize(
    "values",
    [with_counts(range(4), [534, 59, 6, 1]), with_counts(range(11), 30), with_counts(range(26), 30)],
)
def test_what_could_be_either_is_asked_unless_its_name_tells(values):
    with pytest.raises(ew.InputError, match="task='regression' or task='classification'"):
        read(values)
    assert (
        read(values, task="regression").target.name == read(values, "painScore").target.name == "regression"
    )
    assert read(values, task="classification").target == read(values, "true_label").target
    assert read(pd.Categorical(values % 11)).target.name == "classification"


@pytest.mark.parametrize(("metric", "task"), [("mae", "regression"), ("f1", "classification")])
def test_a_named_metric_settles_the_doubt_in_one_reading(metric, task, tmp_path, monkeypatch):
    values, readings, read_files = with_counts(range(11), 30), [], Table.read
    pd.DataFrame({"site": values % 2, "x": values / 7, "y": values}).to_csv(tmp_path / "a.csv", index=False)
    monkeypatch.setattr(Table, "read", lambda *arguments: readings.append(1) or read_files(*arguments))
    assert read_for(metric, tmp_path / "a.csv", target="y", domain="site").target.name == task
    assert len(readings) == 1


def test_a_kind_of_outcome_from_outside_is_found_by_its_name_and_checks_its_values(monkeypatch):
    monkeypatch.setattr(Target, "kinds", dict(Target.kinds))

    class Even(Target):
        name, metrics = "even", ()

        def require_valid(self, y, column):
            if (y % 2).any():
                raise ew.InputError(f"{column} is odd.")

    data = read([0, 2, None, 4], task="even")
    assert (type(data.target), data.y.tolist(), data.notes[0]) == (Even, [0, 2, 4], "Target outcome: even.")
    with pytest.raises(ew.InputError, match="outcome is odd"):
        read([0, 2, 3], task="even")
    with pytest.raises(ew.InputError, match="two classes"):
        read([0, 2], task="even", positive=2)


@pytest.mark.parametrize(
    ("event", "other"),
    [(1, 0), (1, -1), (True, False), ("Y", "N"), ("ja", "nein"), ("POS", "neg"), ("Disease", "no disease")],
)
def test_ordinary_labels_show_the_event(event, other):
    task = read([event, other] * 20).target
    assert (task.classes[task.positive], task.positive_is_a_guess) == (event, False)


@pytest.mark.parametrize("labels", [["died", "survived"], [1, 2]])
def test_a_threshold_asks_where_nothing_shows_the_event(labels, tmp_path):
    data, asked = read(np.repeat(labels, 30)), rf"positive\W+{labels[0]}.* or .*positive\W+{labels[1]}"
    with pytest.raises(ew.InputError, match=asked):
        ew.fit(data, "linear", threshold="sensitivity=0.9", **ONCE)
    ew.fit(data, "linear", **ONCE).save(tmp_path)
    with pytest.raises(ew.InputError, match=asked):
        ew.load(tmp_path).predict({"x": 3}, threshold=0.3)
    model = ew.fit(read(np.repeat(labels, 30), positive=labels[0]), "linear", threshold=0.0, **ONCE)
    assert model.predict({"x": 59}).tolist() == [labels[0]]


@pytest.mark.parametrize(
    "classes",
    [
        ["anger", "fear", "anger;fear"],
        ["a|b", "b|c", "c|a"],
        ["cat", "dog", "cow", "cat, dog", "cow, cat"],
        ["['a']", "['b']", "['a', 'b']", "['b', 'a']", "[]"],
        ["haze", "road", "water", "haze road", "road water", "haze road water"],
    ],
)
def test_several_labels_in_a_cell_are_refused(classes):
    for options in ({}, {"positive": classes[0]}) if ";" in classes[2] else ({},):
        with pytest.raises(ew.InputError, match="several labels in one cell"):
            read(classes * 10, **options)
    assert len(read(classes * 10, task="classification").target.classes) == len(classes)


@pytest.mark.parametrize(
    "classes",
    [
        ["Meningitis/Sepsis", "Pneumonia", "Birth asphyxia"],
        ["asthma", "asthma, mild", "asthma, severe", "COPD, mild", "COPD, severe"],
        ["HBV", "HCV", "HBV/HCV", "none"],
        ["3+3", "3+4", "4+3", "4+4"],
        ["good", "very good", "bad", "very bad"],
        ["A/A", "A/G", "G/G"],
        ["Portland, Oregon", "Washington, DC", "Seattle, Washington"],
        ["A", "B", "AB", "A+", "B+", "AB+"],
    ],
)
def test_names_with_a_separator_are_classes(classes):
    assert set(read(classes * 10).target.classes) == set(classes)
