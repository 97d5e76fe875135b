"""The report's longer sections in words: the study's design, and what the model's stages do.

The design is written for a reviewer and for a paper's methods section. Each `of_` function returns the
sentences on one stage, or none if the saved model lacks that stage.
"""

from statistics import fmean

from msgspec.structs import asdict

from elsewhere.core.errors import listing
from elsewhere.core.phrasing import number, option, percent, spelled
from elsewhere.report import wording
from elsewhere.report.wording import Cells, loss_name, quoted, writer
from elsewhere.study.design.folds import LEAVE_ONE_OUT, ORACLE, TRAINING_DOMAIN
from elsewhere.study.results.summary import DecisionRates, IntervalCoverage, LabelGain, Summary
from elsewhere.targets import CLASSIFICATION, REGRESSION
from elsewhere.targets.metrics import METRICS
from elsewhere.targets.uncertainty import is_share

MOST_NAMED = 20  # domains, in the list of folds
METHODS = {
    "constant": "the same prediction for every row",
    "linear": "penalised linear or logistic regression",
    "trees": "gradient-boosted trees",
    "forest": "extremely randomised trees",
    "kernel": "regression with a Gaussian kernel",
    "twins-solved": "Twins with a linear encoder, in closed form",
    "erm": "a neural network",
    "iib": "a network with the invariant information bottleneck",
    "twins-erm": "a network with the Twins penalty",
    "blend": "a weighted mean of the others",
}
# What TRIPOD-Cluster (Debray et al., BMJ 2023) asks for, and no data file tells.
FOR_THE_AUTHORS = {
    "Title, abstract and aims": (
        "the clinical context, who the model is for, and the moment at which it would be used"
    ),
    "Sources": (
        "how the data sets and sites were found and chosen, their designs, settings and dates of recruitment"
    ),
    "Participants": (
        "who was eligible, their treatments, and how many were excluded before this data was made"
    ),
    "Outcome": "its definition, when and how it was assessed, and whether the assessors knew the predictors",
    "Predictors": "their definitions, units and timing, and how they were harmonised across sites",
    "Sample size": "how it was arrived at",
    "Risk of bias": "an assessment of each site's data, for example with PROBAST",
    "Missing data": "why cells are missing",
    "Other analyses": "which subgroup and sensitivity analyses were planned, and any other runs on this data",
    "Discussion": "the limitations, other models of the outcome, and the implications for practice",
    "Other information": "the protocol, registration, ethical approval, funding, and access to data and code",
}
RATES = {
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "precision": "positive predictive value",
    "negative_predictive_value": "negative predictive value",
    "flagged": "flagged",
}
WORTHWHILE = 0.02  # a relative fall in the loss


def terms(summary: Summary) -> str:
    """Return a paragraph that explains the words of the verdict."""
    column = summary.data.domain
    domain = f"one value of the column {column}" if column else "one source of rows"
    return (
        f"A domain, or site, is {domain}. It is held out when a model is scored on it, and nothing about "
        "that model was learnt or chosen there. A random split instead scores unseen rows of the domains "
        f"that the model was trained on. The score, {summary.metric}, is {meaning(summary.metric)}."
    )


def meaning(metric: str) -> str:
    """Return what a metric is, in words that follow "is"."""
    return METRICS[metric].meaning if metric in METRICS else "defined by the module of this kind of outcome"


def tau_scale(metric: str) -> str:
    """Return the scale on which a metric's scores are pooled, as a formula."""
    if metric not in METRICS:
        return f"the transformed {metric}"
    if is_share(METRICS[metric]):
        return f"logit({metric})"
    return f"log(1 − {metric})" if METRICS[metric].higher_is_better else f"log({metric})"


def methods(summary: Summary) -> str:
    """Return a sentence that names the methods, and explains the common ones."""
    kinds, known = summary.arguments["methods"], METHODS
    if summary.data.task not in (CLASSIFICATION, REGRESSION):
        known = METHODS | {"linear": "a penalised generalised linear model"}
    described = {name: known.get(str(kinds.get(name))) for name in summary.methods}
    named = (f"{name} ({what})" if what else name for name, what in described.items())
    return f"The methods were {', '.join(named)}."


def design(summary: Summary) -> list[str]:
    """Return sentences on the data, the folds, the search and the selection rule."""
    data = summary.data
    inputs = f" from {data.inputs} columns" if data.inputs else ""
    trials = "one trial" if summary.trials == 1 else f"{summary.trials} trials"
    search = (
        f"Within each fold, each method had {'up to ' if summary.budget else ''}{trials} of its settings, "
        f"and every choice was made by {summary.criterion}."
    )
    if summary.views:
        search += f" The trials took these inputs in turn: {'; '.join(map(' + '.join, summary.views))}."
    sentences = [
        f"The data has {sum(data.rows.values()):,} rows from {len(data.rows)} domains, and the task is to "
        f"predict {data.target}{inputs}.",
        _folds(summary),
        *wording.held_out_together(summary.links),
        *wording.small_domains(summary),
        search,
        _selection(summary),
    ]
    if summary.repeats > 1:
        sentences.append(f"All of this was repeated {summary.repeats} times with other seeds.")
    return sentences


