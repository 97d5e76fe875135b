"""What the recommended model's threshold, intervals and adaptation would have given at the held-out domains.

Each fold fits those stages on its own inner predictions. All is of the first repeat, and no choice reads it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

from elsewhere.core.privacy import FEWEST_PEOPLE, n_people
from elsewhere.core.seeds import generator
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.features.preprocessing import Preprocessor
from elsewhere.model.stages import Adaptation, Bounds, Intervals, Stage, Threshold, find_stage
from elsewhere.model.stages.adaptation import adapted_stages
from elsewhere.model.stages.intervals import USUAL_LEVEL
from elsewhere.model.stages.site_terms import Site
from elsewhere.model.stages.threshold import rates
from elsewhere.study.design.plan import Plan
from elsewhere.study.execution.trials import Split
from elsewhere.study.results.held_out import HeldOut
from elsewhere.study.results.sites import small_domains
from elsewhere.study.search.candidates import RESERVED_NAME
from elsewhere.study.search.inner_predictions import (
    Predicted,
    all_stages,
    final_predictions,
    inner_predictions,
)
from elsewhere.study.search.selection import Entry
from elsewhere.targets.metrics import defined, loss_for, places_by_group

LABELS = (10, 30, 100)
FEWEST_LEFT, MOST_ROWS = 10, 2000  # of a domain's rows, to score what labels have bought
DRAWS, MOST_DRAWS_AT_A_SITE, CLASSES_FOR_A_DRAW = 60, 10, 10


class HeldOutSite(NamedTuple):
    """A held-out domain's rows and outputs, with the stages and preprocessing of the model that gave them."""

    name: str
    rows: Array
    outputs: Array
    stages: tuple[Stage, ...]
    preprocessor: Preprocessor
    x: Array | None = None
    subject: Array | None = None

    def sampled(self, plan: Plan) -> "HeldOutSite":
        """Return rows enough to try labels on, with their encoded inputs and their subjects."""
        some = np.sort(generator(plan.seed, "rows to label").permutation(len(self.rows))[:MOST_ROWS])
        x = self.preprocessor.flat(self.preprocessor.rows_of(plan.splitter.embed(), self.rows[some]))
        rows = self.rows[some]
        return self._replace(rows=rows, outputs=self.outputs[some], x=x, subject=plan.data.subject[rows])


def held_out_sites(held_out: HeldOut) -> list[HeldOutSite]:
    """Where the folds are crossed, a domain comes once for each pass."""
    plan, sites = held_out.plan, []
    for fold in plan.folds.tests:
        for turn, found in zip(plan.turns(0), held_out.of_fold(RESERVED_NAME, fold, 0), strict=False):
            entry = held_out.entry(RESERVED_NAME, fold, turn)
            if entry is None or not np.isfinite(plan.data.target.predictions(found.outputs)).all():
                continue
            preprocessor = plan.splitter.preprocessor(
                Split(fold.held_out, turn, plan.refits_for_tests), plan.seed_of(turn)
            ).for_views([member.candidate.view for member in entry.members])
            inner = inner_predictions(plan, held_out.records, entry, (fold.held_out, turn))
            if len(inner.y) == 0:
                continue
            stages = all_stages(plan, entry, inner, preprocessor)
            for name, own in zip(
                plan.data.domains, places_by_group(plan.data.domain[found.rows]), strict=False
            ):
                if len(own):
                    sites.append(HeldOutSite(name, found.rows[own], found.outputs[own], stages, preprocessor))
    return sorted(sites, key=lambda site: plan.folds.scored.index(site.name))


def describe(held_out: HeldOut, entry: Entry, saved: Sequence[Stage]) -> Json:
    """Return the summary's `new_site`. The saved model is that of the `entry`, and has the `saved` stages."""
    plan, small = held_out.plan, small_domains(held_out.plan.data)
    sites = [site for site in held_out_sites(held_out) if site.name not in small]
    by_name: dict[str, list[HeldOutSite]] = defaultdict(list)
    for site in sites:
        by_name[site.name].append(site)
    threshold, intervals = find_stage(saved, Threshold), find_stage(saved, Intervals)
    return {
        "saved": _in_brief(saved),
        "saved_from_validation": final_predictions(plan, held_out.records, entry).from_validation,
        "stages": {name: _in_brief(parts[0].stages) for name, parts in by_name.items()},
        "threshold": threshold and {name: _decisions(plan, parts) for name, parts in by_name.items()},
        "intervals": intervals
        and {name: found for name, parts in by_name.items() if (found := _coverage(plan, parts))},
        "labels": _labels(plan, sites),
    }


def draws(plan: Plan, site: HeldOutSite, labels: int, count: int) -> Iterator[tuple[Array, Array]]:
    """The places of some rows to label, and of others to score, which share no group with them."""
    rng = generator(plan.seed, "local labels", site.name, labels)
    subject = np.unique(plan.data.subject[site.rows], return_inverse=True)[1]
    for _ in range(count):
        order = np.argsort(rng.permutation(subject.max() + 1)[subject], kind="stable")
        local, others = order[:labels], order[labels:]
        others = others[~np.isin(subject[others], subject[local])]
        if len(others) >= FEWEST_LEFT:
            yield local, others


