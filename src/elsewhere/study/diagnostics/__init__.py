"""The report's evidence beyond the scores. No choice reads it."""

from elsewhere.core.types import Json
from elsewhere.model import Model
from elsewhere.study.candidates import RESERVED_NAME
from elsewhere.study.diagnostics import calibration, coefficients, sites, training
from elsewhere.study.diagnostics.effects import Effects
from elsewhere.study.held_out import HeldOut
from elsewhere.study.selection import Choice


def diagnose(held_out: HeldOut, model: Model, save: str | None = None) -> Json:
    """Return the evidence from the first repeat. `model` is the saved one, whose method `save` may name."""
    plan, records, pipeline = held_out.plan, held_out.records, model.pipeline
    entries = held_out.entries[plan.folds.reserved, 0]
    final = {name: entry for name, entry in entries.items() if isinstance(entry, Choice)}
    trained_on = plan.data.rows_of(plan.folds.training(plan.folds.reserved))
    effects = Effects.of(pipeline, plan.data, plan.splitter.embed(), trained_on)
    reliance = model.profile.reliance if model.profile else {}
    return {
        **calibration.at_domains(plan.data, held_out.predictions(save or RESERVED_NAME)),
        "sites": sites.describe(plan.data, list(reliance)),
        "reliance": reliance,
        "coefficients": coefficients.equation(
            pipeline, plan.splitter.embed(), trained_on, plan.data.subject[trained_on]
        ),
        "shapes": effects.shapes([name for name, rise in reliance.items() if rise > 0]),
        "curves": {
            name: training.curve(plan, records, choice)
            for name, choice in final.items()
            if choice.candidate.learner.stepwise
        },
        "domain_information": training.domain_information(plan, records, final),
    }
