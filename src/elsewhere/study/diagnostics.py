"""From the records to the report's evidence beyond the scores."""

from statistics import fmean

import numpy as np

from elsewhere.core.types import Json
from elsewhere.study.execution.records import MAJOR, VALIDATION, Records
from elsewhere.study.plan import Plan, Trial
from elsewhere.study.probes import domain_accuracy
from elsewhere.study.random_split import random_split_trials
from elsewhere.study.selection import Choice, Choices, evidence, recommend

LABEL_ROWS, LABEL_BINS = 20_000, 8


def diagnose(plan: Plan, records: Records, choices: Choices) -> Json:
    """All from the first repeat."""
    final = {name: choice for name, choice in choices[plan.folds.reserved, 0].items() if choice}
    return {
        "profiles": _profiles(plan, records, choices),
        "curves": {name: _curve(plan, records, c) for name, c in final.items() if c.candidate.recipe},
        "domain_information": _domain_information(plan, records, final),
    }


def _profiles(plan: Plan, records: Records, choices: Choices) -> Json:
    """Of the model that each fold recommended, on its held-out domains."""
    profiles: Json = {}
    for fold in plan.folds.tests:
        if choice := recommend(choices[fold.held_out, 0].values()):
            reading = records[Trial(choice.candidate, fold.held_out, 0)].at(choice.checkpoint)
            profiles |= {name: reading.profiles[name] for name in fold.scored}
    return {name: profiles[name] for name in plan.folds.scored if profiles.get(name)}


def _curve(plan: Plan, records: Records, choice: Choice) -> Json:
    """The mean over the runs that judged a method's final settings, checkpoint by checkpoint."""
    part, folds = evidence(plan, plan.folds.reserved, plan.selection)
    part = part if part == MAJOR else VALIDATION
    runs = [(records[Trial(choice.candidate, fold.held_out, 0)], fold.scored) for fold in folds]
    curve: Json = {"chosen": choice.checkpoint, "steps": [], "loss": [], "terms": {}}
    for checkpoint in range(max(len(run.readings) for run, _ in runs)):
        readings = [(run.at(checkpoint), scored) for run, scored in runs]
        scores = [
            s for r, scored in readings for d, s in r.scores[part].items() if part != MAJOR or d in scored
        ]
        curve["steps"].append(round(fmean(reading.step for reading, _ in readings)))
        curve["loss"].append(fmean([score.loss or 0 for score in scores] or [0]))
        for name in readings[0][0].terms.keys() - {"loss"}:
            values = [reading.terms[name] for reading, _ in readings if name in reading.terms]
            curve["terms"].setdefault(name, []).append(fmean(values))
    return curve | {"terms": dict(sorted(curve["terms"].items()))}


def _domain_information(plan: Plan, records: Records, final: dict[str, Choice]) -> Json:
    """A z that only knows the label still tells domains apart if their labels differ."""
    data, domains = plan.data, plan.folds.training(plan.folds.reserved)
    rows = data.rows_of(domains)
    rows = rows[:: len(rows) // LABEL_ROWS + 1]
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
