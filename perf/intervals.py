"""How well 90% intervals hold the rows of held-out sites, beside MAPIE's grouped quantile regression.

Ours are those of `recommended`, from the run folders of `sites`, and what those lack is trained. MAPIE gets
the same folds, inputs and exposure, and LightGBM's quantile regression, and cross-conformalizes by site. Its
ends are cut at zero if no outcome is negative, and for counts they are rounded if that lowers its score.
"""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import elsewhere as ew
from elsewhere.core.types import Array, Json
from elsewhere.features.preprocessing import Preprocessor
from elsewhere.model.stages import Rules, Stage
from elsewhere.model.stages.intervals import Ends
from elsewhere.model.stages.stage import Region
from elsewhere.study.design.options import Options
from elsewhere.study.execution.placement import open_executor
from elsewhere.study.execution.run_folder import RunFolder
from elsewhere.study.results import new_site
from elsewhere.study.runner import Runner
from elsewhere.study.search.plan import Plan
from elsewhere.study.search.workload import PlannedWork
from elsewhere.targets.metrics import Groups
from perf import real_tables
from perf.sites import HELD_BACK, OURS, geometric_mean

LEVEL, MAPIE_FOLDS = 0.9, 5
LABELS, DRAWS = (10, 30, 100), 5


def measure(options: Namespace) -> Iterator[str]:
    """The intervals of the regressions and the counts."""
    if not (entries := _entries(options, "regression", "count")):
        yield real_tables.LACKING
        return
    ours = real_tables.kept(options, "intervals-ours", partial(_ours, options), entries).set_index("table")
    theirs = real_tables.kept(options, "intervals-mapie", _mapie, entries).set_index("table")
    ratios = ours["score"] / theirs["score"]
    table = ours.drop(columns=["size", "score", "one width's score"], errors="ignore").assign(
        **{
            "MAPIE's coverage": theirs["coverage"],
            "score over MAPIE's": ratios,
            "over one width's": ours["score"] / ours.get("one width's score", np.nan),
        }
    )
    yield from table.round(3).to_string().splitlines()
    is_held_back = table.index.isin(HELD_BACK)
    for title, kept in {"all": table.index, "development": ~is_held_back, "held back": is_held_back}.items():
        if len(part := table.loc[kept]):
            yield (
                f"{title}: coverage {real_tables.mean_over_tables(part['coverage'])}; lowest fifth "
                f"{part['lowest fifth'].min():.3f}; score over MAPIE's "
                f"{geometric_mean(ratios[kept].tolist())}"
            )


def label_sets(options: Namespace) -> Iterator[str]:
    """The sets of labels of the classes and the grades."""
    if not (entries := _entries(options, "classification", "ordinal")):
        yield real_tables.LACKING
        return
    table = real_tables.kept(options, "label-sets", partial(_ours, options), entries).set_index("table")
    yield from table.round(3).to_string().splitlines()
    for name in table.filter(regex="coverage|after"):
        yield f"{name}: {real_tables.mean_over_tables(table[name].dropna())}"


def _entries(options: Namespace, *tasks: str) -> list[Json]:
    found = real_tables.of_kind("sites", options) + real_tables.of_kind("outcomes", options)
    return [entry for entry in found if entry.get("kind", entry.get("task")) in tasks]


def _plan(entry: Json) -> Plan:
    """The comparison of `sites`, which holds out whole domains and no time."""
    task = entry.get("kind", entry.get("task"))
    columns = {key: entry.get(key) for key in ("target", "domain", "exposure")}
    data = ew.read(Path(entry["path"]), **columns, task=task, progress=False)
    return Plan.of(
        replace(data, time=None), Options(metric=entry.get("metric"), ordered=False, progress=False)
    )


def _exposure(y: Array) -> Array | None:
    return y["exposure"] if y.dtype.names else None


