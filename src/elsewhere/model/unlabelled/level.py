"""The way that removes a site's offset from a regression's predictions."""

from elsewhere.model.unlabelled.way import NewRows, Terms, Way
from elsewhere.targets import Regression, Target


class Level(Way):
    """Moves a site's mean prediction toward the mean outcome of training.

    That helps where sites differ in their instruments, and harms where they differ in their true outcomes.
    """

    kind = "level"
    meaning = "moves the site's mean prediction toward that of training"

    def suits(self, target: Target) -> bool:
        """Return whether the outcome is a real number."""
        return isinstance(target, Regression)

    def meet(self, rows: NewRows) -> Terms:
        """Return the shift that would give the site the usual mean."""
        return Terms(-rows.mean(rows.leads))
