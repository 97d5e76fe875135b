"""The records of a summary's `diagnostics`: the evidence about the sites and the saved model.

As in `summary.py`, a figure is None where it is undefined or would rest on fewer than five people.
"""

from __future__ import annotations

from typing import TypeAlias

from msgspec import UNSET, Struct, UnsetType, field

from elsewhere.targets import Label

Span: TypeAlias = list[int | float]  # a low and a high end, which may be a metric's bound of 0 or 1
WithInterval: TypeAlias = list[float]  # an estimate, and the ends of its 95% interval
Bin: TypeAlias = tuple[float, float, int]  # the mean prediction, the mean outcome and the number of rows


class Diagnostics(Struct, frozen=True):
    """The figures behind the page's charts, from the first repeat. No choice reads them."""

    profiles: dict[str, list[Bin]]  # each held-out domain's calibration curve
    calibration: dict[str, CalibrationFit]  # by held-out domain
    overall_calibration: CalibrationFit | None
    decision_curve: DecisionCurve | None
    sites: SiteTable | None
    reliance: dict[str, float]  # how far the loss rises when a column is shuffled, largest first
    coefficients: Equation | None  # only for a linear model
    shapes: dict[str, Dependence]  # by column
    curves: dict[str, TrainingCurve]  # by network
    domain_information: DomainInformation


class CalibrationFit(Struct, frozen=True, kw_only=True):
    """How well predictions match outcomes."""

    slope: WithInterval | None  # ideally 1
    intercept: WithInterval | None  # ideally 0
    ratio: WithInterval | None  # the mean outcome over the mean prediction
    profile: list[Bin] | UnsetType = UNSET  # a single domain's bins are in `Diagnostics.profiles` instead
    bars: list[Span]  # the 95% interval of each bin's mean outcome


class DecisionCurve(Struct, frozen=True):
    """The net benefit of acting at each threshold of the predicted probability."""

    thresholds: list[float]
    model: list[float]
    all: list[float]  # of acting on every row


class SiteTable(Struct, frozen=True):
    """Who is at each domain. Every list follows `domains`."""

    domains: list[str]
    events: list[int | None] | None  # the rows of the positive class, of two
    target: Characteristic | None  # for any other outcome
    characteristics: dict[str, Characteristic]  # for the columns that the model relies on most
    missing_cells: list[float | None] | None  # the share of missing cells in all inputs
    missing: dict[str, list[float | None]]  # the same for the columns that have most
    columns_with_gaps: int


class Characteristic(Struct, frozen=True):
    """A column at each domain: the share of its known cells that have a `level`, or else its quartiles."""

    level: str | None
    values: list[float | list[float] | None]


class Equation(Struct, frozen=True):
    """A linear model in its columns' own units, with a coefficient for each output."""

    outputs: list[Label]  # the positive class, every class, or none for a number
    intercept: list[float]
    terms: list[EquationTerm]


class EquationTerm(Struct, frozen=True):
    """A column's slope `per unit`, or what a `level`, a point of a `curve` or a `missing` cell adds."""

    column: str
    kind: str
    level: str | None
    values: list[float]  # for each output
    bounds: Span | UnsetType | None = UNSET  # within which a slope holds


class Dependence(Struct, frozen=True):
    """Partial dependence: the mean prediction if every row had one of the `values` in a column."""

    values: list[float | str]
    predictions: list[float]
    label: Label | None = field(name="class")  # the class whose probability is predicted


class TrainingCurve(Struct, frozen=True):
    """A network's course under its final settings, with a figure for each checkpoint."""

    chosen: int  # the index of the chosen checkpoint
    steps: list[int]
    loss: list[float]  # on the rows that selection used
    terms: dict[str, list[float]]  # of the training loss, before their weights


class DomainInformation(Struct, frozen=True):
    """The balanced accuracy with which a simple classifier tells a row's domain."""

    chance: float
    label: float | None  # from the target alone
    methods: dict[str, float]  # from each method's representation
