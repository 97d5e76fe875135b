"""A model as one ONNX file, from raw columns or framed pixels to labels."""

import copy
import json
from pathlib import Path

import numpy as np
from torch import nn

from elsewhere.core.errors import InputError
from elsewhere.core.files import FORMAT, write_bytes
from elsewhere.core.types import Json
from elsewhere.data.preprocessing import Preprocessor
from elsewhere.data.schema import CATEGORY, DATE, NUMBER
from elsewhere.features.vision.embedder import Embedder
from elsewhere.model.model import Model
from elsewhere.networks.ensemble import Ensemble
from elsewhere.networks.network import FittedNetwork

try:
    import onnxscript  # noqa: F401 (PyTorch's exporter needs it)
    from onnx import TensorProto, helper

    from elsewhere.model import graph_inputs, graph_predictors
    from elsewhere.model.graph import Graph
except ModuleNotFoundError as error:
    raise InputError(
        "export needs ONNX. Install it with the onnx extra, in elsewhere's folder: pip install '.[onnx]'"
    ) from error

FORMS = {
    NUMBER: "double [rows]; NaN if missing",
    DATE: "double [rows]: days since 1970-01-01, with fractions, by the local clock; NaN if missing",
    CATEGORY: "string [rows], without spaces around it, and whole numbers without .0; empty if missing",
}
LARGEST_FILE = 2**31


def export(model: Model, path: Path) -> Json:
    """Returns the description that the file holds under the metadata key `elsewhere`."""
    if path.exists():
        raise InputError(f"{path} already exists. Name a new file.")
    graph = Graph()
    outputs, inputs = _of_table(graph, model) if model.schema.columns else _of_array(graph, model)
    _predictions(graph, model.preprocessor, outputs)
    about = {"format": FORMAT, "inputs": inputs, "classes": list(model.classes), "about": model.about}
    proto = graph.model()
    helper.set_model_props(proto, {"elsewhere": json.dumps(about, ensure_ascii=False)})
    if proto.ByteSize() >= LARGEST_FILE:
        raise InputError("This model is larger than the 2 GB that one ONNX file can hold.")
    write_bytes(path, proto.SerializeToString())
    return about


def _of_table(graph: Graph, model: Model) -> tuple[str, Json]:
    schema, columns = model.schema, model.preprocessor.columns
    blocks = [
        block for each in columns for block in graph_inputs.encode(graph, each, schema.marks_of(each.name))
    ]
    width = sum(column.width for column in columns)
    outputs = graph_predictors.outputs(graph, model.predictor, graph("Concat", *blocks, axis=1), [width])
    return outputs, {name: FORMS[kind] for name, kind in schema.columns.items()}


def _of_array(graph: Graph, model: Model) -> tuple[str, Json]:
    lens, predictor = model.lens, model.predictor
    shape: tuple[int, ...] = lens.framing.shape if lens else tuple(model.schema.shape)
    form = f"[rows, {', '.join(map(str, shape))}]"
    if lens or model.schema.pixels:
        pixels = graph("Cast", graph.input("pixels", TensorProto.UINT8, shape), to=TensorProto.FLOAT)
        x, inputs = graph("Div", pixels, np.float32(255)), {"pixels": f"uint8 {form}"}
    else:
        x, inputs = graph.input("x", TensorProto.FLOAT, shape), {"x": f"float {form}"}
    if lens:
        inputs["pixels"] += f": upright RGB on white. {lens.instructions()}"
    if lens and lens.final_block and isinstance(predictor, FittedNetwork | Ensemble):
        members = predictor.members if isinstance(predictor, Ensemble) else [predictor]
        found = [graph_predictors.module(graph, _whole(lens, member), x, shape) for member in members]
        return graph_predictors.mean(graph, [graph("Cast", f, to=TensorProto.DOUBLE) for f in found]), inputs
    if lens and lens.backbone and (centre := model.preprocessor.centre):
        x, shape = graph_predictors.module(graph, lens.backbone, x, shape), (len(centre),)
        x = graph("Div", graph("Sub", x, np.array(centre, np.float32)), np.float32(model.preprocessor.spread))
    return graph_predictors.outputs(graph, predictor, x, shape), inputs


def _whole(lens: Embedder, fitted: FittedNetwork) -> nn.Module:
    """The backbone with its tuned final block, and the head."""
    if fitted.adapts:
        raise InputError("arm and mtl cannot be exported after --finetune last. Use none or all.")
    assert lens.backbone
    assert lens.final_block
    # Copied together, the backbone and the tail still share the layers that get the tuned weights.
    backbone, tail, network = copy.deepcopy((lens.backbone, lens.final_block, fitted.network))
    tail.load_state_dict(graph_predictors.with_weights(network, fitted).get_submodule("encoder").state_dict())
    return nn.Sequential(backbone, network.head)


def _predictions(graph: Graph, preprocessor: Preprocessor, outputs: str) -> None:
    classes, seen = preprocessor.task.classes, list(preprocessor.seen)
    if not classes:
        values = graph("Add", graph("Mul", outputs, preprocessor.target_scale), preprocessor.target_mean)
        graph.output("prediction", graph("Squeeze", values, [1]), TensorProto.DOUBLE)
        return
    logits = graph("MatMul", outputs, [[0.0, 1.0]]) if len(seen) == 2 else outputs
    probabilities = graph("MatMul", graph("Softmax", logits, axis=1), np.eye(len(classes))[seen])
    labels = np.array(classes, dtype=object if isinstance(classes[0], str) else None)
    prediction = graph("Gather", labels, graph("ArgMax", probabilities, axis=1, keepdims=0))
    graph.output("prediction", prediction, helper.np_dtype_to_tensor_dtype(labels.dtype))
    graph.output("probabilities", probabilities, TensorProto.DOUBLE, [len(classes)])
