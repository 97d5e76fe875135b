"""What adapting to a site's unlabelled rows gives at the held-out sites of real data, and beside its peers.

Each data set has a run folder of the default comparison under `--runs`, under its own name. What a folder
lacks is trained. An error is 1 - accuracy, 1 - AUROC or the RMSE, as a mean over the held-out sites.
"""

import json
import os
import subprocess
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import elsewhere as ew
from elsewhere.core.types import Array, Json
from elsewhere.model.stages.stage import adapt_stages
from elsewhere.model.unlabelled.class_means import ClassMeans
from elsewhere.model.unlabelled.judging import CONCENTRATION, NUMBER_STRATA
from elsewhere.model.unlabelled.reduction import Reduction
from elsewhere.model.unlabelled.way import KnownRows, NewRows
from elsewhere.study.design.options import Options
from elsewhere.study.execution.placement import open_executor
from elsewhere.study.execution.run_folder import RunFolder
from elsewhere.study.execution.trials import Split
from elsewhere.study.results import new_site
from elsewhere.study.results.summarising import summary_of
from elsewhere.study.results.summary import as_json
from elsewhere.study.results.unlabelled_scores import with_unlabelled
from elsewhere.study.runner import Runner
from elsewhere.study.search.plan import Plan
from elsewhere.study.search.workload import PlannedWork
from perf import real_tables
from perf.sites import HELD_BACK, geometric_mean

APART = (*HELD_BACK, "cwru-bearings", "reviews-fdu-mtl")  # no default was chosen on these, nor on photos
# These were compared with fewer methods than the default's, to save time.
CHEAP, LINEAR = {"methods": "linear,trees,blend", "trials": 2}, {"methods": "linear"}
SMALLER = {
    **dict.fromkeys((*HELD_BACK, "hotel-rates"), CHEAP),
    **dict.fromkeys(("reviews-fdu-mtl", "cwru-bearings"), LINEAR),
    "pacs-sample": LINEAR | {"encoder": "facebook/dinov2-small"},
}
REDRAWS = 10  # of the class shares, at each site
NETWORKS = ("erm", "iib", "twins-erm", "arm")


def add_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("unlabelled")
    group.add_argument(
        "--runs", type=Path, default=Path("default-runs"), help="a run folder for each data set"
    )
    group.add_argument("--folders", type=Path, nargs="+", default=[], help="recordings, as domain/class/file")
    group.add_argument("--skada", help="the Python of an environment that has skada")


def measure(options: Namespace) -> Iterator[str]:
    """Each data set's scores, and the ratios of the adapted errors to the unadapted."""
    found = real_tables.kept(options, "unlabelled", partial(_of_run, options), _entries(options))
    for name, part in found.groupby("table", sort=False):
        yield f"{name}, " + "{metric}, in {seconds:.1f} s, by {ways}".format(**part.iloc[0])
        yield "  " + "; ".join(f"{of.rows} {of.before:.4g} to {of.after:.4g}" for of in part.itertuples())
    found["ratio"] = _error(found["after"], found["metric"]) / _error(found["before"], found["metric"])
    is_apart = found["table"].isin([*APART, *(folder.name for folder in options.images)])
    for title, sets in {"development": found[~is_apart], "held back": found[is_apart]}.items():
        for rows, part in sets.groupby("rows", sort=False):
            ratios = part["ratio"].tolist()
            yield f"{title}, {rows}: {geometric_mean(ratios)}, at most {max(ratios):.3f}"


def peers(options: Namespace) -> Iterator[str]:
    """Our adapted errors over those of the peers, each of which gets its better learner on each data set."""
    entries = _entries(options)
    ours = real_tables.kept(options, "unlabelled", partial(_of_run, options), entries).query("rows == 'all'")
    theirs = real_tables.kept(options, "unlabelled-peers", partial(_of_peers, options), entries)
    errors = theirs.groupby(["table", "peer"])["error"].min().unstack()
    errors["ours"] = _error(ours["after"], ours["metric"]).set_axis(ours["table"])
    yield from errors.round(4).to_string().splitlines()
    for peer in theirs["peer"].unique():
        yield f"ours over {peer}: {geometric_mean((errors['ours'] / errors[peer]).tolist())}"


def networks(options: Namespace) -> Iterator[str]:
    """The accuracy of each network, and of the way `class-means` on its representation z."""
    found = real_tables.kept(options, "unlabelled-networks", _of_networks, _entries(options))
    means = found.groupby(["table", "method"], sort=False)[["before", "after"]].mean()
    yield from (100 * means).round(1).to_string().splitlines()
    by_site = found.pivot_table("after", ["table", "site"], "method")
    for name in ("iib", "twins-erm"):
        leads = 100 * (by_site[name] - by_site["erm"]).groupby("table").agg(["mean", "sem"])
        yield f"{name} less erm: " + ", ".join(
            f"{table} {a:+.1f} ± {b:.1f}" for table, a, b in leads.itertuples()
        )


