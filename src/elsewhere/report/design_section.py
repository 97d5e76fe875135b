"""A study's design in words, for a reviewer and for a paper's methods section."""

from elsewhere.core.errors import listing
from elsewhere.core.types import Json
from elsewhere.report import wording
from elsewhere.report import wording as links
from elsewhere.study.design.folds import MOST_GROUPS
from elsewhere.targets import metrics
from elsewhere.targets.uncertainty import is_share

MOST_NAMED = 20
METRICS = {
    "accuracy": "the share of rows whose class is predicted rightly",
    "balanced-accuracy": (
        "the share of each class's rows that is predicted rightly, averaged over the classes"
    ),
    "auroc": (
        "the c-statistic, or the chance that a row with the outcome is ranked above one without it: 0.5 is "
        "chance, and 1 is perfect"
    ),
    "f1": "the harmonic mean of precision and recall",
    "log-loss": "the mean negative logarithm of the probability given to the true class: 0 is perfect",
    "brier": "the mean squared error of the probabilities: 0 is perfect",
    "rmse": "the root of the mean squared error, in the target's units",
    "mse": "the mean squared error",
    "mae": "the mean absolute error, in the target's units",
    "r2": "the share of the target's variance within a domain that is explained: 1 is perfect",
}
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


def terms(summary: Json) -> str:
    """The words that the verdict uses."""
    column, metric = summary["data"].get("domain"), summary["metric"]
    domain = f"one value of the column {column}" if column else "one source of rows"
    return (
        f"A domain, or site, is {domain}. It is held out when a model is scored on it, and nothing about "
        "that model was learnt or chosen there. A random split instead scores unseen rows of the domains "
        f"that the model was trained on. The score, {metric}, is {METRICS[metric]}."
    )


def methods(summary: Json) -> str:
    kinds = summary["arguments"]["methods"]
    described = {name: METHODS.get(str(kinds.get(name))) for name in summary["methods"]}
    named = (f"{name} ({what})" if what else name for name, what in described.items())
    return f"The methods were {', '.join(named)}."


def design(summary: Json) -> list[str]:
    repeats = (
        [f"All of this was repeated {summary['repeats']} times with other seeds."]
        if summary["repeats"] > 1
        else []
    )
    trials = "one trial" if summary["trials"] == 1 else f"{summary['trials']} trials"
    search = (
        f"Within each fold, each method had {'up to ' if summary['budget'] else ''}{trials} of its settings, "
        f"and every choice was made by {summary.get('criterion', summary['metric'])}."
    )
    if views := summary.get("views"):
        search += f" The trials took these inputs in turn: {'; '.join(map(' + '.join, views))}."
    return [
        _data(summary),
        _folds(summary),
        *links.sentences(summary),
        *wording.small_domains(summary),
        search,
        _selection(summary),
        *repeats,
    ]


def missing_cells(summary: Json) -> str:
    """Empty for inputs that have no cells."""
    sites = (summary["diagnostics"] or {}).get("sites")
    if not sites or sites["missing_cells"] is None:
        return ""
    if not sites["columns_with_gaps"]:
        return "No input had missing cells."
    kinds = list(summary["arguments"]["methods"].values())
    trees = " Gradient-boosted trees took missing cells as they were." if "trees" in kinds else ""
    own = (
        " A pipeline of the authors' may have its own rule."
        if any(isinstance(kind, dict) for kind in kinds)
        else ""
    )
    return (
        f"{sites['columns_with_gaps']} of the inputs had missing cells, and no row was left out for that. A "
        "missing number was replaced by the mean of the fold's training rows, with an indicator, and a "
        f"missing category was a category of its own.{trees}{own}"
    )


def tau_scale(metric: str) -> str:
    """The scale on which scores are pooled."""
    if is_share(metrics.METRICS[metric]):
        return f"logit({metric})"
    return "log(1 − r2)" if metric == "r2" else f"log({metric})"


