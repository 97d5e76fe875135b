"""Methods that minimise the plain risk of a network that looks at a domain's other inputs."""

from elsewhere.methods.erm import ERM


class MTL(ERM):
    """Marginal transfer learning (Blanchard et al., 2021): the head also sees the domain's mean z."""

    name = "mtl"
    context = "embedding"


class ARM(ERM):
    """Adaptive risk minimisation (Zhang et al., 2021): the encoder also sees a summary of the domain."""

    name = "arm"
    context = "input"
