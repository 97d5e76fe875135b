"""The default comparison on real counts, grades and weighted rows, beside each table's linear reference.

Each table is run once, on one core. Its run folder is kept, so a second call only summarises again, and
reports the CPU time of the first. The references held out one site at a time. By default we hold out five
groups of sites, so where a table has more than five, our models train on fewer rows than theirs did.
"""

import json
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from sklearn.metrics import mean_poisson_deviance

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
