"""Refusing, before any training, a plan that leaves some run without the rows that it needs."""

from typing import TYPE_CHECKING

from elsewhere.core.errors import InputError, listing
from elsewhere.core.people import FEWEST_PEOPLE
from elsewhere.data.splits import split
from elsewhere.study.folds import LEAVE_ONE_OUT, ORACLE, require_possible

if TYPE_CHECKING:
    from elsewhere.study.plan import Plan


def require_feasible(plan: "Plan") -> None:
    require_possible(plan.selection, plan.folds)
    _require_enough_groups(plan)
    _require_rows_beyond_links(plan)
    _require_validation_rows(plan)


def _require_enough_groups(plan: "Plan") -> None:
    """Refuse groups so few that a model of them would be about single people."""
    data = plan.data
    if data.group is not None and (count := data.subject.max() + 1) < FEWEST_PEOPLE:
        raise InputError(
            f"There are only {count} groups, and whatever a model keeps must rest on {FEWEST_PEOPLE} or "
            "more. If they are not people, use --group none."
        )


def _require_rows_beyond_links(plan: "Plan") -> None:
    """Refuse a study in which holding out groups or the future leaves some run nothing to train on."""
    links, time = plan.links, plan.data.time
    if not links.exist:
        return
    tests = [fold.held_out for fold in plan.folds.tests]
    inner = [fold.held_out for each in plan.folds.choices for fold in plan.selector.evidence(each)[1]]
    for held_out in dict.fromkeys([*tests, *inner]):
        if all(len(links.training(held_out, turn)) for turn in range(len(plan.candidates))):
            continue
        if held_out not in tests:
            fix = "Use --selection training-domain, which holds out less."
        elif time:
            fix = "If the domains follow each other, use --ordered. To ignore the time, use --time none."
        else:
            fix = "There are too few groups to hold some out. To ignore them, use --group none."
        linked = f"the later rows of {time.name!r}" if time else "their groups"
        raise InputError(
            f"Holding out {listing(held_out, 6)} with {linked} leaves nothing to train on. {fix}"
        )


def _require_validation_rows(plan: "Plan") -> None:
    """Refuse a search that would have nothing to choose by."""
    if plan.selection == LEAVE_ONE_OUT:
        return
    if plan.selection == ORACLE:
        judged = [fold.scored for fold in plan.folds.tests]
    else:
        judged = [plan.folds.training(held_out) for held_out in plan.folds.choices]
    for domains in judged:
        if len(split(plan.data, plan.data.rows_of(domains), plan.seed_of(0))[1]) == 0:
            raise InputError(
                f"No rows of {listing(domains)} can be set aside for validation: a class needs more than "
                "one distinct row or --group. Add rows, or use --selection leave-one-out."
            )
