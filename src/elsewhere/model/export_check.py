"""An exported graph, run beside `predict`. A model holds no rows, so both are given made-up ones."""

from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.core.seeds import generator
from elsewhere.core.types import Array
from elsewhere.data.schema import Schema
from elsewhere.features import Featurizer
from elsewhere.features.category import CategoryFeaturizer
from elsewhere.features.date import DateFeaturizer
from elsewhere.features.frozen import FrozenFeaturizer
from elsewhere.features.image import ImageFeaturizer
from elsewhere.features.number import NumberFeaturizer
from elsewhere.io import cells
from elsewhere.model.pipeline import Pipeline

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
    target = pipeline.preprocessor.target
    gaps = np.abs(found - expected)
    gaps = gaps.max(1) if target.task.classes else gaps / (target.scale + np.abs(expected - target.mean))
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
