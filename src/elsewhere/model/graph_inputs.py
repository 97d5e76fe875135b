"""A table's preprocessing as ONNX operators. The tests hold it equal to `data.columns`."""

import re

import numpy as np
from onnx import TensorProto

from elsewhere.data.columns import FARTHEST, YEAR_DAYS, CategoryColumn, Column, DateColumn, NumberColumn
from elsewhere.io import cells
from elsewhere.model.graph import ML, Graph

FLOAT, DOUBLE, STRING = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.STRING


def encode(graph: Graph, column: Column, marks: list[str]) -> list[str]:
    """Add a column as an input `[rows]`, and return its blocks of features."""
    is_category = isinstance(column, CategoryColumn)
    values = graph("Unsqueeze", graph.input(column.name, STRING if is_category else DOUBLE), [1])
    if isinstance(column, CategoryColumn):
        return [_category(graph, column, values, marks)]
    if isinstance(column, DateColumn):
        parts = zip(column.parts, _date_parts(graph, values), strict=True)
        return [block for part, value in parts for block in _number(graph, part, value)]
    for mark in (mark for mark in marks if re.fullmatch(cells.NUMBER, mark.lower())):
        values = graph("Where", graph("Equal", values, float(mark)), np.nan, values)
    return _number(graph, column, values)


def _number(graph: Graph, column: NumberColumn, values: str) -> list[str]:
    bounded = values
    if extent := column.extent:
        lowest, highest = extent.limits
        is_wild = graph("Or", graph("Less", values, lowest), graph("Greater", values, highest))
        values, bounded = graph("Where", is_wild, np.nan, values), graph("Clip", values, *extent.bounds)
    is_missing = graph("Not", graph("Equal", values, values))
    scaled = graph("Where", is_missing, 0.0, graph("Mul", graph("Sub", bounded, column.mean), column.scale))
    blocks = [graph("Clip", scaled, -FARTHEST, FARTHEST)]
    blocks += [graph("Equal", values, np.array(column.levels, float))] if column.levels else []
    return [graph("Cast", block, to=FLOAT) for block in blocks + [is_missing] * column.flagged]


def _date_parts(graph: Graph, days: str) -> list[str]:
    def floor(value: str, divisor: float) -> str:
        return graph("Floor", graph("Div", value, float(divisor)))

    def cycle(unit: int, length: int) -> str:
        count = floor(seconds, unit)
        return graph("Sub", count, graph("Mul", floor(count, length), float(length)))

    seconds, years = graph("Round", graph("Mul", days, 86400.0)), graph("Div", days, YEAR_DAYS)
    # Runtimes have the cosine in single precision only, so whole years go first.
    turn = graph("Cast", graph("Mul", graph("Sub", years, graph("Floor", years)), 2 * np.pi), to=FLOAT)
    sine, cosine = (graph("Cast", graph(name, turn), to=DOUBLE) for name in ("Sin", "Cos"))
    return [days, sine, cosine, cycle(86400, 7), cycle(3600, 24)]


def _category(graph: Graph, column: CategoryColumn, values: str, marks: list[str]) -> str:
    """ONNX cannot fold case, so the usual spellings are listed."""
    places = {name: place for place, name in enumerate(column.categories)}
    absent = [*cells.MISSING, *marks] if "" in places else []
    keys = {}
    for name in sorted({*column.spellings, *column.categories, *absent}):
        for spelling in (name, name.upper(), name.title(), name.capitalize(), name.lower()):
            if (key := "" if name in absent else cells.casefold_key(cells.key(spelling))) in places:
                keys[spelling] = places[key]
    codes = graph(
        "LabelEncoder",
        values,
        domain=ML,
        keys_strings=list(keys),
        values_int64s=list(keys.values()),
        default_int64=len(places),
    )
    rows = np.vstack([np.eye(len(places)) - np.array(column.shares, np.float32), np.zeros(len(places))])
    return graph("Gather", rows.astype(np.float32), graph("Squeeze", codes, [1]))
