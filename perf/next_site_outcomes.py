"""How many sites the prediction interval holds for times to an event, counts, grades and weighted rows.

A linear model is compared on each real table. Each site's score is then held to the interval that the other
sites' scores give. A prior that is fitted here is fitted without the table that it is used on.
"""

import warnings
from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import pandas as pd

import elsewhere as ew
from elsewhere.core.types import Array, Json
from elsewhere.study.results.estimates import (
    FEWEST_DOMAINS,
    PRIOR_OF_ANY_METRIC,
    PRIORS,
    Prior,
    fits,
    prediction_interval,
)
from elsewhere.study.search.inner_predictions import scored
from elsewhere.targets.uncertainty import wilson
from perf import real_tables
from perf.next_site import _prior

METRICS = {"survival": ("c-index", "auroc", "brier", "cox-loss"), "count": ("deviance",), "ordinal": ("rps",)}
FITTED_HERE = "cox-loss"
RUN = {"trials": 1, "selection": "training-domain", "ordered": False, "refit": False}


def measure(options: Namespace) -> Iterator[str]:
    if not (entries := real_tables.of_kind("outcomes", options)):
        return
    found = real_tables.kept(options, "next-site-outcomes", _estimates, entries)
    for (kind, metric), lines in found.groupby(["kind", "metric"], sort=False):
        tables = {line.table: (np.array(line.values), np.array(line.errors)) for line in lines.itertuples()}
        likelihoods = {name: fits(*own).log_likelihoods[None] for name, own in tables.items()}
        within = []
        for name, own in tables.items():
            prior = PRIORS.get(str(metric), PRIOR_OF_ANY_METRIC)
            if metric == FITTED_HERE:
                prior = _prior([each for other, each in likelihoods.items() if other != name])
            within += _are_within(*own, prior)
        (low, high), best = wilson(np.mean(within), len(within)), _prior(list(likelihoods.values()))
        yield (
            f"{kind}, {metric}: {np.mean(within):.0%} ({low:.0%} to {high:.0%}) of {len(within)} sites in "
            f"{len(tables)} tables; the best prior would be Prior({best.median:.2f}, {best.spread:.2f})"
        )


def _estimates(entry: Json) -> Iterator[Json]:
    """For each metric, the held-out sites' values and standard errors, if there are sites enough."""
    kind, roles = entry["kind"], {name: entry[name] for name in ("target", "domain", "exposure", "weight")}
    if kind == "survival":
        roles |= dict(zip(("target", "event"), entry["target"], strict=True))
    elif kind in METRICS:
        roles["task"] = kind
    with warnings.catch_warnings(action="ignore"):
        data = ew.read(entry["path"], progress=False, **roles)
        study = ew.compare(data, "linear", jobs=1, progress=False, **RUN)
    frame = study.predictions.query("method == 'recommended'")
    rows = pd.Index(data.row_numbers).get_indexer(frame["row"])
    predictions = frame.filter(regex="^(probability_|risk_)").to_numpy()
    if not predictions.size:
        predictions = frame["rate" if "rate" in frame else "prediction"].to_numpy()
    for metric in METRICS.get(kind, [study.summary["metric"]]):
        estimates = scored(data, rows, predictions).estimates(data.target.metric(metric))
        values, errors = np.array(estimates[2:])[:, np.isfinite(estimates.scores)].tolist()
        if len(values) > FEWEST_DOMAINS:
            yield {"kind": kind, "metric": metric, "values": values, "errors": errors}


def _are_within(values: Array, errors: Array, prior: Prior) -> list[bool]:
    ends = (
        prediction_interval(np.delete(values, n), np.delete(errors, n), prior) for n in range(len(values))
    )
    return [low <= value <= high for value, (low, high) in zip(values, ends, strict=True)]
