"""What a run can say about a claim: whether there is a lead, and whether training had levelled off."""

from collections.abc import Iterable, Iterator
from statistics import fmean

from elsewhere.core.types import Json
from elsewhere.experiments.tables import DEVIATION, Margin, Results, summary, table
from elsewhere.study import statistics
from elsewhere.study.execution.records import VALIDATION, CheckpointScores

TITLE = "Leads, paired by seed: in points of test accuracy, unless a row gives another unit"
COLUMNS = ("lead", "95% interval", "published lead", "finding")
LATE = 0.3  # share of a run
FEWEST_CHECKPOINTS = 5


def margins_table(margins: Iterable[Margin]) -> Json:
    """It has those margins whose two sides were both measured under two seeds or more."""
    rows = {}
    for label, ahead, behind, published in margins:
        pairs = zip(*(summary(side, DEVIATION)["seeds"] for side in (ahead, behind)), strict=False)
        leads = [ours - theirs for ours, theirs in pairs if ours is not None and theirs is not None]
        if interval := statistics.interval(leads):
            low, high = interval
            printed = "none" if published is None else f"{published:.1f}"
            cells = (
                f"{fmean(leads):+z.1f}",
                f"{low:+z.1f} to {high:+z.1f}",
                printed,
                finding(low, high, published),
            )
            rows[label] = dict(zip(COLUMNS, cells, strict=True))
    return table(TITLE, rows, COLUMNS, lambda label, column: rows[label][column])


def finding(low: float, high: float, published: float | None) -> str:
    """What an interval shows. One that holds both zero and the published lead shows nothing.

    >>> finding(1, 9, 5), finding(1, 3, 5), finding(-1, 3, 5), finding(-1, 9, 5), finding(-3, -1, 5)
    ('ahead', 'ahead, by less', 'no such lead', 'cannot tell', 'behind')

    A lead that is too small to print is none.

    >>> finding(-0.02, -0.01, 5)
    'no such lead'
    """
    is_smaller = published is not None and high < published
    if round(low, 1) > 0:
        return "ahead, by less" if is_smaller else "ahead"
    if round(high, 1) < 0:
        return "behind"
    return "no such lead" if is_smaller else "cannot tell"


def levelling(results: Results) -> Iterator[str]:
    """For each sweep, a sentence on how much its methods were still learning at the end."""
    for title, methods in results.measured.items():
        gains = {
            name: fmean(map(late_gain, measured.curves))
            for name, measured in methods.items()
            if measured.curves and min(map(len, measured.curves)) >= FEWEST_CHECKPOINTS
        }
        if gains and results.sweeps[title].metric == "accuracy":
            most = max(gains, key=gains.__getitem__)
            yield (
                f"{title}: the last {LATE:.0%} of the steps raised the best validation accuracy by at most "
                f"{gains[most]:.2f} points ({most})."
            )


def late_gain(checkpoints: list[CheckpointScores]) -> float:
    """In points of accuracy."""
    scores = [fmean(score.metric or 0 for score in each.scores[VALIDATION].values()) for each in checkpoints]
    return 100 * (max(scores) - max(scores[: round((1 - LATE) * len(scores))]))
