"""Which of a site's labels cannot be right: wild numbers, and two classes that have changed places."""

import numpy as np

from elsewhere.core.types import Array
from elsewhere.stages.site_terms import Site, scores_of
from elsewhere.stages.spread import STRANGENESS, SiteSpread

# The deviations from which a label is wild. The fewer there are, the more harm one of them can do.
WILD_AMONG_FEW, WILD_AMONG_MANY, MANY_ROWS = 4, 6, 30
OVER_AS_GIVEN, OVER_IGNORANCE = 20, 2  # odds
STEPS = np.linspace(-4, 4, 33)  # standard deviations of a site's intercept


def are_wild(errors: Array, spread: SiteSpread) -> Array:
    """Return which of a regression's errors lie beyond both the site's other errors and training's tail."""
    distances = np.abs(errors - np.median(errors))
    deviations = WILD_AMONG_FEW if len(errors) < MANY_ROWS else WILD_AMONG_MANY
    deviation = max(np.sqrt(spread.noise), 1.5 * np.median(distances))
    return np.asarray(distances > max(deviations * deviation, spread.reach))


def run_against(site: Site) -> bool:
    """Return whether, of two classes, the model gives the first a higher mean score than the second."""
    if len(site.task.classes) != 2:
        return False
    scores = scores_of(site.outputs, site.task)[:, 0]
    return bool(site.mean(site.y * (scores - site.mean(scores))) < 0)


def are_reversed(site: Site, spread: SiteSpread) -> bool:
    """Return whether labels of two classes run against the model, and are far likelier the other way round.

    They must also be likelier so than at a site where the model knows nothing, which is no reversal.
    """
    if not run_against(site):
        return False
    scores, signs = scores_of(site.outputs, site.task)[:, 0], 2 * site.y - 1
    middle = site.mean(scores)
    intercepts = np.outer(np.sqrt(spread.intercept * np.array(list(STRANGENESS))), STEPS).reshape(-1, 1)
    log_chances = (np.log(list(STRANGENESS.values()))[:, None] - STEPS**2 / 2).ravel()

    def evidence(signs: Array, slope: float) -> float:
        """Return the log-likelihood of the labels, averaged over the intercepts that a site may have."""
        losses = np.logaddexp(0, -signs * (middle + slope * (scores - middle) + intercepts))
        return float(np.logaddexp.reduce(log_chances - losses @ site.weights))

    as_given, swapped = (max(evidence(each, 0.5), evidence(each, 1)) for each in (signs, -signs))
    return bool(swapped > max(as_given + np.log(OVER_AS_GIVEN), evidence(signs, 0) + np.log(OVER_IGNORANCE)))
