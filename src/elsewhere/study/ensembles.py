"""Scoring an ensemble from its members' records, which keep their predictions for that."""

import base64
from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from elsewhere.core.task import Task
from elsewhere.core.types import Array


def packed(predictions: Array, task: Task) -> str:
    """Values or log-probabilities, whose mean is that of the networks' outputs, as text for JSON."""
    values = np.log(predictions.clip(min=np.finfo(float).tiny)) if task.classes else predictions
    return base64.b64encode(values.astype("<f4" if task.classes else "<f8").tobytes()).decode()


def combined(members: Sequence[str], task: Task) -> Array:
    values = [np.frombuffer(base64.b64decode(text), "<f4" if task.classes else "<f8") for text in members]
    mean: Array = np.mean(values, axis=0, dtype=float)
    return softmax(mean.reshape(-1, len(task.classes)), axis=1) if task.classes else mean
