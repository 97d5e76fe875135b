"""From the outputs that trials have kept to a choice's inner predictions, its stages and its scores."""

import numpy as np

from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.data.splits import split
from elsewhere.stages import Ensemble, InnerPredictions, Stage, apply_stages, fit_stages
from elsewhere.study.execution.records import MAJOR, MAJOR_SAMPLE, VALIDATION_SAMPLE, WHOLE, Records
from elsewhere.study.execution.trials import Trial
from elsewhere.study.folds import ORACLE, Fold
from elsewhere.study.plan import Plan
from elsewhere.study.selection import Choice, Contest


def inner_predictions(plan: Plan, records: Records, choice: Choice, contest: Contest) -> InnerPredictions:
    """What the choice's members predicted for the training domains, in the runs that judged them."""
    held_out, repeat = contest
    part, folds = plan.selector.blind.evidence(held_out)
    kept = MAJOR_SAMPLE if part == MAJOR else VALIDATION_SAMPLE
    found = [_outputs(plan.data, records, choice, fold, repeat, kept) for fold in folds]
    rows = np.concatenate([rows for rows, _ in found])
    outputs = np.concatenate([outputs for _, outputs in found], axis=1)
    return InnerPredictions(outputs, plan.data.y[rows], plan.data.domain[rows], plan.data.task, part != MAJOR)


def stages_of(plan: Plan, records: Records, choice: Choice, contest: Contest) -> tuple[Stage, ...]:
    """The fitted stages. The ensemble learns nothing, so alone it needs no predictions."""
    if not plan.stages:
        return (Ensemble(),)
    return fit_stages([Ensemble(), *plan.stages], inner_predictions(plan, records, choice, contest))


def scores_at(
    plan: Plan, records: Records, choice: Choice | None, fold: Fold, repeat: int
) -> dict[str, float | None]:
    """What a choice scores on the fold's test domains.

    A benchmark is scored on each domain's 80%, as in DomainBed, and so is the oracle, which saw the rest.
    """
    if choice is None:
        return dict.fromkeys(fold.scored)
    data, part = plan.data, MAJOR if plan.data.protocol or plan.selection == ORACLE else WHOLE
    if not (choice.runners_up or plan.stages):  # its own trial has scored it
        found = records[Trial(choice.candidate, fold.held_out, repeat)].at(choice.checkpoint).scores[part]
        return {name: found[name].metric for name in fold.scored}
    rows, outputs = _outputs(data, records, choice, fold, repeat, WHOLE)
    stages = stages_of(plan, records, choice, (fold.held_out, repeat))
    predictions, scores = data.task.predictions(apply_stages(stages, outputs)), {}
    for name in fold.scored:
        own = data.rows_of((name,))
        scored = np.isin(rows, split(data, own, plan.seed_of(repeat))[0] if part == MAJOR else own)
        scores[name] = plan.metric(data.y[rows[scored]], predictions[scored], data.task)
    return scores


def _outputs(
    data: Data, records: Records, choice: Choice, fold: Fold, repeat: int, part: str
) -> tuple[Array, Array]:
    """The rows of a part that are in the fold's scored domains, and each member's outputs for them."""
    kept = [
        records[Trial(member.candidate, fold.held_out, repeat)].outputs_at(member.checkpoint, part)
        for member in choice.members
    ]
    rows = kept[0][0]
    is_scored = np.isin(data.domains, fold.scored)[data.domain[rows]]
    return rows[is_scored], np.stack([outputs[is_scored] for _, outputs in kept])
