"""Channels that one domain recorded in another way."""

from collections.abc import Iterator

import numpy as np

from elsewhere.checks.finding import MOST_SHOWN
from elsewhere.core.errors import listing
from elsewhere.core.finding import Finding
from elsewhere.core.metrics import places_by_group
from elsewhere.core.numerals import number
from elsewhere.data.dataset import Data
from elsewhere.features.signal import spreads_of
from elsewhere.io.kinds import SIGNAL

FACTOR = 8  # wearers and loads differ by less, and most units by more


def channels(data: Data) -> Iterator[Finding]:
    """Each domain's channels are held against the median domain's."""
    for name in data.schema.columns_of(SIGNAL):
        spreads = np.array([spreads_of(data.inputs[name][rows]) for rows in places_by_group(data.domain)])
        usual, found = np.sort(spreads, axis=0)[len(spreads) // 2], []
        for domain, channel in np.argwhere((spreads > FACTOR * usual) | (FACTOR * spreads < usual)):
            own, others = spreads[domain, channel], usual[channel]
            how = "flat" if own == 0 else f"a spread of {number(own)}, against {number(others)}"
            found.append(f"channel {channel} at {data.domains[domain]!r} ({how})")
        if found:
            message = f"These channels are unlike those of the other domains: {listing(found, MOST_SHOWN)}."
            fix = "Look for other units, or a sensor that was off. The held-out scores include that cost."
            yield Finding("odd-channel", (name,), message, fix)