def missing_cells(summary: Summary) -> str:
    """Return how missing cells were handled, or nothing for inputs that have no cells."""
    sites = summary.diagnostics.sites if summary.diagnostics else None
    if not sites or sites.missing_cells is None:
        return ""
    if not sites.columns_with_gaps:
        return "No input had missing cells."
    kinds = list(summary.arguments["methods"].values())
    text = (
        f"{sites.columns_with_gaps} of the inputs had missing cells, and no row was left out for that. A "
        "missing number was replaced by the mean of the fold's training rows, with an indicator, and a "
        "missing category was a category of its own."
    )
    if "trees" in kinds:
        text += " Gradient-boosted trees took missing cells as they were."
    if any(isinstance(kind, dict) for kind in kinds):
        text += " A pipeline of the authors' may have its own rule."
    return text


def paragraph(summary: Summary) -> str:
    """Return a paragraph for the methods section of a paper."""
    row, diagnostics = summary.headline_row, summary.diagnostics
    sentences = [
        "We used internal-external cross-validation, in which whole domains (sites) are held out.",
        *design(summary),
        methods(summary),
        missing_cells(summary),
        f"We computed {summary.metric} within each held-out domain.",
    ]
    if row.domain_intervals:
        units = "blocks of time" if summary.links.time else "rows or subjects"
        sentences.append(f"Its standard error came from a half-sample bootstrap of that domain's {units}.")
    if row.pooled:
        sentences.append(
            f"We pooled {tau_scale(summary.metric)} by a random-effects meta-analysis, with restricted "
            "maximum likelihood and a Hartung-Knapp confidence interval. The 80% prediction interval for the "
            "score observed at a new domain used a log-normal prior for the deviation between domains, "
            "fitted on twenty public data sets."
        )
    if diagnostics and diagnostics.calibration:
        curve = ", and usefulness by a decision curve" if diagnostics.decision_curve else ""
        sentences.append(
            "We assessed calibration in each domain by its slope, intercept and ratio of observed to "
            f"expected outcomes{curve}."
        )
    sentences += _stages(summary)
    if saved := summary.final_method:
        sentences.append(
            f"The final model, {saved}, was tuned in the same way and refitted on all the training domains."
        )
    sentences.append(f"The software was elsewhere {summary.versions['elsewhere']}, with seed {summary.seed}.")
    return " ".join(filter(None, sentences))


def _folds(summary: Summary) -> str:
    """Return how the domains were held out."""
    data, scored = summary.data, listing(quoted(summary.test_domains))
    folds = list(dict.fromkeys(tuple(fold.held_out) for fold in summary.folds))
    if summary.ordered:
        return (
            f"The domains are periods. {scored} were scored in {len(folds)} folds, each by models that were "
            "trained on earlier periods only."
        )
    if data.reserved:
        return f"The benchmark's test domains, {listing(quoted(data.reserved))}, were never trained on."
    if max(map(len, folds)) == 1:
        which = "Each domain" if len(summary.test_domains) == len(data.rows) else f"Each of {scored}"
        return f"{which} was held out in turn, and scored by models that were trained on all the others."
    sizes = " or ".join(map(str, sorted({len(fold) for fold in folds})))
    members = "; ".join(" with ".join(quoted(fold)) for fold in folds)
    return (
        f"The domains were held out {sizes} at a time, in {len(folds)} folds"
        + (f" ({members})" if len(summary.test_domains) <= MOST_NAMED else "")
        + ". Each was scored on its own, by models that were trained on the other folds."
    )


def _selection(summary: Summary) -> str:
    """Return how the settings were chosen. Leave-one-out selection holds many domains out in groups."""
    if summary.selection == ORACLE:
        return wording.ORACLE_WARNING
    if summary.selection == TRAINING_DOMAIN:
        return "Settings were chosen on validation rows of the training domains."
    if summary.ordered:
        return "Settings were chosen by scoring the later training periods, each from its own past."
    n_groups = summary.data.domain_groups
    if n_groups == len(summary.data.rows) - len(summary.data.reserved):
        return "Settings were chosen by holding out each training domain in turn."
    return (
        f"Settings were chosen by holding out the training domains in groups, of which there were {n_groups}."
    )


def _stages(summary: Summary) -> list[str]:
    """Return how the calibration and the threshold were fitted, if the model has them."""
    sentences, where = [], f"within each fold, on {summary.inner_predictions} among its training data"
    if summary.saved_stage("calibration"):
        sentences.append(f"Probabilities were recalibrated {where}, if that clearly lowered their log-loss.")
    if (threshold := summary.saved_stage("threshold")) and (goal := threshold["goal"]):
        sentences.append(
            f"The decision threshold was chosen {where}, for a mean {goal['measure']} of {goal['level']:g}."
        )
    return sentences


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
