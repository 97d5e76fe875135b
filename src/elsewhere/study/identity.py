"""What tells one study from another, for its run folder and for its trials' keys."""

import hashlib
from importlib.metadata import version
from typing import TYPE_CHECKING

from elsewhere.core.files import FORMAT
from elsewhere.core.seeds import digest
from elsewhere.core.types import Json
from elsewhere.study.protocol import DOMAINBED

if TYPE_CHECKING:
    from elsewhere.study.plan import Plan


def identity_of(plan: "Plan") -> Json:
    """What the trials of one run folder have in common."""
    time = plan.data.time
    unusual = {
        "criterion": None if plan.metric.decides else plan.metric.criterion(plan.data.task).name,
        "time": time and hashlib.sha256(time.values.tobytes()).hexdigest(),
        "copies": plan.data.copies is not None and plan.links.shares_groups,
        "folds": "one at a time" if plan.folds.singly else None,
        "protocol": DOMAINBED if plan.problem.as_domainbed else None,
    }
    return {
        "data": plan.data.fingerprint,
        "metric": plan.metric.name,
        "selection": plan.selection,
        "test domains": list(plan.folds.scored),
        "order": [list(group) for group in plan.folds.groups] if plan.folds.ordered else None,
        "encoder": plan.encoding.identity,
        "seed": plan.seed,
    } | {name: value for name, value in unusual.items() if value}


def claim_of(plan: "Plan") -> Json:
    """What a run folder must agree with, for this study to go on there."""
    fixed = {entry.name: entry.learner.given() for entry in plan.methods}
    if plan.blend:
        fixed[plan.blend] = {}
    size = {"trials": plan.trials_asked_for, "repeats": plan.repeats, "seconds": plan.budget}
    claim: Json = {"study": identity_of(plan), "fixed": fixed, "size": size}
    return claim if plan.folds.has_final else claim | {"refit": False}


def origin_of(plan: "Plan") -> str:
    """What all trials' keys share. A split's rows depend on the other tests only through links."""
    of_the_tests = () if plan.links.exist else ("selection", "test domains", "folds")
    return digest(
        {name: value for name, value in identity_of(plan).items() if name not in of_the_tests},
        plan.folds.reserved,
        plan.encoding.sources,
        version("elsewhere"),
        FORMAT,
        plan.keeps_samples,
        bool(plan.probe),
    )
