"""From new rows, in whatever form a user hands them to a model, to its typed columns."""

from elsewhere.data.schema import Schema
from elsewhere.features.intake.arrays import ArrayIntake
from elsewhere.features.intake.base import Intake, NewRows, announced
from elsewhere.features.intake.images import ImageIntake
from elsewhere.features.intake.tables import TableIntake
from elsewhere.io.kinds import ARRAY, IMAGE, SIGNAL

__all__ = ["Intake", "NewRows", "TableIntake", "announced", "intake_for"]


def intake_for(schema: Schema) -> Intake:
    """The intake of a model that was trained on data of this schema."""
    if schema.columns_of(IMAGE) and len(schema.columns) == 1:
        return ImageIntake(schema)
    return ArrayIntake(schema) if schema.columns_of(ARRAY, SIGNAL) else TableIntake(schema)
