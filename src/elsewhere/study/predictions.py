"""From the outputs that trials have kept to a choice's inner predictions, its stages and its scores."""

import numpy as np

from elsewhere.core.metrics import Groups, defined
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.stages import InnerPredictions, Stage, apply_stages, fit_stages
from elsewhere.study.execution.records import MAJOR, MAJOR_SAMPLE, VALIDATION_SAMPLE, WHOLE, Record, Records
from elsewhere.study.execution.trials import Trial
from elsewhere.study.folds import ORACLE, Domains, Fold
from elsewhere.study.plan import Plan
from elsewhere.study.selection import Contest, Entry


def inner_predictions(plan: Plan, records: Records, entry: Entry, contest: Contest) -> InnerPredictions:
    """What the entry's members predicted for the training domains, in the runs that judged them."""
    held_out, repeat = contest
    part, folds = plan.selector.blind.evidence(held_out)
    kept, found = MAJOR_SAMPLE if part == MAJOR else VALIDATION_SAMPLE, []
    for fold in folds:
        runs = [records[Trial(member.candidate, fold.held_out, repeat)] for member in entry.members]
        found.append(_outputs(plan.data, entry, runs, kept, fold.scored))
    rows = np.concatenate([rows for rows, _ in found])
    outputs = np.concatenate([outputs for _, outputs in found], axis=1)
    return InnerPredictions(outputs, plan.data.y[rows], plan.data.domain[rows], plan.data.task, part != MAJOR)


def stages_of(plan: Plan, records: Records, entry: Entry, contest: Contest) -> tuple[Stage, ...]:
    """The fitted stages. The ensemble learns nothing more, so alone it needs no predictions."""
    if not plan.stages:
        return (entry.ensemble,)
    return fit_stages([entry.ensemble, *plan.stages], inner_predictions(plan, records, entry, contest))


def runs_for_test(plan: Plan, records: Records, entry: Entry, contest: Contest) -> list[Record]:
    """For each member, the run that is tested: its refit on all the training domains' rows, if it has one."""
    runs = []
    for member in entry.members:
        refit = records.get(Trial(member.candidate, *contest, refit=True)) if plan.refits_for_tests else None
        runs.append(refit if refit and not refit.failed else records[Trial(member.candidate, *contest)])
    return runs


def predictions_at(
    plan: Plan, records: Records, entry: Entry, fold: Fold, repeat: int
) -> tuple[Array, Array]:
    """The rows of a fold's test domains, and the probabilities or values for them, after every stage."""
    contest = fold.held_out, repeat
    rows, outputs = _outputs(
        plan.data, entry, runs_for_test(plan, records, entry, contest), WHOLE, fold.scored
    )
    return rows, plan.data.task.predictions(apply_stages(stages_of(plan, records, entry, contest), outputs))


def is_one_run(plan: Plan, entry: Entry) -> bool:
    """Whether a single trial's outputs are final, so that its own record has the scores."""
    return len(entry.members) == 1 and not plan.stages


def scores_at(
    plan: Plan, records: Records, entry: Entry | None, fold: Fold, repeat: int
) -> dict[str, float | None]:
    """What an entry scores on the fold's test domains.

    A benchmark is scored on each domain's 80%, as in DomainBed, and so is the oracle, which saw the rest.
    """
    if entry is None:
        return dict.fromkeys(fold.scored)
    part = MAJOR if plan.data.protocol or plan.selection == ORACLE else WHOLE
    if is_one_run(plan, entry):
        (run,) = runs_for_test(plan, records, entry, (fold.held_out, repeat))
        return {name: run.at(entry.members[0].checkpoint).scores[part][name].metric for name in fold.scored}
    rows, predictions = predictions_at(plan, records, entry, fold, repeat)
    if part == MAJOR:
        is_scored = np.isin(rows, plan.splitter.major_rows(fold.scored, plan.seed_of(repeat)))
        rows, predictions = rows[is_scored], predictions[is_scored]
    scores = scores_by_domain(plan, rows, predictions)
    return {name: scores[name] for name in fold.scored}


def scores_by_domain(plan: Plan, rows: Array, predictions: Array) -> dict[str, float | None]:
    data = plan.data
    scores = plan.metric.by_group(
        data.y[rows], predictions, data.task, Groups(data.domain[rows], len(data.domains))
    )
    return dict(zip(data.domains, defined(scores), strict=True))


def _outputs(
    data: Data, entry: Entry, runs: list[Record], part: str, domains: Domains
) -> tuple[Array, Array]:
    """The rows of a part that are in some domains, and each member's outputs for them, from its run."""
    kept = [run.outputs_at(member.checkpoint, part) for member, run in zip(entry.members, runs, strict=True)]
    rows = kept[0][0]
    is_wanted = np.isin(data.domains, domains)[data.domain[rows]]
    return rows[is_wanted], np.stack([outputs[is_wanted] for _, outputs in kept])
