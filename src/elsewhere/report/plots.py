"""The geometry of small line charts, which the page draws as SVG.

The geometry of a forest plot. Places are in percent of its width, so that it fits any page.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from elsewhere.core.types import Json
from elsewhere.report.wording import headline

Point = Sequence[float]
LEFT, RIGHT, TOP, BOTTOM = 46, 208, 10, 128  # of the plot, in a picture of 220 by 168
MOST_DOMAINS = 11


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: int
    end: int

    @classmethod
    def around(cls, values: Sequence[float], start: int, end: int) -> Self:
        low, high = min(values), max(values)
        margin = (high - low) * 0.04 if high - low > 1e-6 * abs(high) else abs(high) * 0.1 or 1
        return cls(low - margin, high + margin, start, end)

    def __call__(self, value: float) -> float:
        """A value's place. One beyond the axis is at its end."""
        share = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """At round numbers, two to six of them."""
        rough = (self.high - self.low) / 5
        unit = 10 ** math.floor(math.log10(rough))
        step = next(factor * unit for factor in (1, 2, 2.5, 5, 10) if factor * unit >= rough)
        places = range(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)
        return [(self(n * step), f"{n * step:z.4g}") for n in places]


@dataclass(frozen=True)
class Chart:
    """Points joined by a line, in the picture's own coordinates.

    Attributes:
        guide: a dashed line, such as where the points should be, or which checkpoint was chosen.
        bars: each point's interval, as its place across and its two ends.
        rival: a second line, to compare with.
    """

    title: str
    caption: str
    x: Axis
    y: Axis
    points: list[tuple[float, float]]
    guide: list[tuple[float, float]]
    bars: Sequence[tuple[float, float, float]] = ()
    rival: Sequence[tuple[float, float]] = ()


def _chart(
    title: str,
    caption: str,
    points: Sequence[Point],
    guide: Sequence[Point],
    span: Sequence[Point],
    bars: Sequence[Point] = (),
    rival: Sequence[Point] = (),
) -> Chart:
    x, y = Axis.around([p[0] for p in span], LEFT, RIGHT), Axis.around([p[1] for p in span], BOTTOM, TOP)

    def placed(line: Sequence[Point]) -> list[tuple[float, float]]:
        return [(x(point[0]), y(point[1])) for point in line]

    ends = [(x(point[0]), y(low), y(high)) for point, (low, high) in zip(points, bars, strict=False)]
    return Chart(title, caption, x, y, placed(points), placed(guide), ends, placed(rival))


def calibration(found: Json, are_chances: bool) -> list[Chart]:
    """All rows, and then the largest domains, on shared axes that end where the points do."""
    profiles = found["profiles"]
    largest = sorted(profiles, key=lambda name: -sum(rows for *_, rows in profiles[name]))[:MOST_DOMAINS]
    shown = [
        (name, profiles[name], found.get("calibration", {}).get(name, {}).get("bars", ()))
        for name in profiles
        if name in largest
    ]
    if (overall := found.get("overall_calibration")) and len(profiles) > 1:
        shown.insert(0, ("all rows", overall["profile"], overall["bars"]))
    values = [value for _, points, _ in shown for point in points for value in point[:2]]
    low, high = min(values), max(values)
    if are_chances:
        low, high = 0, min(1.25 * high, 1)
    diagonal = [(low, low), (high, high)]
    return [_chart(name, "predicted", points, diagonal, diagonal, bars) for name, points, bars in shown]


def decision_curve(curve: Json) -> Chart:
    """Far below zero there is nothing to learn, so the lines end there."""
    thresholds, top = curve["thresholds"], max(*curve["model"], *curve["all"], 1e-3)
    floor, zero = -top / 4, [(0, 0), (thresholds[-1], 0)]
    model, everyone = (list(zip(thresholds, curve[key], strict=True)) for key in ("model", "all"))
    last = sum(benefit > floor for benefit in curve["all"])
    return _chart(
        "net benefit", "threshold", model, zero, [*zero, (0, top), (0, floor)], rival=everyone[: last + 1]
    )


def shapes(found: Mapping[str, Json]) -> dict[str, Chart]:
    """Those of numbers, on one axis of predictions so that they can be compared."""
    predictions = [value for shape in found.values() for value in shape["predictions"]]
    charts = {}
    for name, shape in found.items():
        if not isinstance(shape["values"][0], str):
            points = list(zip(shape["values"], shape["predictions"], strict=True))
            span = [(points[0][0], min(predictions)), (points[-1][0], max(predictions))]
            charts[name] = _chart(name, name, points, [], span)
    return charts


def curves(curve: Json) -> list[Chart]:
    charts, chosen = [], curve["steps"][curve["chosen"]]
    for title, values in {"validation loss": curve["loss"], **curve["terms"]}.items():
        points = list(zip(curve["steps"], values, strict=False))
        guide = [(chosen, min(values)), (chosen, max(values))]
        charts.append(_chart(title, "step", points, guide, [*points, (0, values[0])]))
    return charts


MOST_LABELLED = 40


class Line(NamedTuple):
    name: str
    score: float | None
    interval: list[float] | None


class Forest(NamedTuple):
    """With many domains it `is_dense`: they are sorted by their scores, and have no labels."""

    domains: list[Line]
    pooled: Line | None
    expected: Line | None
    axis: Axis
    is_dense: bool


def forest(summary: Json) -> Forest | None:
    """Return the plot of the headline's scores, or None if no domain has one."""
    row = headline(summary)
    intervals = row.get("domain_intervals", {})
    domains = [
        Line(name, score, intervals.get(name)) for name, score in row["domains"].items() if score is not None
    ]
    if not domains:
        return None
    scores, pooled, expected = [line.score or 0 for line in domains], None, None
    if row.get("pooled"):
        pooled = Line("pooled", row["pooled"]["score"], row["pooled"]["interval"])
        expected = Line("a new domain", None, [row["expect"]["low"], row["expect"]["high"]])
        scores += expected.interval or []
    ends = [end for line in [*domains, pooled] if line for end in line.interval or ()]
    # One tiny domain's interval must not squeeze the others into a dot, so it may run off the plot.
    low, high = min(scores), max(scores)
    reach = max(high - low, abs(high) / 4)
    axis = Axis.around([*scores, *(min(max(end, low - reach), high + reach) for end in ends)], 4, 96)
    if is_dense := len(domains) > MOST_LABELLED:
        domains.sort(key=lambda line: line.score or 0, reverse=summary["higher_is_better"])
    return Forest(domains, pooled, expected, axis, is_dense)
