"""The blend of a contest's methods, as one more row that can be recommended."""

from collections import Counter
from dataclasses import replace

import numpy as np

from elsewhere.core.metrics import loss_for
from elsewhere.core.types import Array
from elsewhere.learners import Constant
from elsewhere.stages.blend import blend_weights, mean_score
from elsewhere.study.execution.records import Merit, Records
from elsewhere.study.plan import Plan
from elsewhere.study.predictions import inner_predictions
from elsewhere.study.selection import Blend, Choice, Contest, Entries, Field


def choose(plan: Plan, records: Records, field: Field) -> Entries:
    """In each contest, each method's choice, and their blend if the study has one."""
    entries: Entries = {}
    for contest, choices in plan.selector.choose_all(records, field).items():
        entries[contest] = dict(choices)
        if plan.blend:
            entries[contest][plan.blend] = _blend(
                plan, records, list(filter(None, choices.values())), contest
            )
    return entries


def _blend(plan: Plan, records: Records, choices: list[Choice], contest: Contest) -> Blend | None:
    if not (choices and plan.blend):
        return None
    each = [inner_predictions(plan, records, choice, contest) for choice in choices]
    inner = replace(each[0], outputs=np.stack([of.outputs.mean(0) for of in each]))
    weights = blend_weights(inner, _even_weights(choices))
    is_used = weights > 0
    blended = np.average(inner.outputs[is_used], 0, weights[is_used])
    # The inner predictions may be of a sample, so it is the lead over the best method there that counts.
    best = max(range(len(choices)), key=lambda place: choices[place].merit)
    leads = (
        metric.sign * (mean_score(metric, inner, blended) - mean_score(metric, inner, inner.outputs[best]))
        for metric in (plan.metric.criterion(inner.task), loss_for(inner.task))
    )
    merit = Merit(*(own + lead for own, lead in zip(choices[best].merit, leads, strict=True)))
    parts = tuple(choice for choice, used in zip(choices, is_used, strict=True) if used)
    return Blend(plan.blend, parts, tuple(weights[is_used].tolist()), merit)


def _even_weights(choices: list[Choice]) -> Array:
    """The networks differ only in their losses, and count as one. A constant has to earn its weight."""
    families = [None if choice.candidate.learner.stepwise else choice.name for choice in choices]
    sizes = Counter(families)
    weights = np.array([1 / sizes[family] for family in families])
    is_constant = np.array([isinstance(choice.candidate.learner, Constant) for choice in choices])
    return weights if is_constant.all() else np.where(is_constant, 0, weights)
