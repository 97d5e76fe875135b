"""The default comparison on real tables of a time to an event, beside scikit-survival's Cox model and forest.

Each table runs once, on one core. Its run folder is kept, and `--rescore` summarises the kept trials anew.
The peers train on our folds, which hold out groups of sites where there are more than five. The manifest's
errors hold out one site at a time, and so train on more rows.
"""

import json
import time
import warnings
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import elsewhere as ew
from elsewhere.core.types import Array, Json
from elsewhere.study.results.estimates import PRIOR_OF_ANY_METRIC, PRIORS, prediction_interval
from elsewhere.targets.metrics import Groups
from elsewhere.targets.uncertainty import Scored, as_scores, wilson
from perf import real_tables
from perf.sites import geometric_mean

HELD_BACK = ("stroke-survival", "dialysis", "oropharynx")  # no default was chosen on these
TIMED = ("leukaemia",)  # these also run with the event as two classes
RUN = {"ordered": False, "jobs": 1, "progress": False}
FEWEST_SITES = 3  # for an interval


def measure(options: Namespace) -> Iterator[str]:
    entries = [entry for entry in real_tables.of_kind("outcomes", options) if entry["kind"] == "survival"]
    tables = {}
    for entry in entries:
        with warnings.catch_warnings(action="ignore"):
            tables[entry["name"]] = found = _measured(entry, options.keep / entry["name"], options.rescore)
        yield f"{entry['name']}: " + ", ".join(f"{name} {value:.4g}" for name, value in found.items())
    if not tables:
        return
    frame = pd.DataFrame(tables).T
    for title, part in {"all": frame, "held back": frame[frame.index.isin(HELD_BACK)]}.items():
        for column in part.filter(like=" over ").dropna(axis="columns", how="all"):
            ratios = part[column].dropna()
            yield f"{title}: {column} {geometric_mean(ratios.tolist())}, at most {ratios.max():.3f}"
    if sites := int(frame["sites"].sum()):
        share = frame["within"].sum() / sites
        low, high = wilson(share, sites)
        yield f"{share:.0%} ({low:.0%} to {high:.0%}) of {sites} sites are within the others' 80% interval"


def _measured(entry: Json, folder: Path, rescore: bool) -> dict[str, float]:
    data = ew.read(entry["path"], target="time", event="event", domain=entry["domain"], progress=False)
    seconds, run = _seconds(data, folder / "run"), folder / "run"
    study = ew.compare(data, out=run, **RUN) if rescore else ew.load_study(run)
    ours = study.predictions.query("method == 'recommended'").set_index("row")["prediction"]
    risks = {"ours": ours[data.row_numbers].to_numpy(), **_peers(entry, data, study.summary, folder)}
    sites, subject = Groups(data.domain, len(data.domains)), np.arange(len(data))
    scored = {who: Scored(data.y, own[:, None], data.target, sites, subject) for who, own in risks.items()}
    errors = {who: 1 - np.nanmean(own.scores(data.target.metric())) for who, own in scored.items()}
    briers = {who: np.nanmean(own.scores(data.target.metric("brier"))) for who, own in scored.items()}
    is_within = list(_are_within(scored["ours"]))
    found = {
        "horizon": data.target.horizons[0],
        "C": 1 - errors["ours"],
        "1 - C over the manifest's Cox": errors["ours"] / entry["errors"]["cox"],
        "1 - C over Cox on our folds": errors["ours"] / errors["cox"],
        "Brier": briers["ours"],
        "Brier over the better peer": briers["ours"] / min(briers["cox"], briers["forest"]),
        "sites": len(is_within),
        "within": sum(is_within),
        "seconds": seconds,
    }
    if entry["name"] in TIMED:
        classes = ew.read(entry["path"], target="event", drop="time", domain=entry["domain"], progress=False)
        found["time over two classes"] = seconds / _seconds(classes, folder / "two-classes")
    return found


def _seconds(data: ew.Data, run: Path) -> float:
    """Return the CPU time of the default comparison, which runs unless it has been timed."""
    stored = run.with_suffix(".seconds")
    if not stored.exists():
        is_resumed, start = run.exists(), time.process_time()
        ew.compare(data, out=run, **RUN)
        stored.write_text(json.dumps(np.nan if is_resumed else time.process_time() - start))
    return json.loads(stored.read_text())


def _peers(entry: Json, data: ew.Data, summary: Json, folder: Path) -> dict[str, Array]:
    """Return the held-out risks of the manifest's two models, on standardised and one-hot columns."""
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler
    from sksurv.ensemble import RandomSurvivalForest
    from sksurv.linear_model import CoxPHSurvivalAnalysis

    if (stored := folder / "peers.npz").exists():
        return dict(np.load(stored))
    table = pd.read_csv(entry["path"]).drop(columns=["time", "event", entry["domain"]]).iloc[data.row_numbers]
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    risks = {"cox": np.zeros(len(data)), "forest": np.zeros(len(data))}
    for fold in summary["folds"]:
        test = data.rows_of(tuple(fold["held_out"]))
        train = np.setdiff1d(np.arange(len(data)), test)
        x, most = columns.fit_transform(table.iloc[train]), min(len(train), 1000)
        forest = RandomSurvivalForest(min_samples_leaf=15, max_samples=most, random_state=0)
        for who, model in {"cox": CoxPHSurvivalAnalysis(alpha=10), "forest": forest}.items():
            curves = model.fit(x, data.y[train]).predict_survival_function(
                columns.transform(table.iloc[test])
            )
            risks[who][test] = [1 - curve(data.target.horizons[0]) for curve in curves]
    np.savez(stored, **risks)
    return risks


def _are_within(scored: Scored) -> Iterator[bool]:
    """Yield for each site whether its C lies in the 80% interval that the other sites' scores give."""
    metric = scored.target.metric()
    estimates = np.array(scored.estimates(metric)[1:])
    scores, values, errors = estimates[:, np.isfinite(estimates[0])]
    for site in range(len(scores)) if len(scores) > FEWEST_SITES else ():
        others = np.arange(len(scores)) != site
        ends = prediction_interval(
            values[others], errors[others], PRIORS.get(metric.name, PRIOR_OF_ANY_METRIC)
        )
        low, high = as_scores(metric, np.array(ends))
        yield bool(min(low, scores[others].mean()) <= scores[site] <= max(high, scores[others].mean()))
