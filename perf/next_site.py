"""How many new sites the prediction interval holds, on the larger real tables.

A linear model is compared on a few sites, drawn at random, and then scored on each of the others. The scores
are kept, so that another interval costs no training. The prior is fitted without the table that it is used
on. The priors of all the tables, which the product uses, are printed last.
"""

import json
import os
import warnings
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, stdtrit

import elsewhere as ew
from elsewhere.core.types import Array, Json
from elsewhere.study.results.estimates import LEVEL, Prior, fits, prediction_interval
from elsewhere.targets.metrics import METRICS, Groups
from elsewhere.targets.uncertainty import Scored, as_scores

COUNTS, DRAWS, RESAMPLES = (3, 4, 6, 10), 6, 10_000


def measure(options: Namespace) -> Iterator[str]:
    sites = Path(os.environ.get("ELSEWHERE_DATA", "."), "sites")
    if not (sites / "manifest.json").is_file():
        yield "needs sites/manifest.json in the folder named by ELSEWHERE_DATA"
        return
    entries, runs = json.loads((sites / "manifest.json").read_text("utf-8")), {}
    for entry in entries:
        stored = options.keep / "intervals" / f"{entry['name']}.json"
        if not stored.exists():
            stored.parent.mkdir(parents=True, exist_ok=True)
            stored.write_text(json.dumps(list(_runs(entry, sites / "full" / entry["file"]))))
        runs[entry["name"]] = json.loads(stored.read_text())
    found = pd.concat({metric: pd.DataFrame(_outcomes(runs, metric)) for metric in METRICS}, names=["metric"])
    found = found.reset_index("metric")
    own = found[found["metric"] == found["table"].map({entry["name"]: entry["metric"] for entry in entries})]
    for count, part in own.groupby("count"):
        yield f"{count} sites, each table's own metric: {_described(part)}"
    for metric, part in found.groupby("metric", sort=False):
        prior = _prior([_likelihoods(of, str(metric)) for of in runs.values()])
        yield f"{metric}: {_described(part)}; Prior({prior.median:.2f}, {prior.spread:.2f})"


def _runs(entry: Json, file: Path) -> Iterator[Json]:
    """For each metric, the estimates at the held-out sites and at the new ones."""
    table, column = pd.read_csv(file, dtype=str, keep_default_na=False), entry["domain"]
    names = np.unique(table[column])
    for count, draw in ((count, draw) for count in COUNTS if count < len(names) for draw in range(DRAWS)):
        is_known = table[column].isin(
            np.random.default_rng([count, draw]).choice(names, count, replace=False)
        )
        with warnings.catch_warnings(action="ignore"):
            data = ew.read(
                table[is_known], target=entry["target"], domain=column, task=entry["task"], progress=False
            )
            study = ew.compare(
                data,
                "linear",
                metric=entry["metric"],
                trials=1,
                seed=draw,
                ordered=False,
                jobs=1,
                progress=False,
            )
            rows = table[~is_known]
            new = study.model.predict_frame(rows).assign(target=rows[entry["target"]], domain=rows[column])
        held_out = study.predictions.query("method == 'recommended'")
        yield {"count": count, "held out": _estimates(held_out, data), "new": _estimates(new, data)}


def _estimates(frame: pd.DataFrame, data: ew.Data) -> Json:
    """Each metric's `[scores, values, errors]`. Rows of a class that training lacked are left out."""
    task = data.target
    if task.classes:
        y = (
            pd.Index(map(str, task.classes))
            .str.lower()
            .get_indexer(frame["target"].astype(str).str.lower().str.removesuffix(".0"))
        )
        frame, y = frame[y >= 0], y[y >= 0]
        predictions = frame.filter(like="probability_").to_numpy()
    else:
        y, predictions = frame["target"].to_numpy(float), frame["prediction"].to_numpy()
    codes, names = pd.factorize(frame["domain"])
    scored, found = Scored(y, predictions, task, Groups(codes, len(names)), np.arange(len(y))), {}
    for metric in task.metrics:
        estimates = np.array(scored.estimates(metric)[1:])
        found[metric.name] = estimates[:, np.isfinite(estimates[0])].tolist()
    return found


def _outcomes(runs: dict[str, list[Json]], metric: str) -> Iterator[Json]:
    """For each run: the share of its new sites within our interval and a t interval, and their widths."""
    likelihoods = {name: _likelihoods(of, metric) for name, of in runs.items()}
    for name in (name for name in runs if len(likelihoods[name])):
        prior = _prior([of for other, of in likelihoods.items() if other != name])
        for run in runs[name]:
            (scores, values, errors), (new, *_) = (
                np.array(run[part][metric]) for part in ("held out", "new")
            )
            if len(scores) < min(COUNTS) or len(new) == 0:
                continue
            half = (
                stdtrit(len(scores) - 1, (1 + LEVEL) / 2) * scores.std(ddof=1) * np.sqrt(1 + 1 / len(scores))
            )
            ours = as_scores(METRICS[metric], np.array(prediction_interval(values, errors, prior)))
            student = scores.mean() + np.array([-half, half])
            held = {
                key: np.mean((low <= new) & (new <= high))
                for key, (low, high) in {"ours": ours, "t": student}.items()
            }
            yield {
                "table": name,
                "count": run["count"],
                "width": np.ptp(ours) / (2 * half) if half else np.nan,
                **held,
            }


def _likelihoods(runs: list[Json], metric: str) -> Array:
    """Of τ, from all the sites of each of a table's runs, `[runs, values of τ]`."""
    estimates = (
        np.hstack([run["held out"][metric], run["new"][metric]]) for run in runs if metric in run["new"]
    )
    return np.array(
        [fits(values, errors).log_likelihoods for _, values, errors in estimates if len(values) > 1]
    )


def _prior(tables: list[Array]) -> Prior:
    """By maximum likelihood. Each table counts once, however many runs it has."""

    def misfit(logs: Array) -> float:
        belief = log_softmax(Prior(*np.exp(logs)).log_density())
        return -sum(logsumexp(runs + belief, axis=1).mean() for runs in tables if len(runs))

    return Prior(*np.exp(minimize(misfit, [-1, 0], method="Nelder-Mead").x))


def _described(runs: pd.DataFrame) -> str:
    """Each table counts once. The 95% interval is a bootstrap over them."""
    tables = runs.groupby("table")[["ours", "t"]].mean()
    means = np.random.default_rng(0).choice(tables["ours"], (RESAMPLES, len(tables))).mean(1)
    low, high = np.quantile(means, [0.025, 0.975])
    return (
        f"holds {tables['ours'].mean():.1%} ({low:.0%} to {high:.0%}) on {len(tables)} tables, and a t "
        f"interval {tables['t'].mean():.1%}; median width over the t interval's {runs['width'].median():.2f}"
    )
