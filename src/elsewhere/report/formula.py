"""A linear model's equation as a table for people, with the instructions for using it.

Each line is centred on a round number within its bounds. The intercept then belongs to a plausible row, so a
baseline risk means something, and a few decimals are enough to recompute a prediction.
"""

import math

from elsewhere.core.phrasing import number
from elsewhere.report.wording import Cells
from elsewhere.study.results.evidence import Equation, EquationTerm
from elsewhere.study.results.summary import DataFacts, Summary

DECIMALS = 4  # of a logarithm, or below the first digit of the largest term
WORDS = {"level": "= {}", "curve": "at {}", "other": "any other", "missing": "missing"}


def instructions(summary: Summary, equation: Equation) -> list[str]:
    """Return the sentences that say how to get a prediction from the table."""
    kinds, said = {term.kind for term in equation.terms}, [_from_the_sum(summary)]
    if "per unit" in kinds:
        said.append(
            "For a term per unit, first keep the cell within the bounds shown. Then subtract the number "
            "after “above”, if there is one, and multiply by the coefficient."
        )
    if not equation.is_exact:
        said.append("An earlier release made this run, and kept only some points of each curve.")
    elif "curve" in kinds:
        said.append(
            "The lines marked “at” are all the points of a column's curve. Interpolate linearly between "
            "them, and beyond the ends take the nearest point. A column of a few whole numbers is given for "
            "whole numbers only."
        )
    if any(term.column.endswith("(days since 1970)") for term in equation.terms):
        said.append(
            "A date counts as five numbers. With d as its days since 1970, they are d, the sine and cosine "
            "of 2πd / 365.2425, the weekday from 0 for a Thursday, and the hour."
        )
    return [
        *said,
        "The coefficients are shrunk toward zero, so they have no confidence intervals. They are not causal.",
    ]


def table(data: DataFacts, equation: Equation) -> Cells:
    """Return the table of the intercept and the terms, with their ratios where the link is a logarithm."""
    ratio, decimals = _ratio_name(data), _decimals(data, equation)
    width = 1 if data.horizons else len(equation.intercept)
    intercept, lines = list(equation.intercept), list[list[str]]()
    moved: dict[str, list[float]] = {}  # by column, what centring has moved into the intercept
    for before, term in zip([None, *equation.terms], equation.terms, strict=False):
        values, words, places = term.values, _in_words(term), decimals
        if term.kind == "missing" and before and (before.kind, before.values) == ("other", values):
            lines[-1][1] += ", or missing"
            continue
        if term.bounds:
            low, high = term.bounds
            centre = _centre(low, high)
            moved[term.column] = shifts = [slope * centre for slope in values]
            intercept = [value + shifts[place % width] for place, value in enumerate(intercept)]
            places += math.ceil(math.log10(max(high - centre, centre - low) or 1))
        elif term.column in moved:
            values = [value - shift for value, shift in zip(values, moved[term.column], strict=True)]
        ratios = [_ratio(values[0], is_slope=bool(term.bounds))] if ratio else []
        lines.append([term.column, words, *(_fixed(value, places) for value in values), *ratios])
    if data.horizons:
        pairs = zip(data.horizons, intercept, strict=True)
        first = [
            ["baseline risk", f"by {number(time, 15)}", number(-math.expm1(-math.exp(min(value, 50))), 6), ""]
            for time, value in pairs
        ]
    else:
        first = [["intercept", "", *(_fixed(value, decimals) for value in intercept), *[""] * bool(ratio)]]
    titles = ["coefficient"] if width == 1 else list(map(str, equation.outputs))
    return [["column", "term", *titles, *[ratio] * bool(ratio)], *first, *lines]


def _from_the_sum(summary: Summary) -> str:
    """Return what the sum of the terms is, and how a prediction follows from it."""
    data, start = summary.data, "Add the intercept and each column's term to get"
    if data.horizons:
        return (
            "Add each column's term to get s, the log hazard ratio. The risk of an event by a horizon is "
            "1 − (1 − b)^exp(s), where b is that horizon's baseline risk, for a row whose terms are all 0."
        )
    if data.is_binary:
        odds = f"the log-odds that {data.target} is {data.positive}"
        return f"{start} s, {odds}. Its probability is 1 / (1 + exp(−s))."
    if data.predicts_probabilities:
        return f"{start} a score s for each class. A class's probability is its exp(s) over the sum of all."
    if data.exposure:
        return f"{start} the log of the rate. The predicted {data.target} is that rate times {data.exposure}."
    if (link := data.kind.link_name if data.kind else "link function") != "identity":
        return f"{start} the {link} of the predicted {data.target}."
    bounds = summary.saved_stage("bounds") or {}
    sides = {"low": "Raise anything lower to", "high": "Lower anything higher to"}
    clips = (
        f" {verb} {number(bounds[side], 15)}." for side, verb in sides.items() if bounds.get(side) is not None
    )
    return f"{start} the predicted {data.target}.{''.join(clips)}"


def _ratio_name(data: DataFacts) -> str:
    """Return what the exponential of a coefficient is called, or nothing if it has no meaning."""
    if data.horizons or data.is_binary:
        return "hazard ratio" if data.horizons else "odds ratio"
    return "rate ratio" if data.kind and data.kind.link_name == "log" else ""


def _decimals(data: DataFacts, equation: Equation) -> int:
    """Return the number of decimals in a term. For a regression it follows the size of the terms."""
    if data.predicts_probabilities or _ratio_name(data):
        return DECIMALS
    spans = (
        abs(term.values[0]) * (term.bounds[1] - term.bounds[0] if term.bounds else 1)
        for term in equation.terms
    )
    return DECIMALS - math.floor(math.log10(max(spans, default=0) or 1))


def _in_words(term: EquationTerm) -> str:
    """Return the cells to which a term applies."""
    if term.kind == "curve" and term.level and term.level.lstrip("-").replace(".", "", 1).isdigit():
        return f"at {number(float(term.level), 15)}"
    if not term.bounds:
        return WORDS.get(term.kind, term.kind).format(term.level)
    low, high = term.bounds
    places, centre = DECIMALS - math.floor(math.log10(high - low or 1)), _centre(low, high)
    above = f" above {number(centre, 15)}" if centre else ""
    return f"per unit{above}, from {number(round(low, places), 15)} to {number(round(high, places), 15)}"


def _centre(low: float, high: float) -> float:
    """Return zero if it is within the bounds, and otherwise a round number near their middle."""
    if low <= 0 <= high or low == high:
        return 0
    return round((low + high) / 2, -math.floor(math.log10((high - low) / 2)))


def _fixed(value: float, decimals: int) -> str:
    """Return a coefficient with so many decimals. One that rounds to nothing is a plain 0."""
    return f"{value:,.{max(decimals, 0)}f}" if round(value, max(decimals, 0)) else "0"


def _ratio(logarithm: float, is_slope: bool) -> str:
    """Return the exponential of a coefficient. That of a slope has enough digits to tell it from 1."""
    digits = 2 - math.floor(math.log10(abs(logarithm))) if is_slope and 1e-9 < abs(logarithm) < 0.1 else 3
    return number(math.exp(min(logarithm, 700)), digits)