def adapted(site: HeldOutSite, local: Array, others: Array, y: Array) -> tuple[Predicted, tuple[Stage, ...]]:
    """Return predictions for the `others` of a `sampled` site's rows, and the stages that made them.

    The stages are adapted to the `local` rows, whose labels are `y`.
    """
    x_local, x_others = (None, None) if site.x is None else (site.x[local], site.x[others])
    person = None if site.subject is None else site.subject[local]
    labelled = Site(site.outputs[local], y, site.preprocessor.coder.target, person)
    stages = adapted_stages(site.stages, labelled, x_local).stages
    later: list[Stage] = [stage for stage in stages if isinstance(stage, Adaptation | Threshold)]
    later += [stage for stage in stages if isinstance(stage, Bounds)][-1:]
    return Predicted.of(site.rows[others], site.outputs[others], later, x_others), stages


def _in_brief(stages: Sequence[Stage]) -> Json:
    found = {stage.kind: stage.dump(Attachments()) for stage in stages[1:]}
    if threshold := find_stage(stages, Threshold):
        found[Threshold.kind]["shortfall"] = threshold.shortfall
    if intervals := find_stage(stages, Intervals):
        del found[Intervals.kind]["half_widths"]
        found[Intervals.kind] |= {
            "level": USUAL_LEVEL,
            "half_width": intervals.half_width(USUAL_LEVEL) if intervals.reaches(USUAL_LEVEL) else None,
        }
    return found


def _decisions(plan: Plan, parts: list[HeldOutSite]) -> Json:
    """Return what each part's own threshold gave. A rate among too few people is None."""
    task, margins = plan.data.target, []
    thresholds = [stage.value for part in parts if (stage := find_stage(part.stages, Threshold))]
    for part, threshold in zip(parts, thresholds, strict=True):
        margins.append(task.predictions(part.outputs)[:, task.positive] - threshold)
    rows, margin = np.concatenate([part.rows for part in parts]), np.concatenate(margins)
    events, flagged = plan.data.y[rows] == task.positive, margin >= 0
    among = {
        "sensitivity": events,
        "specificity": ~events,
        "precision": flagged,
        "negative_predictive_value": ~flagged,
    }
    found = {name: defined(values)[0] for name, values in rates(margin, events, np.zeros(1)).items()}
    few = [name for name, own in among.items() if n_people(own, plan.data.subject[rows]) < FEWEST_PEOPLE]
    return {"threshold": fmean(thresholds), **found, **dict.fromkeys(few)}


def _coverage(plan: Plan, parts: list[HeldOutSite]) -> Json | None:
    """Return the share of a domain's targets that its intervals held, and their mean width."""
    is_held, widths = [], []
    for part in parts:
        intervals = find_stage(part.stages, Intervals)
        if not (intervals and intervals.reaches(USUAL_LEVEL)):
            return None
        lower, upper = intervals.around(part.outputs, USUAL_LEVEL, find_stage(part.stages, Bounds))
        widths.append(float(np.mean(upper - lower)))
        is_held.append((lower <= plan.data.y[part.rows]) & (plan.data.y[part.rows] <= upper))
    return {"coverage": float(np.concatenate(is_held).mean()), "width": fmean(widths)}


def _labels(plan: Plan, sites: list[HeldOutSite]) -> list[Json]:
    """For each number of labels, the mean scores before and after, at the domains that have rows enough."""
    affordable = DRAWS * CLASSES_FOR_A_DRAW // max(len(plan.data.target.classes), CLASSES_FOR_A_DRAW)
    count = int(np.clip(affordable // max(len(sites), 1), 1, MOST_DRAWS_AT_A_SITE))
    lines = [line for site in sites for line in _tries(plan, site.sampled(plan), count)]
    table = pd.DataFrame(lines, columns=["labels", "metric", "domain", "before", "after"]).dropna()
    return [
        {
            "labels": int(part.pop("labels").iloc[0]),
            "domains": part["domain"].nunique(),
            "scores": part.groupby(["metric", "domain"]).mean().groupby("metric").mean().to_dict("index"),
        }
        for _, part in table.groupby("labels")
    ]


def _tries(plan: Plan, site: HeldOutSite, count: int) -> Iterator[tuple[object, ...]]:
    """For `count` draws of each number of labels, the loss and the metric before and after."""
    task, y, stage = plan.data.target, plan.data.y[site.rows], find_stage(site.stages, Threshold)
    metrics = {metric.name: metric for metric in (loss_for(task), plan.metric)}
    for labels in (0, *LABELS):
        for local, others in draws(plan, site, labels, count if labels else 1):
            before = Predicted(site.rows[others], site.outputs[others], stage.value if stage else None)
            after = adapted(site, local, others, y[local])[0] if labels else before
            for name, metric in metrics.items():
                scores = (metric(y[others], each.part(task, metric)[1], task) for each in (before, after))
                yield labels, name, site.name, *scores
