"""The geometry of a forest plot. Places are in percent of its width, so that it fits any page."""

from typing import NamedTuple

from elsewhere.core.types import Json
from elsewhere.report.charts import Axis
from elsewhere.report.wording import headline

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
