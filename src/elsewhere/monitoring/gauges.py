"""Texts and signals have no one value to a cell. A site is judged by a few figures that sum them up."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from elsewhere.features import Featurizer

FLOOR = 1e-30  # stands for zero, which has no logarithm


def gauged(featurizers: Sequence[Featurizer], columns: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """For each column that has gauges, their logarithms at one site."""
    found: dict[str, dict[str, float]] = {}
    for each in featurizers:
        for name, value in each.gauges(columns[each.name]).items():
            found.setdefault(each.name, {})[name] = math.log(max(value, FLOOR))
    return found
