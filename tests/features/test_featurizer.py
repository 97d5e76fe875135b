"""What holds for every featurizer: in each form of input, in ONNX, once stored, and on random data."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from fuzzing import CASES, random_table
from kinds import FILLERS
from problems import SHORT, easy, last_checkpoint, preprocessor_of

import elsewhere as ew
from elsewhere.core.onnx_graph import Graph
from elsewhere.core.stored import Attachments
from elsewhere.features import Featurizer
from elsewhere.features.feature_plan import FeaturePlan
from elsewhere.features.preprocessing import Preprocessor
from elsewhere.neural.networks.numpy_predictor import TableNetwork

TABLE = pd.DataFrame(
    {
        "dose": [0.5, np.nan, 2.5, 1e9],
        "ward": ["west", None, "east", "annex"],
        "seen": pd.to_datetime(["1970-01-03 06:00", "1970-01-01 00:00", None, "1971-01-01 00:00"]),
    }
)
# A model keeps only what five people have, so each row is there five times, with a weight of its own.
TABLE = pd.concat([TABLE] * 5, ignore_index=True).assign(weight=np.arange(20) + 0.5)
DATA = ew.read(x=TABLE, y=[0, 1, 0, 1] * 5, domain=list("aabb") * 5)
TRAINING = np.flatnonzero(TABLE["ward"] != "annex")


def test_raw_rows_keep_their_numbers_and_gaps_and_have_codes_for_categories():
    preprocessor = preprocessor_of(DATA, TRAINING)
    examples = preprocessor.examples(DATA.inputs, DATA, TRAINING, "raw")
    raw = preprocessor.features(DATA.inputs, "raw")
    np.testing.assert_equal(
        raw[:4, :3], [[0.5, 2, 2.25], [np.nan, 0, 0], [2.5, 1, np.nan], [1e9, np.nan, 365]]
    )
    np.testing.assert_equal(examples.x, raw[TRAINING])
    assert examples.categorical == (1,)


@pytest.mark.parametrize("form", ["encoded", "raw"])
def test_onnx_gives_the_same_features(form):
    preprocessor, graph = preprocessor_of(DATA, TRAINING), Graph()
    expected = preprocessor.features(DATA.inputs, form)
    embedded = {each.key: each.onnx_input(graph, []) for each in preprocessor.featurizers}
    graph.output("x", preprocessor.onnx_features(graph, embedded, form), np.float32, expected.shape[1:])
    inputs = {
        "dose": TABLE["dose"].to_numpy(),
        "weight": TABLE["weight"].to_numpy(),
        "ward": TABLE["ward"].fillna("").to_numpy(object),
        "seen": ((TABLE["seen"] - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy(),
    }
    (found,) = onnxruntime.InferenceSession(graph.model({}).SerializeToString()).run(None, inputs)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("method", "encoder", "task"),
    [
        (ew.ERM(), "mlp", "binary"),
        (ew.ERM(), "mlp", "regression"),
        (ew.IIB(head="mlp"), "mlp", "classes"),
        (ew.ARM(), "mlp", "regression"),
        (ew.MTL(), "mlp", "classes"),
        (ew.ERM(), "linear", "classes"),
        (ew.IIB(), "linear", "regression"),
        (ew.ARM(), "linear", "binary"),
    ],
)
def test_a_table_network_gives_what_pytorch_gives(method, encoder, task):
    rows = easy(task, n=2500)  # enough for bins, and for several chunks
    fitted = last_checkpoint(method, SHORT.fix({"lr": 0.02, "steps": 60}), rows, encoder).predictor
    network = TableNetwork(fitted.architecture, {name: value.numpy() for name, value in fitted.state.items()})
    assert fitted.outputs(rows.x).std() > 0.01
    assert network.outputs(rows.x + 1) == pytest.approx(fitted.outputs(rows.x + 1), abs=1e-4)
    assert network.outputs(rows.x[:0]).shape == (0, rows.target.n_outputs)


def random_texts(rng):
    table, words = random_table(rng), [*FILLERS, "", "\t", "痛い", "ไข้", "🙂", "é", "4.5", "\0", "x" * 500]
    notes = [" ".join(rng.choice(words, rng.integers(12))) or None for _ in table.index]
    return ew.read(table.assign(note=notes), target="y", domain="site", text="note")


def random_signals(rng):
    n, channels = rng.integers(12, 30), rng.integers(1, 4)
    scales = 10.0 ** rng.integers(-20, 20, (channels, 1)) * (rng.random((channels, 1)) < 0.8)  # some are flat
    x = scales * (rng.normal(size=(n, channels, rng.integers(16, 70))) + rng.choice([0, 1000]))
    return ew.read(x=x * (rng.random((n, 1, 1)) < 0.9), y=np.arange(n) % 2, domain=np.arange(n) % 3)


def random_columns(rng):
    return ew.read(random_table(rng), target="y", domain="site", group="group")


def restored(featurizer):
    """Return a featurizer as it comes back from a model's folder."""
    stored = json.dumps(featurizer.dump_with_kind(attachments := Attachments()), allow_nan=False)
    return Featurizer.restore_by_kind(json.loads(stored), attachments)


@pytest.mark.parametrize("draw", [random_columns, random_texts, random_signals])
def test_features_are_finite_of_each_row_by_itself_and_the_same_once_stored(draw):
    for case in range(CASES):
        data = draw(rng := np.random.default_rng(case))
        featurizers = FeaturePlan.of(data, "mlp" if draw is random_texts else None, None, None).featurizers
        embedded = Preprocessor(featurizers, data.target).embed(data.inputs)
        preprocessor = Preprocessor.fit(featurizers, embedded, data, np.arange(8))
        features, rows = preprocessor.features(embedded), rng.permutation(len(data))[:5]
        assert np.isfinite(features).all(), case
        alone = preprocessor.features(
            preprocessor.embed({name: cells[rows] for name, cells in data.inputs.items()})
        )
        assert np.allclose(alone, features[rows], rtol=0, atol=1e-3 if draw is random_signals else 0), case
        again = replace(preprocessor, featurizers=tuple(map(restored, preprocessor.featurizers)))
        assert np.array_equal(again.features(again.embed(data.inputs)), features), case
