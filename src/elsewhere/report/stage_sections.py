"""What a summary says of the stages: calibration, the threshold, intervals, and what local labels buy."""

from statistics import fmean

from elsewhere.core.phrasing import number, percent
from elsewhere.core.types import Json
from elsewhere.report import wording
from elsewhere.report.page_tables import Cells

RATES = {
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "precision": "positive predictive value",
    "negative_predictive_value": "negative predictive value",
    "flagged": "flagged",
}
WORTHWHILE = 0.02  # a fall in the loss


def sentences(summary: Json) -> list[str]:
    """Return the sentences for a terminal, where the page has sections."""
    return [*of_bounds(summary), *of_intervals(summary), *of_labels(summary)]


def of_bounds(summary: Json) -> list[str]:
    """Say within which natural bounds a regression's predictions are kept, if it has any."""
    stage = _saved(summary, "bounds") or {}
    sides = {"below": stage.get("low"), "above": stage.get("high")}
    limits = " or ".join(f"{side} {end:g}" for side, end in sides.items() if end is not None)
    target = summary["data"]["target"]
    return [f"The saved model never predicts {limits}, which {target} does not cross."] if limits else []


def of_calibration(summary: Json) -> list[str]:
    if not (stage := _saved(summary, "calibration")):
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


def of_threshold(summary: Json) -> list[str]:
    if not (stage := _saved(summary, "threshold")):
        return []
    said = [
        f"The saved model predicts {summary['data']['positive']} from a probability of {stage['value']:.3g}."
    ]
    if goal := stage["goal"]:
        at_domains = summary["new_site"]["threshold"].values()
        if found := [row[goal["measure"]] for row in at_domains if row[goal["measure"]] is not None]:
            said.append(
                f"Chosen anew in each fold for {goal['measure']}={goal['level']:g}, the threshold gave a "
                f"mean of {fmean(found):.2f}, and met the goal at "
                f"{sum(value >= goal['level'] for value in found)} of {len(found)} held-out domains."
            )
    return [*said, stage["shortfall"]] if stage["shortfall"] else said


def of_intervals(summary: Json) -> list[str]:
    stage = _saved(summary, "intervals")
    if not (stage and stage["half_width"] is not None and summary["new_site"]["intervals"]):
        return []
    shares = [row["coverage"] for row in summary["new_site"]["intervals"].values()]
    return [
        f"With predict --interval {stage['level']:g}, the saved model gives ±{number(stage['half_width'])}. "
        f"Such intervals held {percent(fmean(shares))} of a held-out domain's rows on average, "
        f"and {percent(min(shares))} at the worst."
    ]


def of_labels(summary: Json) -> list[str]:
    loss = "log-loss" if summary["data"]["classes"] else "rmse"
    rows = [
        row
        for row in summary.get("new_site", {}).get("labels", ())
        if row["labels"] and loss in row["scores"]
    ]
    changes = {row["labels"]: _change(row["scores"][loss]) for row in rows}
    if not changes:
        return []
    if min(changes.values()) > -WORTHWHILE:
        return [
            f"At the held-out domains, adapt with up to {max(changes)} local labels would have bought "
            "little or nothing."
        ]
    listed = ", ".join(f"{change:+z.0%} with {labels}" for labels, change in changes.items())
    return [f"At the held-out domains, adapt would have changed the {loss} by {listed} local labels."]


def caveat(summary: Json) -> list[str]:
    """Where validation rows stood in for held-out domains."""
    if summary["inner_predictions"] != "validation rows":
        return []
    said = (
        "In each fold, calibration, thresholds, intervals and adaptation were fitted on validation rows of "
        "the training domains, which hide how far domains differ."
    )
    if not summary["new_site"]["saved_from_validation"]:
        return [f"{said} The saved model's were fitted on held-out domains, and should do better."]
    return [
        f"{said} So were the saved model's. From three domains up, --selection leave-one-out avoids that."
    ]


def decisions(summary: Json) -> Cells:
    """A header, and a line for each held-out domain. Without a threshold, nothing."""
    if not (found := summary.get("new_site", {}).get("threshold")):
        return []
    lines = [
        [name, f"{row['threshold']:.3g}", *(percent(row[rate]) for rate in RATES)]
        for name, row in found.items()
    ]
    known = ([row[rate] for row in found.values() if row[rate] is not None] for rate in RATES)
    return [
        ["domain", "threshold", *RATES.values()],
        *lines,
        ["mean", "", *(percent(fmean(of) if of else None) for of in known)],
    ]


def coverage(summary: Json) -> Cells:
    found = summary["new_site"]["intervals"]
    return [
        ["domain", "coverage", "width"],
        *([name, percent(row["coverage"]), number(row["width"])] for name, row in found.items()),
    ]


def labels(summary: Json) -> Cells:
    rows = summary["new_site"]["labels"]
    cells = [["local labels", "domains"], *([str(row["labels"]), str(row["domains"])] for row in rows)]
    for metric in dict.fromkeys(name for row in rows for name in row["scores"]):
        write = wording.writer(
            metric, [row["scores"][metric]["before"] for row in rows if metric in row["scores"]]
        )
        cells[0] += [f"{metric} before", "after"]
        for line, row in zip(cells[1:], rows, strict=True):
            line += [write(row["scores"].get(metric, {}).get(when)) for when in ("before", "after")]
    return cells


def _saved(summary: Json, kind: str) -> Json | None:
    stage: Json | None = summary.get("new_site", {}).get("saved", {}).get(kind)
    return stage


def _change(scores: Json) -> float:
    return float(scores["after"] / scores["before"] - 1) if scores["before"] else 0.0
