"""A study's design in words, for a reviewer and for a paper's methods section."""

from elsewhere.core.errors import listing
from elsewhere.report import wording
from elsewhere.report.wording import quoted
from elsewhere.study.design.folds import ORACLE, TRAINING_DOMAIN
from elsewhere.study.results.summary import Summary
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
