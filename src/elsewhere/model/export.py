"""A model as one ONNX file, from raw columns or framed pixels to labels."""

import json
from pathlib import Path

import numpy as np

from elsewhere.core.errors import InputError
from elsewhere.core.extras import how_to_install
from elsewhere.core.files import FORMAT, remove_drafts_of, write_bytes
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Json
from elsewhere.data.schema import Schema
from elsewhere.model.pipeline import Pipeline
from elsewhere.stages import Intervals, find_stage

try:
    import onnxscript  # noqa: F401 (PyTorch's exporter needs it)

    from elsewhere.core.graph import Graph
    from elsewhere.model.export_check import require_agreement
except ModuleNotFoundError as error:
    raise InputError(f"export needs ONNX. {how_to_install('onnx')}") from error

LARGEST_FILE = 2**31
LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)


def export(pipeline: Pipeline, schema: Schema, about: Json, path: Path) -> Json:
    """Write a new file once it predicts as the pipeline does, and return its metadata `elsewhere`."""
    if path.exists():
        raise InputError(f"{path} already exists. Name a new file.")
    graph, classes = Graph(), pipeline.task.classes
    try:
        predictions = pipeline.onnx(graph, schema.marks_of)
    except NotImplementedError as error:
        raise InputError(f"This model has {error}, which cannot be written as ONNX.") from error
    if classes:
        labels = np.array(classes, dtype=object if isinstance(classes[0], str) else None)
        decided = _decide(graph, predictions, pipeline)
        graph.output("prediction", graph("Gather", labels, decided), labels.dtype)
        graph.output("probabilities", predictions, np.float64, [len(classes)])
    else:
        graph.output("prediction", predictions, np.float64)
    description: Json = {"format": FORMAT, "inputs": graph.inputs, "classes": list(classes), "about": about}
    if pipeline.threshold is not None:
        description["threshold"] = pipeline.threshold
    if intervals := find_stage(pipeline.stages, Intervals):
        description["half_widths"] = {
            str(level): intervals.half_width(level) for level in LEVELS if intervals.reaches(level)
        }
    if pipeline.bounds:
        description["bounds"] = pipeline.bounds.dump(Attachments())
    proto = graph.model({"elsewhere": json.dumps(description, ensure_ascii=False)})
    if proto.ByteSize() >= LARGEST_FILE:
        raise InputError("This model is larger than the 2 GB that one ONNX file can hold.")
    content = proto.SerializeToString()
    require_agreement(content, graph.requested, pipeline, schema)
    write_bytes(path, content)
    remove_drafts_of(path)
    return description


def _decide(graph: Graph, probabilities: str, pipeline: Pipeline) -> str:
    """As `decide` does."""
    if pipeline.threshold is None:
        return graph("ArgMax", probabilities, axis=1, keepdims=0)
    positive = pipeline.task.positive
    reaches = graph("GreaterOrEqual", graph("Gather", probabilities, positive, axis=1), pipeline.threshold)
    return graph("Where", reaches, positive, 1 - positive)
