"""Nothing in a model rests on fewer than five people: no name, no number, no leaf and no landmark."""

import re
import zlib
from itertools import product

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from problems import ONCE, contents, preprocessor_of

import elsewhere as ew
from elsewhere.core.privacy import pooled_quantiles
from elsewhere.features import NumberFeaturizer, WordsFeaturizer
from elsewhere.learners import Forest, Kernel
from elsewhere.learners.warp import Warp
from elsewhere.neural.networks.encoders import quantile_knots

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
METHODS = ["linear", "trees", "forest", "kernel", "twins-solved", "erm"]
DISEASE = "Kuru-Zanzibar"
# The lowest and highest weight, a wild marker, the one dose that is not zero, and a code that one person has.
NUMBERS = [31.4159, 187.6543, 98765.4321, 271.828, 7717.0]


def visits(each, patients=120):
    """Each patient has `each` rows, a record number and a weight. A few have something of their own."""
    rng = np.random.default_rng(0)
    weight = np.r_[NUMBERS[:2], rng.uniform(40, 170, patients - 2).round(1)]
    people = pd.DataFrame(
        {
            "patient": np.arange(patients),
            "site": [f"s{number % 3}" for number in range(patients)],
            "record": [f"MRN{number}" for number in rng.choice(900_000, patients, replace=False) + 100_000],
            "history": [DISEASE] * 4 + rng.choice(["none", "asthma"], patients - 4).tolist(),
            "weight": weight,
            "marker": rng.lognormal(size=patients).round(2),
            "dose": 0.0,
            "code": rng.choice([7700.0, 7705.0, 7710.0], patients),
            "ill": np.where(weight + rng.normal(0, 20, patients) > 105, "yes", "no"),
        }
    )
    people.loc[5, "marker"], people.loc[6, "dose"], people.loc[7, "code"] = NUMBERS[2:]
    rows = people.loc[people.index.repeat(each)].reset_index(drop=True)
    return rows.assign(pulse=rng.normal(70, 9, len(rows)).round(1))


def read(table, each):
    """The record number is declared a category, so that no check for identifiers can leave it out."""
    grouping = {"group": "patient"} if each > 1 else {"drop": "patient"}
    return ew.read(table, target="ill", domain="site", categorical="record", **grouping)


def traces(table, content):
    """What some bytes hold that gives somebody in the table away."""
    names = [*table["record"].unique(), DISEASE]
    spellings = {spell(name).encode() for name in names for spell in (str, str.lower, str.upper)}
    checksums = {b"%d" % zlib.crc32(spelling) for spelling in spellings}
    digits = {f"{number:.6g}"[:6].encode() for number in NUMBERS}
    floats = {kind(number).tobytes() for number in NUMBERS for kind in (np.float32, np.float64)}
    numbers = (each for each in checksums | digits if each in content)
    whole = {each for each in numbers if re.search(rb"(?<![\w.])" + re.escape(each), content)}
    return whole | {each for each in spellings | floats if each in content}


@pytest.mark.parametrize(("method", "each"), [*product(METHODS, [1, 6]), ("twins-erm", 6), ("iib", 6)])
def test_no_planted_name_or_number_is_in_a_model_its_export_or_its_report(method, each, tmp_path):
    """A report shows a linear model's coefficients, and describes all other models as it does the trees."""
    table, run = visits(each, patients=60).replace("s2", "s1"), tmp_path / "run"
    if method == "linear" or (method, each) == ("trees", 6):
        ew.compare(read(table, each), method, out=run, **ONCE)
        files = contents(run / "model") | {
            name: (run / name).read_bytes() for name in ("report.html", "summary.json")
        }
    else:
        ew.fit(read(table, each), method, out=run, **ONCE | {"steps": 2})
        files = contents(run)
    ew.load(run).export(tmp_path / "model.onnx")
    files["model.onnx"] = (tmp_path / "model.onnx").read_bytes()
    assert len(traces(table, table.to_csv().encode())) == 61 + len(NUMBERS)
    assert {name: found for name, content in files.items() if (found := traces(table, content))} == {}


def examples_of(each, form="encoded"):
    data = read(visits(each, patients=60), each)
    return preprocessor_of(data).examples(data.inputs, data, np.arange(len(data)), form), data.subject


def fewest_in_a_leaf(leaves, person):
    return min(pd.Series(person).groupby(of_tree).nunique().min() for of_tree in leaves.T)


