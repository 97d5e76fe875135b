"""The one registry of methods, and the way from a method as a user gives it to its learner.

The baselines are always registered. The networks need PyTorch and lie in a layer above, so `study/`
registers them, and only once it meets a method that is not known here.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from elsewhere.core.errors import InputError, unknown
from elsewhere.core.settings import Settings
from elsewhere.core.user_code import imported
from elsewhere.features.examples import Problem
from elsewhere.learners.baseline import Baseline
from elsewhere.learners.forest import Forest
from elsewhere.learners.kernel import Kernel
from elsewhere.learners.learner import Learner
from elsewhere.learners.linear import Constant, Linear
from elsewhere.learners.scikit import Estimator
from elsewhere.learners.trees import Trees
from elsewhere.learners.twins_solved import TwinsSolved

# Makes the learner for a method and a problem, given a number of steps or None.
Maker: TypeAlias = Callable[[Any, Problem, int | None], Learner]

BY_NAME: dict[str, type[Settings]] = {}
_FAMILIES: dict[type, Maker] = {}


def register(family: type, make_learner: Maker, built_in: Iterable[Any]) -> None:
    """Accept every subclass of `family` as a method, and the `built_in` subclasses by their names too."""
    _FAMILIES[family] = make_learner
    BY_NAME.update({kind.name: kind for kind in built_in})


def learner_for(
    method: object, problem: Problem, steps: int | None, register_more: Callable[[], object]
) -> tuple[str, Learner]:
    """Return the name and the learner of a method.

    Args:
        method: a name, `file.py:Name`, a class or an object.
        problem: what is to be learnt.
        steps: the number of steps for a network, or None for its recipe's own.
        register_more: is called if the method is not known yet, to register the networks.
    """
    variable = None
    if isinstance(method, str) and ":" in method:
        variable, method = method.rpartition(":")[2], imported(method)
    elif isinstance(method, str):
        if method.lower() not in BY_NAME:
            register_more()
        if method.lower() not in BY_NAME:
            raise unknown("method", method, [*BY_NAME, "blend"])
        method = BY_NAME[method.lower()]
    kind = method if isinstance(method, type) else type(method)
    if hasattr(kind, "fit") and hasattr(kind, "get_params"):
        return (variable or kind.__name__).lower(), Estimator(_instance(method))
    if not issubclass(kind, tuple(_FAMILIES)):
        register_more()
    for family, make_learner in _FAMILIES.items():
        if issubclass(kind, family):
            instance = _instance(method)
            return instance.name, make_learner(instance, problem, steps)
    raise InputError(
        f"A method is a name such as 'iib', an object such as IIB(), or an estimator, not {method!r}."
    )


def _instance(method: object) -> Any:
    return method() if isinstance(method, type) else method


register(Baseline, lambda baseline, *_: baseline, [Constant, Linear, Trees, Forest, Kernel, TwinsSolved])