def channels(options: Namespace) -> Iterator[str]:
    """A linear model of signals, and of signals whose channels have the same covariance at each site."""
    for entry in real_tables.of_kind("signals", options):
        arrays = dict(np.load(entry["path"]))
        x = arrays["x"].astype(np.float32)
        aligned, pooled = x.copy(), _covariance_to_the(x, 0.5)
        for own in (arrays["domain"] == name for name in np.unique(arrays["domain"])):
            aligned[own] = pooled @ _covariance_to_the(x[own], -0.5) @ x[own]
        for title, signals in {"as they are": x, "aligned": aligned}.items():
            data = ew.read(x=signals, y=arrays["y"], domain=arrays["domain"], group=arrays["recording"])
            lines = []
            for held_out, z in _reduced_by_fold(Plan.of(data, Options(progress=False))):
                is_known = ~np.isin(data.domains, held_out)[data.domain]
                model = LogisticRegression(C=0.03, max_iter=100).fit(z[is_known], data.y[is_known])
                lines += _on_z(data, list(held_out), z, model.decision_function(z))
            before, after = 100 * pd.DataFrame(lines)[["before", "after"]].mean()
            yield f"{entry['name']}, {title}: {before:.1f}, and {after:.1f} with class-means"


def _reduced_by_fold(plan: Plan) -> Iterator[tuple[tuple[str, ...], Array]]:
    """Each fold's held-out domains, and the inputs that its ways get for all rows."""
    embedded = plan.splitter.embed()
    for fold in plan.folds.tests:
        rows = plan.design.links.training(fold.held_out, 0)
        preprocessor = plan.splitter.preprocessor(Split(fold.held_out, 0, True))
        reduction = Reduction.of(preprocessor, embedded, rows, plan.data.subject[rows])
        yield fold.held_out, reduction(preprocessor.features(embedded)[:])


def _covariance_to_the(x: Array, power: float) -> Array:
    samples = (x - x.mean(2, keepdims=True)).transpose(1, 0, 2).reshape(x.shape[1], -1)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(samples)))
    return (axes * variances**power) @ axes.T


def _entries(options: Namespace) -> list[Json]:
    kinds = ("sites", "signals", "text", "paired")
    listed = [entry | {"kind": kind} for kind in kinds for entry in real_tables.of_kind(kind, options)]
    folders = [*options.folders, *options.images]
    return listed + [{"name": folder.name, "path": folder, "kind": "folder"} for folder in folders]


def _read(entry: Json) -> tuple[ew.Data, Json]:
    """A data set, and the options of its comparison. The tables have the folds of `sites`."""
    columns, smaller = {key: entry.get(key) for key in ("target", "domain")}, SMALLER.get(entry["name"], {})
    if entry["kind"] == "sites":
        data = ew.read(entry["path"], task=entry["task"], progress=False, **columns)
        return replace(data, time=None), {"metric": entry["metric"], "ordered": False} | smaller
    by_kind = {"signals": {"group": "recording"}, "text": columns, "paired": columns | {"group": "sample"}}
    return ew.read(entry["path"], progress=False, **by_kind.get(entry["kind"], {})), SMALLER.get(
        entry["name"], {}
    )


def _error(scores: pd.Series, metric: pd.Series) -> pd.Series:
    return scores.where(metric == "rmse", 1 - scores)


def _of_run(options: Namespace, entry: Json) -> Iterator[Json]:
    """The figures of the summary, and those under new class shares. The seconds include the other stages."""
    data, given = _read(entry)
    plan, folder = (
        Plan.of(data, Options(progress=False, **given)),
        options.runs / (entry["name"] + "-small" * (entry["name"] in SMALLER)),
    )
    with open_executor(PlannedWork(plan), 1, "cpu") as executor:
        held_out = Runner(plan, RunFolder(folder), executor).test()[0]
    plan, summary, began = held_out.plan, summary_of(held_out, None, (), ()), time.process_time()
    sites = new_site.held_out_sites(held_out)
    found = as_json(with_unlabelled(summary, "recommended", plan, sites, ()).recommended)["unlabelled"]
    ways = ", ".join(sorted({way or "nothing" for way in found["by_rows"][-1]["ways"].values()}))
    about = {"metric": plan.metric.name, "seconds": time.process_time() - began, "ways": ways}
    for gain in found["by_rows"][::-1]:
        for rows, suffix in {"adapted_to": "", "later": " later"}.items():
            if scores := gain[rows]:
                figures = {"before": scores["unadapted"], "after": scores["mean"], "expect": scores["expect"]}
                yield about | {"rows": f"{gain['rows'] or 'all'}{suffix}"} | figures
    lines = pd.DataFrame([line for site in sites for line in _redrawn(plan, site)]).dropna()
    for rows, part in lines.groupby("rows", sort=False):
        yield about | {"rows": rows} | part.groupby("site")[["before", "after"]].mean().mean().to_dict()