@pytest.mark.parametrize("each", [1, 6, 30])
@pytest.mark.parametrize("by_site", [False, True])
def test_a_leaf_of_the_boosted_trees_holds_five_people(each, by_site):
    rows, person = examples_of(each, "raw")
    learner = ew.Trees(leaf_rows=5, leaves=16, random_splits=False, site_intercepts=by_site)
    (fitted,) = learner.fit_all([learner], rows, 0)
    assert fewest_in_a_leaf(fitted.booster.predict(rows.x, pred_leaf=True), person) >= 5
    assert np.mean((fitted.outputs(rows.x)[:, 0] > 0) == rows.y) > 0.8


@pytest.mark.parametrize("each", [1, 6, 30])
def test_a_leaf_of_the_forest_holds_five_people(each):
    rows, person = examples_of(each)
    forest = Forest().fit(rows, 0)
    node = np.tile(forest.roots, (len(person), 1))
    while (is_branch := forest.children[node, 0] >= 0).any():
        goes_right = np.take_along_axis(rows.x, forest.column[node], 1) > forest.threshold[node]
        node = np.where(is_branch, forest.children[node, goes_right.astype(int)], node)
    assert len(np.unique(node)) == len(forest.values)
    assert fewest_in_a_leaf(node, person) >= 5
    assert np.mean((forest.outputs(rows.x)[:, 0] > 0) == rows.y) > 0.8


@pytest.mark.parametrize("method", ["trees", "forest"])
@pytest.mark.parametrize("patients", [9, 24])
def test_pruned_trees_predict_alike_when_loaded_and_exported(method, patients, tmp_path):
    table = visits(21, patients).assign(ill=lambda t: t.index % 3 * (t["weight"] > 90))
    selection = "leave-one-out" if patients == 9 else "training-domain"
    model = ew.fit(read(table, 21), method, out=tmp_path / "model", selection=selection, **ONCE)
    expected = model.predict_proba(table)
    assert ew.load(tmp_path / "model").predict_proba(table) == pytest.approx(expected)
    model.export(tmp_path / "model.onnx")
    inputs = {
        each.name: table[each.name].to_numpy() for each in onnx.load(tmp_path / "model.onnx").graph.input
    }
    found = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)[-1]
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("each", [1, 6])
def test_no_landmark_knot_or_bin_is_a_persons_own_value(each):
    rng, person = np.random.default_rng(0), np.arange(1200) // each
    x = rng.normal(size=(1200, 3)).astype(np.float32)[person]
    data = ew.read(x=np.c_[x, rng.normal(0, 1e-3, 1200)], y=x[:, 0] > 0, domain=person % 3, group=person)
    rows = preprocessor_of(data).examples(data.inputs, data, np.arange(1200))
    (kernel,) = Kernel().fit_all([Kernel(warp="none")], rows, 0)
    stored = [kernel.landmarks[:, 0], quantile_knots(rows.x, 16, rows.person)[0]]
    stored += [Warp.fit(rows.x, how, rows.person).knots[0] for how in ("clip", "ranks")]
    assert not any(np.isin(np.float32(values), rows.x[:, 0]).any() for values in stored)


def test_a_quantile_is_a_mean_of_five_people_however_many_rows_one_of_them_has():
    values, person = np.array([0, 1, 2, 3, 4, 5, *[90] * 10]), np.array([0, 1, 2, 3, 4, 5, *[6] * 10])
    assert pooled_quantiles(values, [0, 1], person) == pytest.approx([2, (2 + 3 + 4 + 5 + 90) / 5])


@pytest.mark.parametrize(("notes", "person"), [(4, None), (9, np.arange(180) // 9)])
def test_a_surname_is_no_term(notes, person):
    words = WordsFeaturizer("note")
    # No two of these surnames share a character n-gram.
    texts = [f"{chr(97 + patient) * 6} coughs" for patient in range(20) for _ in range(notes)]
    fitted = words.fit(words.embed(pd.Categorical(texts)), person)
    assert fitted.terms.tolist() == words.embed(pd.Categorical(["coughs"])).matrix.indices.tolist()


@pytest.mark.parametrize("odd", [3.5, np.nan])
@pytest.mark.parametrize(("people", "is_kept"), [(4, False), (5, True)])
def test_a_column_that_singles_out_a_few_people_is_silent(odd, people, is_kept):
    person = np.arange(600) // 6
    column = np.where(person < people, odd, 0)
    assert NumberFeaturizer("dose").fit(column, person).transform(column).any() == is_kept
