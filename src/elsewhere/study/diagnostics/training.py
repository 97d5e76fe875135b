"""How the final choices trained, and what their representations keep of the domain."""

from statistics import fmean

import numpy as np

from elsewhere.core.streams import spaced
from elsewhere.core.types import Json
from elsewhere.study.execution.probes import domain_accuracy
from elsewhere.study.execution.records import MAJOR, VALIDATION, Records
from elsewhere.study.execution.trials import Trial
from elsewhere.study.plan import Plan
from elsewhere.study.random_split import random_split_trials
from elsewhere.study.selection import Choice

LABEL_ROWS, LABEL_BINS = 20_000, 8


def curve(plan: Plan, records: Records, choice: Choice) -> Json:
    """The mean over the runs that judged a method's final settings, checkpoint by checkpoint."""
    part, folds = plan.selector.evidence(plan.folds.reserved)
    part = part if part == MAJOR else VALIDATION
    runs = [(records[Trial(choice.candidate, fold.held_out, 0)], fold.scored) for fold in folds]
    course: Json = {"chosen": choice.checkpoint, "steps": [], "loss": [], "terms": {}}
    for checkpoint in range(max(len(run.checkpoints) for run, _ in runs)):
        of_runs = [(run.at(checkpoint), scored) for run, scored in runs]
        scores = [
            s for r, scored in of_runs for d, s in r.scores[part].items() if part != MAJOR or d in scored
        ]
        course["steps"].append(round(fmean(found.step for found, _ in of_runs)))
        course["loss"].append(fmean([score.loss or 0 for score in scores] or [0]))
        for name in of_runs[0][0].terms.keys() - {"loss"}:
            values = [found.terms[name] for found, _ in of_runs if name in found.terms]
            course["terms"].setdefault(name, []).append(fmean(values))
    return course | {"terms": dict(sorted(course["terms"].items()))}


def domain_information(plan: Plan, records: Records, final: dict[str, Choice]) -> Json:
    """A z that only knows the label still tells domains apart if their labels differ."""
    data, domains = plan.data, plan.folds.training(plan.folds.reserved)
    rows = data.rows_of(domains)
    rows = spaced(rows, LABEL_ROWS)
    y = data.y[rows]
    labels = (
        y if data.task.classes else np.searchsorted(np.quantile(y, np.arange(1, LABEL_BINS) / LABEL_BINS), y)
    )
    runs = {name: (records[random_split_trials(plan, c)[0]], c.checkpoint) for name, c in final.items()}
    found = {name: run.at(at).domain_accuracy for name, (run, at) in runs.items() if not run.failed}
    return {
        "chance": 1 / len(domains),
        "label": domain_accuracy(labels[:, None] == np.unique(labels), data.domain[rows]),
        "methods": {name: accuracy for name, accuracy in found.items() if accuracy is not None},
    }
