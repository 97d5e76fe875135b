"""The published searches, which differ from ours in their first trial or in their shape."""

from itertools import product
from typing import Any

from elsewhere.core.searches import From, Value


class Complement(From):
    """1 − u, for u from the range."""

    def draw(self, seed: int, name: str, trial: int) -> Value:
        return round(1 - float(super().draw(seed, name, trial)), 9)


class Odds(From):
    """a / (1 − a), for a = 1 − u. As IRM's `invariance`, it gives the loss (1 − a) · risk + a · penalty."""

    def draw(self, seed: int, name: str, trial: int) -> Value:
        return round(1 / float(super().draw(seed, name, trial)) - 1, 9)


def grid(**axes: list[Value]) -> dict[str, Any]:
    """Lists of options that go through every combination in step. The last setting changes fastest.

    >>> grid(a=[1, 2], b=[3, 4])
    {'a': [1, 1, 2, 2], 'b': [3, 4, 3, 4]}
    """
    return dict(zip(axes, map(list, zip(*product(*axes.values()), strict=True)), strict=True))
