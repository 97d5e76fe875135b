"""An exported graph, run beside `predict`. A model holds no rows, so both are given made-up ones.

A model as one ONNX file, from raw columns or framed pixels to labels.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, how_to_install
from elsewhere.core.files import FORMAT, remove_drafts_of, write_bytes
from elsewhere.core.seeds import generator
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.data.schema import Schema
from elsewhere.data.tables import cells
from elsewhere.features import Featurizer
from elsewhere.features.categories import CategoryFeaturizer
from elsewhere.features.embeddings import FrozenFeaturizer
from elsewhere.features.numeric import DateFeaturizer, NumberFeaturizer
from elsewhere.features.pictures import ImageFeaturizer
from elsewhere.model.pipeline import Pipeline
from elsewhere.model.stages import Intervals, find_stage

try:
    import onnxruntime  # type: ignore[import-untyped]
    import onnxscript  # noqa: F401 (PyTorch's exporter needs it)

    from elsewhere.core.onnx_graph import Graph
except ModuleNotFoundError as error:
    raise InputError(f"export needs ONNX. {how_to_install('onnx')}") from error

ROWS = 16
GAP_SHARE = 0.1
# Of the mean difference in a probability, or in deviations of the target. Rounding may flip a tree's split.
TOLERANCE = 5e-3


def require_agreement(graph: bytes, inputs: list[str], pipeline: Pipeline, schema: Schema) -> None:
    """Refuse a graph that does not predict as the pipeline does. `inputs` names each featurizer's input."""
    columns, feeds = {}, {}
    for featurizer, name in zip(pipeline.preprocessor.featurizers, inputs, strict=True):
        columns[featurizer.name], feeds[name] = _made_up(featurizer, schema)
    expected = pipeline.predictions(columns)
    try:
        session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
        found = session.run(None, feeds)[-1]
    except Exception as error:  # its errors have no narrower class in common
        raise InputError(f"ONNX Runtime cannot run this model, so nothing was written: {error}") from error
    target = pipeline.preprocessor.coder
    gaps = np.abs(found - expected)
    gaps = gaps.max(1) if target.target.classes else gaps / (target.scale + np.abs(expected - target.mean))
    is_defined = np.isfinite(expected).reshape(ROWS, -1).all(1)
    if not gaps[is_defined].sum() <= TOLERANCE * ROWS:  # NaN fails too
        raise InputError(
            "As ONNX, this model does not predict what it does in Python, so nothing was written. "
            "Serve it with predict, or export a model of another method or encoder."
        )


def _made_up(featurizer: Featurizer, schema: Schema) -> tuple[Any, Array]:
    """Return a column as `predict` takes it and as the graph does. Its name alone decides its values."""
    rng = generator(0, "export", featurizer.name)
    if isinstance(featurizer, FrozenFeaturizer):
        return _made_up(featurizer.rows, schema)
    if isinstance(featurizer, NumberFeaturizer):
        values = _numbers(featurizer, rng)
        return values, values
    if isinstance(featurizer, DateFeaturizer):
        times = np.round(_numbers(featurizer.parts[0], rng) * 86400).astype("datetime64[s]")
        return times, cells.days(times)
    if isinstance(featurizer, CategoryFeaturizer):
        names = rng.choice(np.array([*featurizer.categories, "", "one that is new"], object), ROWS)
        return pd.Categorical([name or None for name in names]), names
    if isinstance(featurizer, ImageFeaturizer):
        embedder = featurizer.embedder
        pixels = _arrays((3, 64, 64), True, rng)
        return pixels, embedder.framing.read(pixels, embedder.scale)
    x = _arrays(schema.shape, schema.pixels, rng)
    return x, x


def _numbers(featurizer: NumberFeaturizer, rng: np.random.Generator) -> Array:
    """Return numbers like those of training, with some gaps."""
    values = featurizer.mean + rng.normal(size=ROWS) / (featurizer.scale or 1)
    if featurizer.levels:
        values[::2] = rng.choice(featurizer.levels, ROWS // 2)
    return np.where(rng.random(ROWS) < GAP_SHARE, np.nan, values)


def _arrays(shape: tuple[int, ...], are_pixels: bool, rng: np.random.Generator) -> Array:
    """Return random arrays. The first is blank and the second has a flat channel, which both divide by 0."""
    size = ROWS, *shape
    x = rng.integers(256, size=size, dtype=np.uint8) if are_pixels else rng.normal(size=size).astype("f4")
    x[0], x[1, 0] = 0, 1
    return x


LARGEST_FILE = 2**31
LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)


def export(pipeline: Pipeline, schema: Schema, about: Json, path: Path) -> Json:
    """Write a new file once it predicts as the pipeline does, and return its metadata `elsewhere`."""
    if path.exists():
        raise InputError(f"{path} already exists. Name a new file.")
    graph, classes = Graph(), pipeline.target.classes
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
    positive = pipeline.target.positive
    reaches = graph("GreaterOrEqual", graph("Gather", probabilities, positive, axis=1), pipeline.threshold)
    return graph("Where", reaches, positive, 1 - positive)
