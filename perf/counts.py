"""The default comparison on real counts, grades and weighted rows, beside each table's linear reference.

Each table is run once, on one core. Its run folder is kept, so a second call only summarises again, and
reports the CPU time of the first. The references held out one site at a time. By default we hold out five
groups of sites, so where a table has more than five, our models train on fewer rows than theirs did. The
reference is therefore also fitted again on our folds.
"""

import json
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import elsewhere as ew
from elsewhere.core.types import Json
from perf import real_tables
from perf.sites import geometric_mean

KINDS = ("count", "ordinal", "weighted")


def errors(options: Namespace) -> Iterator[str]:
    """The error of `recommended` over the linear reference's, and that of every method."""
    ratios: dict[str, list[float]] = {}
    for entry in _entries(options):
        study, seconds = _compare(_read(entry), options.keep / entry["name"])
        means = _deviances(study) if entry["kind"] == "count" else study.scores["mean"]
        over = (1 - means if study.summary["metric"] == "auroc" else means) / entry["errors"]["linear"]
        ratios.setdefault("weighted" if entry["weight"] else "counts and grades", []).append(
            over["recommended"]
        )
        each = ", ".join(f"{name} {ratio:.3f}" for name, ratio in over.items())
        score = f"{study.summary['metric']} {means['recommended']:.5g}"
        yield f"{entry['name']}: {score} in {seconds:.0f} s; {each}"
        if not entry["weight"]:
            alone = [[site] for site in study.summary["recommended"]["domains"]]
            ours = [fold["held_out"] for fold in study.summary["folds"]]
            again, on_ours = (_reference(entry, folds) for folds in (alone, ours))
            ratios.setdefault("the same, on our folds", []).append(means["recommended"] / on_ours)
            yield (
                f"  the reference is {entry['errors']['linear']}, fitted again {again:.4f}, and on our folds "
                f"{on_ours:.4f}, over which we have {means['recommended'] / on_ours:.3f}"
            )
    for title, own in ratios.items():
        yield f"{title}: {geometric_mean(own)}, from {min(own):.3f} to {max(own):.3f}"


def cost(options: Namespace) -> Iterator[str]:
    """The CPU time over that of two classes on the same rows: the target above its median, or not."""
    for entry in _entries(options):
        _, seconds = _compare(_read(entry), options.keep / entry["name"])
        table, name = pd.read_csv(entry["path"]), entry["target"]
        table = table.drop(columns=[column for column in (entry["exposure"], entry["weight"]) if column])
        halves = table.assign(**{name: table[name] > table[name].quantile(0.5 - 1e-9)})
        data = ew.read(halves, target=name, domain=entry["domain"], progress=False)
        _, of_classes = _compare(data, options.keep / f"{entry['name']}-halves")
        yield f"{entry['name']}: {seconds:.0f} s over {of_classes:.0f} s is {seconds / of_classes:.2f}"


def _deviances(study: ew.Study) -> pd.Series:
    """Each method's mean over all sites, as in the references. A summary leaves out tiny sites."""
    by_site = study.predictions.groupby(["method", "domain"], observed=True)[["target", "prediction"]]
    scores = by_site.apply(lambda rows: mean_poisson_deviance(rows["target"], rows["prediction"]))
    return scores.groupby("method", observed=True).mean()


def _reference(entry: Json, folds: list[list[str]]) -> float:
    """The mean error over sites of the manifest's Poisson or multinomial regression."""
    table = pd.read_csv(entry["path"])
    site, y = table.pop(entry["domain"]).astype(str), table.pop(entry["target"])
    exposure = table.pop(entry["exposure"]) if entry["exposure"] else pd.Series(1.0, table.index)
    numbers = list(table.select_dtypes("number"))
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    scores = []
    for held_out in folds:
        seen = ~site.isin(held_out)
        x = columns.fit(table[seen]).transform(table)
        if entry["kind"] == "count":
            model = PoissonRegressor(alpha=0.01).fit(x[seen.to_numpy()], (y / exposure)[seen], exposure[seen])
            means = model.predict(x) * exposure
            scores += [mean_poisson_deviance(y[site == each], means[site == each]) for each in held_out]
        else:
            model = LogisticRegression(max_iter=1000).fit(x[seen.to_numpy()], y[seen])
            gaps = model.predict_proba(x).cumsum(1) - (y.to_numpy()[:, None] <= model.classes_)
            scores += [np.mean(gaps[site == each, :-1] ** 2) for each in held_out]
    return float(np.mean(scores))


def _entries(options: Namespace) -> list[Json]:
    return [entry for entry in real_tables.of_kind("outcomes", options) if entry["kind"] in KINDS]


def _read(entry: Json) -> ew.Data:
    roles = {name: entry[name] for name in ("target", "domain", "exposure", "weight")}
    return ew.read(entry["path"], task=entry.get("task", entry["kind"]), progress=False, **roles)


def _compare(data: ew.Data, folder: Path) -> tuple[ew.Study, float]:
    """The study, and the CPU seconds that it took when it was first run."""
    began, timing = time.process_time(), folder.with_name(f"{folder.name}.seconds.json")
    study = ew.compare(data, out=folder, ordered=False, jobs=1, progress=False)
    if not timing.exists():
        timing.write_text(json.dumps(time.process_time() - began))
    return study, json.loads(timing.read_text())
