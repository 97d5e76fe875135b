"""How the final choices trained, and what their representations keep of the domain.

The report's evidence beyond the scores. No choice reads it.
"""

from statistics import fmean

import numpy as np

from elsewhere.core.inputs import spaced
from elsewhere.core.types import Json
from elsewhere.model import Model
from elsewhere.study.design.plan import Plan
from elsewhere.study.execution.prepared import domain_accuracy
from elsewhere.study.execution.trials import MAJOR, VALIDATION, Records, Trial
from elsewhere.study.results import effects as coefficients
from elsewhere.study.results import reliability, sites
from elsewhere.study.results.effects import Effects
from elsewhere.study.results.estimates import random_split_trials
from elsewhere.study.results.held_out import HeldOut
from elsewhere.study.search.candidates import RESERVED_NAME
from elsewhere.study.search.selection import Choice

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
        y
        if data.target.classes
        else np.searchsorted(np.quantile(y, np.arange(1, LABEL_BINS) / LABEL_BINS), y)
    )
    runs = {name: (records[random_split_trials(plan, c)[0]], c.checkpoint) for name, c in final.items()}
    found = {name: run.at(at).domain_accuracy for name, (run, at) in runs.items() if not run.failed}
    return {
        "chance": 1 / len(domains),
        "label": domain_accuracy(labels[:, None] == np.unique(labels), data.domain[rows]),
        "methods": {name: accuracy for name, accuracy in found.items() if accuracy is not None},
    }


def diagnose(held_out: HeldOut, model: Model, save: str | None = None) -> Json:
    """Return the evidence from the first repeat. `model` is the saved one, whose method `save` may name."""
    plan, records, pipeline = held_out.plan, held_out.records, model.pipeline
    entries = held_out.entries[plan.folds.reserved, 0]
    final = {name: entry for name, entry in entries.items() if isinstance(entry, Choice)}
    trained_on = plan.data.rows_of(plan.folds.training(plan.folds.reserved))
    effects = Effects.of(pipeline, plan.data, plan.splitter.embed(), trained_on)
    reliance = model.profile.reliance if model.profile else {}
    return {
        **reliability.at_domains(plan.data, held_out.predictions(save or RESERVED_NAME)),
        "sites": sites.describe(plan.data, list(reliance)),
        "reliance": reliance,
        "coefficients": coefficients.equation(
            pipeline, plan.splitter.embed(), trained_on, plan.data.subject[trained_on]
        ),
        "shapes": effects.shapes([name for name, rise in reliance.items() if rise > 0]),
        "curves": {
            name: curve(plan, records, choice)
            for name, choice in final.items()
            if choice.candidate.learner.stepwise
        },
        "domain_information": domain_information(plan, records, final),
    }
