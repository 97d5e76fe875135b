"""What a summary says of the stages: calibration, the threshold, intervals, and what local labels buy.

Each `of_` function returns its sentences, or none if the saved model lacks that stage.
"""

from statistics import fmean

from msgspec.structs import asdict

from elsewhere.core.phrasing import number, percent
from elsewhere.core.spelling import option, spelled
from elsewhere.report.wording import Cells, loss_name, writer
from elsewhere.study.design.folds import LEAVE_ONE_OUT
from elsewhere.study.results.summary import DecisionRates, IntervalCoverage, LabelGain, Summary

RATES = {
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "precision": "positive predictive value",
    "negative_predictive_value": "negative predictive value",
    "flagged": "flagged",
}
WORTHWHILE = 0.02  # a relative fall in the loss


def of_bounds(summary: Summary) -> list[str]:
    """Say within which natural bounds a regression's predictions are kept."""
    if not (stage := summary.saved_stage("bounds")):
        return []
    sides, target = {"below": stage["low"], "above": stage["high"]}, summary.data.target
    limits = " or ".join(f"{side} {end:g}" for side, end in sides.items() if end is not None)
    return [f"The saved model never predicts {limits}, which {target} does not cross."] if limits else []


def of_calibration(summary: Summary) -> list[str]:
    """Say how the saved model's probabilities were changed."""
    if not (stage := summary.saved_stage("calibration")):
        return []
    if (stage["slope"], stage["intercept"]) == (1, 0):
        return [
            "The saved model's probabilities are left as they were trained, "
            "since calibrating them did not clearly help."
        ]
    shift = f", and moved by {stage['intercept']:+.2f}" if stage["intercept"] else ""
    return [
        f"The saved model is calibrated: its logits are multiplied by {stage['slope']:.2f}{shift}. "
        "The figures here include each fold's own calibration."
    ]


def of_threshold(summary: Summary) -> list[str]:
    """Say where the saved model's threshold is, and how often the folds' thresholds met the goal."""
    if not (summary.new_site and (stage := summary.saved_stage("threshold"))):
        return []
    said = [f"The saved model predicts {summary.data.positive} from a probability of {stage['value']:.3g}."]
    if (goal := stage["goal"]) and (found := _known(summary.new_site.threshold or {}, goal["measure"])):
        said.append(
            f"Chosen anew in each fold for {goal['measure']}={goal['level']:g}, the threshold gave a mean of "
            f"{fmean(found):.2f}, and met the goal at {sum(rate >= goal['level'] for rate in found)} of "
            f"{len(found)} held-out domains."
        )
    return [*said, stage["shortfall"]] if stage["shortfall"] else said


def of_intervals(summary: Summary) -> list[str]:
    """Say how wide the saved model's intervals are, and how many held-out rows such intervals held."""
    stage = summary.saved_stage("intervals")
    if not (stage and stage["half_width"] is not None and summary.new_site and summary.new_site.intervals):
        return []
    shares, level = [row.coverage for row in summary.new_site.intervals.values()], stage["level"]
    asked = spelled(f"predict_frame(rows, interval={level:g})", f"predict --interval {level:g}")
    return [
        f"With {asked}, the saved model gives ±{number(stage['half_width'])}. Such intervals held "
        f"{percent(fmean(shares))} of a held-out domain's rows on average, and {percent(min(shares))} at the "
        "worst."
    ]


def of_labels(summary: Summary) -> list[str]:
    """Say how far `adapt` would have lowered the loss at the held-out domains."""
    loss, gains = loss_name(summary), summary.new_site.labels if summary.new_site else []
    changes = {
        gain.labels: scores["after"] / scores["before"] - 1 if scores["before"] else 0.0
        for gain in gains
        if gain.labels and (scores := gain.scores.get(loss))
    }
    if not changes:
        return []
    if min(changes.values()) > -WORTHWHILE:
        return [
            f"At the held-out domains, adapt with up to {max(changes)} local labels would have bought "
            "little or nothing."
        ]
    listed = ", ".join(f"{change:+z.0%} with {labels}" for labels, change in changes.items())
    return [f"At the held-out domains, adapt would have changed the {loss} by {listed} local labels."]


def caveat(summary: Summary) -> list[str]:
    """Say that the stages were fitted on validation rows, if those stood in for held-out domains."""
    if not (summary.new_site and summary.new_site.stages and summary.inner_predictions == "validation rows"):
        return []
    said = (
        "In each fold, calibration, thresholds, intervals and adaptation were fitted on validation rows of "
        "the training domains, which hide how far domains differ."
    )
    if not summary.new_site.saved_from_validation:
        return [f"{said} The saved model's were fitted on held-out domains, and should do better."]
    rule = option("selection", LEAVE_ONE_OUT)
    return [f"{said} So were the saved model's. From three domains up, {rule} avoids that."]


def decisions(by_domain: dict[str, DecisionRates]) -> Cells:
    """Return the table of what the threshold gave at each held-out domain, with the means."""
    lines = [
        [name, f"{row.threshold:.3g}", *(percent(asdict(row)[rate]) for rate in RATES)]
        for name, row in by_domain.items()
    ]
    means = (fmean(known) if (known := _known(by_domain, rate)) else None for rate in RATES)
    return [["domain", "threshold", *RATES.values()], *lines, ["mean", "", *map(percent, means)]]


def coverage(by_domain: dict[str, IntervalCoverage]) -> Cells:
    """Return the table of what the intervals gave at each held-out domain."""
    lines = ([name, percent(row.coverage), number(row.width)] for name, row in by_domain.items())
    return [["domain", "coverage", "width"], *lines]


def labels(gains: list[LabelGain]) -> Cells:
    """Return the table of the scores before and after adapting, with a line for each number of labels."""
    header, lines = ["local labels", "domains"], [[str(gain.labels), str(gain.domains)] for gain in gains]
    for metric in dict.fromkeys(name for gain in gains for name in gain.scores):
        write = writer(metric, [gain.scores[metric]["before"] for gain in gains if metric in gain.scores])
        header += [f"{metric} before", "after"]
        for line, gain in zip(lines, gains, strict=True):
            scores = gain.scores.get(metric, {})
            line += [write(scores.get("before")), write(scores.get("after"))]
    return [header, *lines]


def _known(by_domain: dict[str, DecisionRates], rate: str) -> list[float]:
    """Return one rate at each domain where it may be shown."""
    return [value for row in by_domain.values() if (value := asdict(row)[rate]) is not None]