def paragraph(summary: Json) -> str:
    """For the methods section of a paper."""
    procedure, found = wording.headline(summary), summary["diagnostics"] or {}
    sentences = [
        "We used internal-external cross-validation, in which whole domains (sites) are held out.",
        *design(summary),
        methods(summary),
        missing_cells(summary),
        f"We computed {summary['metric']} within each held-out domain.",
    ]
    if procedure.get("domain_intervals"):
        units = "blocks of time" if summary["links"]["time"] else "rows or subjects"
        sentences.append(f"Its standard error came from a half-sample bootstrap of that domain's {units}.")
    if procedure.get("pooled"):
        sentences.append(
            f"We pooled {tau_scale(summary['metric'])} by a random-effects meta-analysis, with restricted "
            "maximum likelihood and a Hartung-Knapp confidence interval. The 80% prediction interval for the "
            "score observed at a new domain used a log-normal prior for the deviation between domains, "
            "fitted on twenty public data sets."
        )
    if found.get("calibration"):
        curve = ", and usefulness by a decision curve" if found["decision_curve"] else ""
        sentences.append(
            "We assessed calibration in each domain by its slope, intercept and ratio of observed to "
            f"expected outcomes{curve}."
        )
    sentences += _stages(summary)
    if saved := summary.get("saved", procedure["method"]):
        sentences.append(
            f"The final model, {saved}, was tuned in the same way and refitted on all the training domains."
        )
    sentences.append(
        f"The software was elsewhere {summary['versions']['elsewhere']}, with seed {summary['seed']}."
    )
    return " ".join(filter(None, sentences))


def _stages(summary: Json) -> list[str]:
    stages, sentences = summary.get("new_site", {}).get("saved", {}), []
    where = f"within each fold, on {summary.get('inner_predictions')} among its training data"
    if "calibration" in stages:
        sentences.append(f"Probabilities were recalibrated {where}, if that clearly lowered their log-loss.")
    if goal := stages.get("threshold", {}).get("goal"):
        sentences.append(
            f"The decision threshold was chosen {where}, for a mean {goal['measure']} of {goal['level']:g}."
        )
    return sentences


def _data(summary: Json) -> str:
    data = summary["data"]
    inputs = f" from {data['inputs']} columns" if data.get("inputs") else ""
    return (
        f"The data has {sum(data['rows'].values()):,} rows from {len(data['rows'])} domains, and the task is "
        f"to predict {data['target']}{inputs}."
    )


def _selection(summary: Json) -> str:
    """Return how the settings were chosen. Leave-one-out selection holds many domains out in groups."""
    if summary["selection"] != "leave-one-out":
        return wording.SELECTIONS[summary["selection"]]
    n_domains = len(summary["data"]["rows"]) - len(summary["data"]["reserved"])
    if summary["ordered"]:
        return "Settings were chosen by scoring the later training periods, each from its own past."
    n_groups = summary["data"].get("domain_groups", min(n_domains, MOST_GROUPS))
    if n_groups == n_domains:
        return "Settings were chosen by holding out each training domain in turn."
    return (
        f"Settings were chosen by holding out the training domains in groups, of which there were {n_groups}."
    )


def _folds(summary: Json) -> str:
    data, scored = summary["data"], list(summary["recommended"]["domains"])
    folds = list(dict.fromkeys(tuple(fold["held_out"]) for fold in summary["folds"]))
    if summary["ordered"]:
        return (
            f"The domains are periods. {listing(wording.quoted(scored))} were scored in {len(folds)} folds, "
            "each by models that were trained on earlier periods only."
        )
    if data["reserved"]:
        return (
            f"The benchmark's test domains, {listing(wording.quoted(data['reserved']))}, were never trained "
            "on."
        )
    if max(map(len, folds)) == 1:
        which = (
            "Each domain"
            if len(scored) == len(data["rows"])
            else f"Each of {listing(wording.quoted(scored))}"
        )
        return f"{which} was held out in turn, and scored by models that were trained on all the others."
    sizes = " or ".join(map(str, sorted({len(fold) for fold in folds})))
    members = "; ".join(" with ".join(wording.quoted(fold)) for fold in folds)
    return (
        f"The domains were held out {sizes} at a time, in {len(folds)} folds"
        + (f" ({members})" if len(scored) <= MOST_NAMED else "")
        + ". Each was scored on its own, by models that were trained on the other folds."
    )
