"""Each form of input, in NumPy and in ONNX, and networks on tables without PyTorch."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from problems import SHORT, easy, last_checkpoint, preprocessor_of

import elsewhere as ew
from elsewhere.core.onnx_graph import Graph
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


@pytest.mark.parametrize("task", ["binary", "classes", "regression"])
@pytest.mark.parametrize(
    ("method", "encoder"),
    [
        *((method, "mlp") for method in (ew.ERM(), ew.IIB(head="mlp"), ew.ARM(), ew.MTL())),
        *((method, "linear") for method in (ew.ERM(), ew.IIB(), ew.ARM())),
    ],
)
def test_a_table_network_gives_what_pytorch_gives(method, encoder, task):
    rows = easy(task, n=2500)  # enough for bins, and for several chunks
    fitted = last_checkpoint(method, SHORT.fix({"lr": 0.02, "steps": 60}), rows, encoder).predictor
    network = TableNetwork(fitted.architecture, {name: value.numpy() for name, value in fitted.state.items()})
    assert fitted.outputs(rows.x).std() > 0.01
    assert network.outputs(rows.x + 1) == pytest.approx(fitted.outputs(rows.x + 1), abs=1e-4)
    assert network.outputs(rows.x[:0]).shape == (0, rows.target.n_outputs)
