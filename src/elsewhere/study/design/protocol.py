"""DomainBed's protocol, for any data. Its recipes and searches are in `learners/neural/domainbed.py`."""

from dataclasses import replace

from elsewhere.core.errors import unknown
from elsewhere.data.dataset import Data, Protocol

DOMAINBED = "domainbed"
DOMAINBED_TRIALS, DOMAINBED_SEEDS = 20, 3


def under(protocol: str, data: Data) -> Data:
    """As in a benchmark, one domain is then held out at a time, and scored on its 80%, uncalibrated."""
    if protocol != DOMAINBED:
        raise unknown("protocol", protocol, [DOMAINBED])
    usual = data.protocol or Protocol(is_published=False)
    return replace(data, protocol=replace(usual, tunes_as_domainbed=True, trains_as_domainbed=True))