def _redrawn(plan: Plan, site: new_site.HeldOutSite) -> Iterator[Json]:
    """Scores on a site's rows under new class shares, after adapting to all of those rows or to thirty."""
    trials, rng, target = new_site.LabelTrials(plan, site), np.random.default_rng(1), plan.data.target
    y = plan.data.y[site.sample]
    strata = y if target.classes else np.argsort(np.argsort(y)) * NUMBER_STRATA // len(y)
    for _ in range(REDRAWS):
        chances = (
            rng.dirichlet(np.full(strata.max() + 1, CONCENTRATION))[strata] / np.bincount(strata)[strata]
        )
        kept = rng.permutation(np.flatnonzero(rng.random(len(y)) * chances.max() < chances))
        for rows, met in {"redrawn": kept, "30 redrawn": kept[:30]}.items():
            both = site.stages, adapt_stages(site.stages, trials.unlabelled(met)).stages
            predictions = (trials.predicted(kept, stages).part(target)[1] for stages in both)
            before, after = (plan.metric(y[kept], each, target) for each in predictions)
            yield {"rows": rows, "site": site.name, "before": before, "after": after}


def _of_peers(options: Namespace, entry: Json) -> Iterator[Json]:
    """The peers get our folds, and the inputs that our ways get."""
    data, given = _read(entry)
    plan, arrays = Plan.of(data, Options(progress=False, **given)), {}
    for number, (held_out, z) in enumerate(_reduced_by_fold(plan)):
        arrays |= {f"x{number}": z, f"is_held_out{number}": np.isin(data.domains, held_out)[data.domain]}
    with TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "rows.npz"), y=data.y, domain=data.domain, **arrays)
        command = [
            options.skada,
            "-P",
            Path(__file__).with_name("unlabelled_peers.py"),
            file,
            plan.metric.name,
        ]
        yield from json.loads(subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}))


def _of_networks(entry: Json) -> Iterator[Json]:
    """Each network at its default settings, with its checkpoint chosen on validation rows."""
    data, given = _read(entry)
    given = {key: value for key, value in given.items() if key != "methods"}
    given |= {"trials": 1, "selection": "training-domain", "refit": False, "keep_weights": True}
    with TemporaryDirectory() as out:
        summary = ew.compare(data, NETWORKS, out=out, jobs=1, progress=False, **given).summary
        for site, score in summary["methods"]["arm"]["domains"].items():
            yield {"method": "arm", "site": site, "before": None, "after": score}
        embedded = Plan.of(data, Options(progress=False)).splitter.embed()
        for method in NETWORKS[:-1] if data.target.classes else ():
            for held_out in (fold["held_out"] for fold in summary["folds"]):
                pipeline = ew.load(Path(out, "weights", f"{method}_{held_out[0]}_0")).pipeline
                features, (member, *_) = pipeline.features(embedded), pipeline.members
                z, outputs = (
                    member.predictor.z(features[member.form, member.view]),
                    pipeline.outputs(features),
                )
                yield from (
                    {"method": method} | line for line in _on_z(data, held_out, z.astype(float), outputs)
                )


def _on_z(data: ew.Data, held_out: list[str], z: Array, outputs: Array) -> Iterator[Json]:
    """The accuracy of a network's outputs at each site, and of the labels that EM ends with."""
    known = np.setdiff1d(np.arange(len(data)), data.rows_of(tuple(held_out)))
    domain = np.unique(data.domain[known], return_inverse=True)[1]
    way = ClassMeans().fit(KnownRows(z[known], data.y[known], domain, data.subject[known], data.target))
    usual = np.log(data.target.usual_prediction(data.y[known]))
    for site in held_out:
        own = data.rows_of((site,))
        person = np.unique(data.subject[own], return_inverse=True)[1]
        scores = way.meet(NewRows(z[own], outputs[own] - usual, usual, person, np.ones(len(own)))).scores(
            z[own]
        )
        before, after = (float(np.mean(each.argmax(1) == data.y[own])) for each in (outputs[own], scores))
        yield {"site": site, "before": before, "after": after}
