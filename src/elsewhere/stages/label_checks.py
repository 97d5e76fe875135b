"""Which of a site's labels cannot be right: wild numbers, and two classes that have changed places."""

import numpy as np

from elsewhere.core.types import Array
from elsewhere.stages.site_terms import Site, scores_of
from elsewhere.stages.spread import STRANGENESS, SiteSpread

# The deviations from which a label is wild. The fewer there are, the more harm one of them can do.
WILD_AMONG_FEW, WILD_AMONG_MANY, MANY_ROWS = 4, 6, 30
REVERSED_ODDS = 20
STEPS = np.linspace(-4, 4, 33)  # standard deviations of a site's intercept


def are_wild(errors: Array, spread: SiteSpread) -> Array:
    """Return which of a regression's errors lie beyond both the site's other errors and training's tail."""
    distances = np.abs(errors - np.median(errors))
    deviations = WILD_AMONG_FEW if len(errors) < MANY_ROWS else WILD_AMONG_MANY
    deviation = max(np.sqrt(spread.noise), 1.5 * np.median(distances))
    return np.asarray(distances > max(deviations * deviation, spread.reach))


def are_reversed(site: Site, spread: SiteSpread) -> bool:
    """Return whether labels of two classes run against the model, and are far likelier the other way round.

    As they stand, the labels may be from a site where the model knows little or nothing. That is no reversal.
    """
    if len(site.task.classes) != 2:
        return False
    scores, signs = scores_of(site.outputs, site.task)[:, 0], 2 * site.y - 1
    middle = np.average(scores, weights=site.weights)
    if (site.weights * signs) @ (scores - middle) >= 0:
        return False
    intercepts = np.outer(np.sqrt(spread.intercept * np.array(list(STRANGENESS))), STEPS).reshape(-1, 1)
    log_chances = (np.log(list(STRANGENESS.values()))[:, None] - STEPS**2 / 2).ravel()

    def evidence(signs: Array, slope: float) -> float:
        """Return the log-likelihood of the labels, averaged over the intercepts that a site may have."""
        losses = np.logaddexp(0, -signs * (middle + slope * (scores - middle) + intercepts))
        return float(np.logaddexp.reduce(log_chances - losses @ site.weights))

    as_given, swapped = (max(evidence(each, slope) for slope in (0, 0.5, 1)) for each in (signs, -signs))
    return bool(swapped - as_given > np.log(REVERSED_ODDS))
