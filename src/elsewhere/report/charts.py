"""The geometry of small line charts, which the page draws as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from elsewhere.core.types import Json

Point = Sequence[float]
LEFT, RIGHT, TOP, BOTTOM = 46, 208, 10, 128  # of the plot, in a picture of 220 by 168


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: int
    end: int

    def __call__(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """At round numbers, two to five of them."""
        rough = (self.high - self.low) / 4
        unit = 10 ** math.floor(math.log10(rough))
        step = next(factor * unit for factor in (1, 2, 5, 10) if factor * unit >= rough)
        places = range(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)
        return [(self(n * step), f"{n * step:z.4g}") for n in places]


@dataclass(frozen=True)
class Chart:
    """`guide` is a dashed line: where the points should be, or which checkpoint was chosen."""

    title: str
    caption: str
    x: Axis
    y: Axis
    points: list[tuple[float, float]]
    guide: list[tuple[float, float]]


def _axis(values: Sequence[float], start: int, end: int) -> Axis:
    low, high = min(values), max(values)
    margin = (high - low) * 0.04 if high - low > 1e-6 * abs(high) else abs(high) * 0.1 or 1
    return Axis(low - margin, high + margin, start, end)


def _chart(
    title: str, caption: str, points: Sequence[Point], guide: Sequence[Point], span: Sequence[Point]
) -> Chart:
    across, up = [point[0] for point in span], [point[1] for point in span]
    x, y = _axis(across, LEFT, RIGHT), _axis(up, BOTTOM, TOP)
    return Chart(title, caption, x, y, *([(x(p[0]), y(p[1])) for p in line] for line in (points, guide)))


def calibration(profiles: Mapping[str, Sequence[Point]]) -> list[Chart]:
    diagonal = [(0, 0), (1, 1)]
    return [_chart(name, "predicted", points, diagonal, diagonal) for name, points in profiles.items()]


def residuals(profiles: Mapping[str, Sequence[Point]]) -> list[Chart]:
    """On shared axes, so that the domains can be compared."""
    lines = {name: [(said, found - said) for said, found, _ in points] for name, points in profiles.items()}
    every = [point for line in lines.values() for point in line]
    zero = [(extreme((x for x, _ in every), default=0), 0) for extreme in (min, max)]
    return [_chart(name, "predicted", line, zero, every + zero) for name, line in lines.items()]


def curves(curve: Json) -> list[Chart]:
    charts, chosen = [], curve["steps"][curve["chosen"]]
    for title, values in {"validation loss": curve["loss"], **curve["terms"]}.items():
        points = list(zip(curve["steps"], values, strict=False))
        guide = [(chosen, min(values)), (chosen, max(values))]
        charts.append(_chart(title, "step", points, guide, [*points, (0, values[0])]))
    return charts
