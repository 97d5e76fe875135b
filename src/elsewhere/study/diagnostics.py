"""From the records to the report's evidence beyond the scores."""

from statistics import fmean

import numpy as np

from elsewhere.core.metrics import loss_for
from elsewhere.core.seeds import generator
from elsewhere.core.streams import taken
from elsewhere.core.types import Array, Json
from elsewhere.data.dataset import Data
from elsewhere.features.preprocessing import side_by_side, some_rows
from elsewhere.io.rows import Columns
from elsewhere.model import Pipeline
from elsewhere.study.execution.prepared import places_by_group
from elsewhere.study.execution.probes import domain_accuracy, profile
from elsewhere.study.execution.records import MAJOR, VALIDATION, Records
from elsewhere.study.execution.trials import Trial
from elsewhere.study.plan import Plan
from elsewhere.study.predictions import is_one_run, predictions_at, runs_for_test
from elsewhere.study.random_split import random_split_trials
from elsewhere.study.selection import Choice, Entries, recommend

LABEL_ROWS, LABEL_BINS = 20_000, 8
RELIANCE_ROWS, MOST_COLUMNS = 1000, 200


def diagnose(plan: Plan, records: Records, entries: Entries, pipeline: Pipeline) -> Json:
    """All from the first repeat. `pipeline` is the recommended model's."""
    trained_on = plan.data.rows_of(plan.folds.training(plan.folds.reserved))
    final = {name: each for name, each in entries[plan.folds.reserved, 0].items() if isinstance(each, Choice)}
    return {
        "profiles": _profiles(plan, records, entries),
        "curves": {
            name: _curve(plan, records, c) for name, c in final.items() if c.candidate.learner.stepwise
        },
        "domain_information": _domain_information(plan, records, final),
        "reliance": reliance(pipeline, plan.data, plan.splitter.embed(), trained_on),
    }


def _profiles(plan: Plan, records: Records, entries: Entries) -> Json:
    """Of the model that each fold recommended, on its held-out domains."""
    data, profiles = plan.data, dict[str, object]()
    for fold in plan.folds.tests:
        if (entry := recommend(entries[fold.held_out, 0].values())) is None:
            continue
        first = Trial(entry.members[0].candidate, fold.held_out, 0, refit=plan.refits_for_tests)
        if is_one_run(plan, entry) and not plan.keeps_whole(first):
            (run,) = runs_for_test(plan, records, entry, (fold.held_out, 0))
            profiles |= {name: run.at(entry.members[0].checkpoint).profiles[name] for name in fold.scored}
            continue
        rows, predictions = predictions_at(plan, records, entry, fold, 0)
        for name, own in zip(data.domains, places_by_group(data.domain[rows]), strict=False):
            if len(own):
                profiles[name] = profile(data.y[rows[own]], predictions[own], data.task)
    return {name: profiles[name] for name in plan.folds.scored if profiles.get(name)}


def _curve(plan: Plan, records: Records, choice: Choice) -> Json:
    """The mean over the runs that judged a method's final settings, checkpoint by checkpoint."""
    part, folds = plan.selector.evidence(plan.folds.reserved)
    part = part if part == MAJOR else VALIDATION
    runs = [(records[Trial(choice.candidate, fold.held_out, 0)], fold.scored) for fold in folds]
    curve: Json = {"chosen": choice.checkpoint, "steps": [], "loss": [], "terms": {}}
    for checkpoint in range(max(len(run.checkpoints) for run, _ in runs)):
        of_runs = [(run.at(checkpoint), scored) for run, scored in runs]
        scores = [
            s for r, scored in of_runs for d, s in r.scores[part].items() if part != MAJOR or d in scored
        ]
        curve["steps"].append(round(fmean(found.step for found, _ in of_runs)))
        curve["loss"].append(fmean([score.loss or 0 for score in scores] or [0]))
        for name in of_runs[0][0].terms.keys() - {"loss"}:
            values = [found.terms[name] for found, _ in of_runs if name in found.terms]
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


def reliance(pipeline: Pipeline, data: Data, embedded: Columns, rows: Array) -> dict[str, float]:
    """How far the loss on training rows rises when one column is shuffled, largest first."""
    preprocessor, rng = pipeline.preprocessor, generator(0, "reliance")
    names = [each.name for each in preprocessor.featurizers if each.has_cells]
    if not 0 < len(names) <= MOST_COLUMNS:
        return {}
    rows = rng.permutation(rows)[:RELIANCE_ROWS]
    shuffled = rng.permutation(len(rows))
    blocks = {form: preprocessor.blocks(some_rows(embedded, rows), form) for form in pipeline.forms}

    def loss(column: str | None) -> float:
        features = {
            form: side_by_side([taken(x, shuffled) if name == column else x for name, x in of_form.items()])
            for form, of_form in blocks.items()
        }
        return loss_for(data.task)(data.y[rows], pipeline.of_features(features), data.task) or 0.0

    before = loss(None)
    return dict(sorted(((name, loss(name) - before) for name in names), key=lambda item: -item[1]))
