"""Methods that adapt to a domain from its unlabelled inputs: MTL and ARM.

Both minimise the plain risk. They differ from ERM only in their network, whose `Context` shows each row a
summary of its domain. See `networks/network.py`.
"""

from elsewhere.core.settings import setting
from elsewhere.neural.methods.method import ERM

CONTEXT_ROWS = "in prediction, how many rows share a summary; 0 for all of a domain's"


class MTL(ERM):
    """Marginal transfer learning (Blanchard et al., 2021): the head also sees the domain's mean z.

    z is the encoder's output. The network minimises the plain risk. Try it where sites shift or scale their
    inputs. Predict many of a site's rows at a time, since the mean is taken over the rows of a call.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.MTL()
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'mtl'
    """

    name = "mtl"
    context = "embedding"

    context_rows: int = setting(0, CONTEXT_ROWS)


class ARM(ERM):
    """Adaptive risk minimisation (Zhang et al., 2021): the encoder also sees a summary of the domain.

    A small network computes the summary from the domain's inputs, without their labels, and both networks
    minimise the plain risk. Try it where sites shift or scale their inputs. Predict many of a site's rows at
    a time, since the summary is taken over the rows of a call.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.ARM()
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'arm'
    """

    name = "arm"
    context = "input"

    context_rows: int = setting(0, CONTEXT_ROWS)
