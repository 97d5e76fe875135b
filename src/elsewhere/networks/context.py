"""What ARM and MTL add to a network: a summary of the rows of a domain, which each row is shown.

Their papers join the summary to the row. Here it is added, so that a pretrained encoder keeps its shape. It
starts at zero, so the network starts as ERM's.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from torch import Tensor, nn

# From values `[n, ...]` to the mean of each row's domain, as `[n, ...]` or `[1, ...]`.
Pool: TypeAlias = Callable[[Tensor], Tensor]

CHANNELS, UNITS = 16, 64


def over_all_rows(values: Tensor) -> Tensor:
    return values.mean(0, keepdim=True)


class Context(nn.Module):
    """None: each row is predicted alone."""

    def __init__(self, shape: Sequence[int], width: int) -> None:
        super().__init__()

    def before(self, x: Tensor, pool: Pool) -> Tensor:
        return x

    def after(self, z: Tensor, pool: Pool) -> Tensor:
        return z


class MeanEmbedding(Context):
    """The domain's mean z. Under a linear head, adding a linear map of it is the same as joining it."""

    def __init__(self, shape: Sequence[int], width: int) -> None:
        super().__init__(shape, width)
        self.mix = nn.Linear(width, width, bias=False)
        nn.init.zeros_(self.mix.weight)

    def after(self, z: Tensor, pool: Pool) -> Tensor:
        shown: Tensor = z + self.mix(pool(z))
        return shown


class InputContext(Context):
    """The domain's mean output of a small network, in the shape of an input."""

    def __init__(self, shape: Sequence[int], width: int) -> None:
        super().__init__(shape, width)
        layers: list[nn.Module]
        if len(shape) == 3:
            layers = [
                nn.Conv2d(shape[0], CHANNELS, 3, padding=1),
                nn.Conv2d(CHANNELS, shape[0], 3, padding=1),
            ]
        else:
            layers = [nn.Linear(shape[-1], UNITS), nn.Linear(UNITS, shape[-1])]
        for weight in layers[1].parameters():
            nn.init.zeros_(weight)
        self.layers = nn.Sequential(layers[0], nn.ReLU(), layers[1])

    def before(self, x: Tensor, pool: Pool) -> Tensor:
        return x + pool(self.layers(x))


CONTEXTS: dict[str, type[Context]] = {"none": Context, "embedding": MeanEmbedding, "input": InputContext}
