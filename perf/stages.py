"""What calibration, thresholds and `adapt` give at the held-out sites of the real tables.

It goes on from the run folders of `sites`, and trains what they lack. The errors are RMSE or log-loss.
"""

import math
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.optimize import minimize

import elsewhere as ew
from elsewhere.core.types import Array, Json
from elsewhere.features.preprocessing import Preprocessor, some_rows
from elsewhere.model import Member, Pipeline
from elsewhere.model.stages import Rules, Stage
from elsewhere.model.stages.site_terms import moved
from elsewhere.study.design.options import Options
from elsewhere.study.execution.placement import open_executor
from elsewhere.study.execution.prepared import PreparedSplit
from elsewhere.study.execution.run_folder import RunFolder
from elsewhere.study.execution.trials import Split
from elsewhere.study.execution.units import WorkUnit, run_unit
from elsewhere.study.results import new_site
from elsewhere.study.results.held_out import HeldOut
from elsewhere.study.runner import Runner
from elsewhere.study.search.plan import Plan
from elsewhere.study.search.workload import PlannedWork
from elsewhere.targets import Classification, Target, is_binary
from perf import real_tables
from perf.real_tables import mean_over_tables
from perf.sites import OURS, geometric_mean

LABELS, DRAWS = (5, 10, 30, 100), 20
REFITTED_LABELS, REFITTED_DRAWS = (10, 30), 1  # a refit costs seconds
WILD = 1000  # times the largest target
FARTHEST_LOG_ODDS = 5  # an intercept for a class with no rows has no optimum, so it stops there


def measure(options: Namespace) -> Iterator[str]:
    found = real_tables.kept(options, "stages", partial(_of_table, options))
    if found.empty:
        yield real_tables.LACKING
        return
    found = found.merge(real_tables.kept(options, "refits", partial(_refits, options)), how="left")
    at_sites = found[found["labels"] == 0].groupby("table").mean(numeric_only=True)
    yield f"sensitivity: {mean_over_tables(at_sites['sensitivity'].dropna())}"
    for labels, part in found[found["labels"] > 0].groupby("labels"):
        yield f"  after {labels} labels: {mean_over_tables(_by_table(part, ['sensitivity'])['sensitivity'])}"
    losses = real_tables.kept(options, "calibration", partial(_calibration, options))
    for method, part in losses.groupby("method", sort=False) if len(losses) else ():
        yield f"{method}, calibrated over not: {_ratios(part.set_index('table'), 'calibrated', 'plain')}"
    for (target, labels), part in found[found["labels"] > 0].groupby(["task", "labels"]):
        yield f"{target}, {labels} labels"
        for ours, theirs in [
            ("adapted", "unadapted"),
            ("adapted", "intercept"),
            ("adapted", "refitted"),
            ("one wild", "unadapted"),
        ]:
            if len(means := _by_table(part, [ours, theirs])):
                yield f"  {ours} over {theirs}: {_ratios(means, ours, theirs)}"


