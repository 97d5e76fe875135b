"""The records of a summary's `diagnostics`: the evidence about the sites and the saved model.

As in `summary.py`, a figure is None where it is undefined or would rest on fewer than five people.
"""

from __future__ import annotations

from msgspec import UNSET, Struct, UnsetType, field

from elsewhere.model.reliability import Bin, CalibrationFit, DecisionCurve, Span, WithInterval
from elsewhere.targets import Label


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
    pooled_calibration: PooledCalibration | None = None


class PooledCalibration(Struct, frozen=True):
    """A typical domain's calibration. A measure is None unless three domains have it."""

    slope: PooledMeasure | None
    intercept: PooledMeasure | None
    ratio: PooledMeasure | None  # pooled as its logarithm


class PooledMeasure(Struct, frozen=True):
    """A measure of calibration by a random-effects meta-analysis."""

    estimate: WithInterval
    tau: float  # the standard deviation between domains, on the scale on which they were pooled
    domains: int  # how many have the measure


class SiteTable(Struct, frozen=True):
    """Who is at each domain. Every list follows `domains`."""

    domains: list[str]
    events: list[int | None] | None  # the rows of the positive class of two, or with an event at any time
    target: Characteristic | None  # for any other outcome
    characteristics: dict[str, Characteristic]  # for the columns that the model relies on most
    missing_cells: list[float | None] | None  # the share of missing cells in all inputs
    missing: dict[str, list[float | None]]  # the same for the columns that have most
    columns_with_gaps: int
    rates: list[float | None] | None = None  # of a count: all events over all exposure
    follow_up: list[FollowUp | None] | None = None  # for a time to an event


class FollowUp(Struct, frozen=True):
    """How long a domain's rows were followed, and their Kaplan-Meier risk."""

    median: float  # by the reverse Kaplan-Meier estimate, rounded
    censored: int | None  # the rows that were censored before the first horizon
    risk: float | None  # at the first horizon
    curve: list[tuple[float, float]]  # round times, with the risk of an event by each


class Characteristic(Struct, frozen=True):
    """A column at each domain: the share of its known cells that have a `level`, or else its quartiles."""

    level: str | None
    values: list[float | list[float] | None]


class Equation(Struct, frozen=True):
    """A linear model in its columns' own units, with a coefficient for each output."""

    outputs: list[Label]  # the positive class, every class, each horizon's risk, or none for a number
    intercept: list[float]  # for each output
    terms: list[EquationTerm]
    is_exact: bool = False  # earlier releases kept only five points of a curve


class EquationTerm(Struct, frozen=True):
    """A column's slope `per unit`, or what a `level`, any `other` level or a `missing` cell adds.

    A `curve` has a term for each of its points. Straight lines join them, and it is flat beyond its ends.
    """

    column: str
    kind: str
    level: str | None
    values: list[float]  # for each output, or one for all horizons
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