def _ours(options: Namespace, entry: Json) -> Iterator[Json]:
    plan = _plan(entry)
    with open_executor(PlannedWork(plan), 1, "cpu") as executor:
        held_out = Runner(plan, RunFolder(options.keep / entry["name"] / OURS / "run"), executor).test()[0]
    sites, data, parts = new_site.held_out_sites(held_out), plan.data, []
    for site in sites:
        y, rules = data.y[site.rows], Rules.of(site.stages)
        x = site.preprocessor.flat(site.preprocessor.rows_of(plan.splitter.embed(), site.rows))
        predictions = data.target.predictions(site.outputs)
        region = rules.region(data.target, predictions, LEVEL, x, _exposure(y))
        part = {"site": site.name, "coverage": region.holds(y), "size": region.sizes}
        if isinstance(region, Ends):
            part["score"] = _scores(data.target.labels(y), region.lower, region.upper)
            part["prediction"] = predictions if (exposure := _exposure(y)) is None else predictions * exposure
        if half_width := rules.intervals.describe().get("half_width"):
            ends = ((predictions + side * half_width).clip(*rules.bounds) for side in (-1, 1))
            part["one width's score"] = _scores(y, *ends)
        parts.append(pd.DataFrame(part))
    rows = pd.concat(parts)
    line = rows.drop(columns="prediction", errors="ignore").groupby("site").mean().mean().to_dict()
    if "prediction" in rows:
        fifths = pd.qcut(rows["prediction"].rank(method="first"), 5, labels=False).to_numpy()
        line["lowest fifth"] = rows["coverage"].groupby(fifths).mean().min()
    adapted = pd.DataFrame([each for site in sites for each in _adapted(plan, site)])
    means = adapted.groupby(["labels", "site"]).mean().groupby("labels").mean()
    line |= {f"after {labels}": share for labels, share in means["coverage"].items()}
    yield line | {f"loss at {labels}": ratio for labels, ratio in (means["after"] / means["before"]).items()}


def _adapted(plan: Plan, site: new_site.HeldOutSite) -> Iterator[Json]:
    """The coverage of a site's other rows after some of its labels, and their loss before and after."""
    target, trials = plan.data.target, new_site.LabelTrials(plan, site)
    y = plan.data.y[site.sample]

    def judged(places: Array, stages: tuple[Stage, ...]) -> tuple[Region, float | None]:
        predictions = target.predictions(trials.predicted(places, stages).outputs)
        x, exposure = None if trials.x is None else trials.x[places], _exposure(y[places])
        region = Rules.of(stages).region(target, predictions, LEVEL, x, exposure)
        return region, target.loss_metric(y[places], predictions, target)

    for labels in LABELS:
        for local, others in trials.draws(labels, DRAWS):
            region, after = judged(others, trials.adapted(local, y[local]))
            losses = {"before": judged(others, site.stages)[1], "after": after}
            yield {"labels": labels, "site": site.name, "coverage": region.holds(y[others]).mean(), **losses}


def _mapie(entry: Json) -> Iterator[Json]:
    from lightgbm import LGBMRegressor
    from mapie.regression import CrossConformalizedQuantileRegressor
    from sklearn.model_selection import GroupKFold

    plan = _plan(entry)
    data, embedded = plan.data, plan.splitter.embed()
    values, exposure, ends = data.target.labels(data.y), _exposure(data.y), np.zeros((len(data), 2))
    for fold in plan.folds.tests:
        training, scored = plan.design.links.training(fold.held_out, 0), data.rows_of(fold.scored)
        x = Preprocessor.fit(plan.features.featurizers, embedded, data, training).flat(embedded)
        x, groups = x if exposure is None else np.c_[x, exposure], data.domain[training]
        peer = CrossConformalizedQuantileRegressor(
            LGBMRegressor(objective="quantile", alpha=0.5, n_jobs=1, verbose=-1, random_state=0),
            LEVEL,
            cv=GroupKFold(min(MAPIE_FOLDS, len(np.unique(groups)))),
        )
        with warnings.catch_warnings(action="ignore"):
            peer.fit_conformalize(x[training], values[training], groups)
            ends[scored] = np.sort(peer.predict_interval(x[scored])[1][..., 0])
    ends = ends.clip(0) if values.min() >= 0 else ends
    sites = Groups(data.domain, len(data.domains))
    lines = [
        {
            "coverage": sites.means((lower <= values) & (values <= upper)).mean(),
            "score": sites.means(_scores(values, lower, upper)).mean(),
        }
        for lower, upper in ([ends.T] if exposure is None else [ends.T, ends.round().T])
    ]
    yield min(lines, key=lambda line: line["score"])


def _scores(y: Array, lower: Array, upper: Array) -> Array:
    """The interval score: the width, plus 20 times the distance by which a 90% interval missed."""
    return upper - lower + 2 / (1 - LEVEL) * ((lower - y).clip(0) + (y - upper).clip(0))
