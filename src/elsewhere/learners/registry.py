"""From a method as a user names it to its learner. PyTorch is imported only once a network is named."""

from typing import TYPE_CHECKING

from elsewhere.core.errors import InputError, unknown
from elsewhere.core.user_code import imported
from elsewhere.features.examples import Problem
from elsewhere.learners import BASELINES, Baseline, Learner

if TYPE_CHECKING:
    from elsewhere.neural.methods import Method


def built_in() -> "dict[str, type[Baseline] | type[Method]]":
    """Every method that can be asked for by its name."""
    from elsewhere.neural.methods import METHODS

    return {kind.name: kind for kind in BASELINES} | {kind.name: kind for kind in METHODS}


def learner_for(method: object, problem: Problem, steps: int | None) -> tuple[str, Learner]:
    """The name and learner of a method, which is given by its name, `file.py:Name`, its class or an object.

    `steps`, if given, is fixed for a network.
    """
    called = method.rpartition(":")[2] if isinstance(method, str) else None
    if isinstance(method, str):
        method = imported(method) if ":" in method else _by_name(method)
    if isinstance(method, type) and (issubclass(method, Baseline) or _is_an_estimator(method)):
        method = method()
    if isinstance(method, Baseline):
        return method.name, method
    if _is_an_estimator(method):
        from elsewhere.learners.scikit import Estimator

        return (called or type(method).__name__).lower(), Estimator(method)

    from elsewhere.neural.methods import Method
    from elsewhere.neural.neural_learner import NeuralLearner

    if isinstance(method, type) and issubclass(method, Method):
        method = method()
    if not isinstance(method, Method):
        raise InputError(
            f"A method is a name such as 'iib', an object such as IIB(), or an estimator, not {method!r}."
        )
    if type(method).loss is Method.loss:
        raise InputError(f"{type(method).__name__} needs a loss(self, step). See docs/own-method.md.")
    return method.name, NeuralLearner.of(method, problem, steps)


def _is_an_estimator(method: object) -> bool:
    return all(hasattr(method, name) for name in ("fit", "get_params"))


def _by_name(name: str) -> object:
    for kind in BASELINES:
        if kind.name == name.lower():
            return kind
    if name.lower() not in built_in():
        raise unknown("method", name, [*built_in(), "blend"])
    return built_in()[name.lower()]