def _by_table(lines: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Means over the draws that have all these figures, and then over sites."""
    return lines.dropna(subset=columns).groupby(["table", "site"])[columns].mean().groupby("table").mean()


def _ratios(means: pd.DataFrame, ours: str, theirs: str) -> str:
    ratios = (means[ours] / means[theirs]).dropna()
    return f"{geometric_mean(ratios.tolist())}, at most {ratios.max():.3f} ({ratios.idxmax()})"


def _held_out(options: Namespace, entry: Json) -> HeldOut:
    data = ew.read(
        entry["path"], target=entry["target"], domain=entry["domain"], task=entry["task"], progress=False
    )
    threshold = None
    if is_binary(data.target):  # either class will do as the event here
        data = replace(data, target=replace(data.target, positive_is_a_guess=False))
        threshold = "sensitivity=0.9"
    plan = Plan.of(data, Options(metric=entry["metric"], threshold=threshold, ordered=False, progress=False))
    folder = RunFolder(options.keep / ("full" if options.full else "") / entry["name"] / OURS / "run")
    with open_executor(PlannedWork(plan), 1, "cpu") as executor:
        return Runner(plan, folder, executor).test()[0]


def _calibration(options: Namespace, entry: Json) -> Iterator[Json]:
    """Each method's mean log-loss with its calibration, and without."""
    if entry["task"] == "regression":
        return
    calibrated = _held_out(options, entry)
    both = {"calibrated": calibrated, "plain": replace(calibrated, plan=replace(calibrated.plan, stages=()))}
    for name in calibrated.names:
        scores = {key: each.scores(name, each.plan.data.target.loss_metric) for key, each in both.items()}
        yield {"method": name} | {key: np.mean(list(of.values())) for key, of in scores.items()}


def _of_table(options: Namespace, entry: Json) -> Iterator[Json]:
    plan = (held_out := _held_out(options, entry)).plan
    data, target = plan.data, plan.data.target
    for site in new_site.held_out_sites(held_out):
        y, trials = data.y[site.sample], new_site.LabelTrials(plan, site)
        plain = trials.predicted(np.arange(len(y)), site.stages).outputs
        about = {"task": target.name, "site": site.name}
        yield (
            about
            | {"labels": 0, "unadapted": _error(target, y, plain)}
            | _rules(target, y, plain, site.stages)
        )
        for labels in LABELS:
            for draw, (local, others) in enumerate(trials.draws(labels, DRAWS)):
                stages = trials.adapted(local, y[local])
                misled = trials.adapted(local, _one_wild(target, y[local], plain[local]))
                contenders = {
                    "unadapted": plain[others],
                    "adapted": trials.predicted(others, stages).outputs,
                    "intercept": moved(plain[others], _intercept(target, y[local], plain[local])),
                    "one wild": trials.predicted(others, misled).outputs,
                }
                errors = {name: _error(target, y[others], outputs) for name, outputs in contenders.items()}
                rules = _rules(target, y[others], contenders["adapted"], stages)
                yield about | {"labels": labels, "draw": draw} | errors | rules


def _error(target: Target, y: Array, outputs: Array) -> float | None:
    return target.loss_metric(y, target.predictions(outputs), target)


def _rules(target: Target, y: Array, outputs: Array, stages: tuple[Stage, ...]) -> Json:
    found: Json = {"sensitivity": None}
    rules = Rules.of(stages)
    if rules.threshold is not None and (events := y == target.positive).any():
        found["sensitivity"] = np.mean(
            target.predictions(outputs)[events, target.positive] >= rules.threshold
        )
    return found


def _intercept(target: Target, y: Array, outputs: Array) -> Array:
    """By maximum likelihood, with no shrinkage, `[1, outputs]`."""
    if not isinstance(target, Classification):
        return np.full((1, 1), np.mean(y - outputs))
    bounds = [(-FARTHEST_LOG_ODDS, FARTHEST_LOG_ODDS)] * target.n_outputs
    return minimize(
        lambda shift: _error(target, y, moved(outputs, shift[None])),
        np.zeros(target.n_outputs),
        bounds=bounds,
    ).x[None]


def _one_wild(target: Target, y: Array, outputs: Array) -> Array:
    """The labels, with the first one huge, or of the class that the model finds least likely."""
    if isinstance(target, Classification):
        return np.r_[outputs[0].argmin(), y[1:]]
    return np.r_[WILD * np.abs(np.r_[y, outputs]).max(), y[1:]]


def _refits(options: Namespace, entry: Json) -> Iterator[Json]:
    """The fold's recommended model, trained again with the local rows as one more domain."""
    plan = (held_out := _held_out(options, entry)).plan
    data, columns = plan.data, plan.splitter.embed()
    for site in new_site.held_out_sites(held_out):
        fold = next(fold for fold in plan.folds.tests if site.name in fold.scored)
        chosen, trials = held_out.entry("recommended", fold, 0), new_site.LabelTrials(plan, site)
        for labels in REFITTED_LABELS:
            for draw, (local, others) in enumerate(trials.draws(labels, REFITTED_DRAWS)):
                rows = np.sort(np.r_[plan.design.links.training(fold.held_out, 0), site.sample[local]])
                preprocessor, members = Preprocessor.fit(plan.features.featurizers, columns, data, rows), []
                final = PreparedSplit(
                    Split((), 0, refit=True),
                    plan.design.seed_of(0),
                    None,
                    preprocessor.target,
                    plan.metric,
                    None,
                    None,
                    False,
                    False,
                    None,
                )
                for member in chosen.members:
                    form = member.candidate.learner.form
                    prepared = replace(final, examples=preprocessor.examples(columns, data, rows, form))
                    unit = WorkUnit(
                        {"": member.candidate}, member.checkpoint, True, None, math.inf, serves=True
                    )
                    members.append(Member(run_unit(prepared, unit, "cpu").predictor, form))
                pipeline = Pipeline(preprocessor, tuple(members), site.stages)
                outputs = pipeline.outputs(pipeline.features(some_rows(columns, site.sample[others])))
                yield {
                    "site": site.name,
                    "labels": labels,
                    "draw": draw,
                    "refitted": _error(data.target, data.y[site.sample[others]], outputs),
                }
