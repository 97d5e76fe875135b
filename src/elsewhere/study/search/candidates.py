"""From the methods and settings that a user names to the candidates that a search tries."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from elsewhere.core.errors import InputError, unknown
from elsewhere.features.examples import ACTIVATIONS, BASELINES, NETWORKS, PIPELINES, PIXELS, TABLE, Problem
from elsewhere.learners import Baseline, Constant, Learner
from elsewhere.learners.registry import built_in, learner_for
from elsewhere.study.execution.trials import Candidate

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from elsewhere.neural.methods import Method

AnyMethod: TypeAlias = "str | Method | type[Method] | Baseline | BaseEstimator"
Methods: TypeAlias = "AnyMethod | Sequence[AnyMethod] | Mapping[str, AnyMethod]"

RESERVED_NAME, BLEND = "recommended", "blend"
DRAWS = 32  # enough to meet each option of a searched setting
MOST_CLASSES_FOR_TREES = 100


def resolve(
    methods: "Methods | None", problems: Sequence[Problem], steps: int | None, settings: Mapping[str, object]
) -> tuple[list[Candidate], str | None]:
    """The first trial of each method, and the name of their blend if there is one.

    A method that cannot run is refused, or under `all` left out.
    """
    named, blend = _named(_default_methods(problems[0]) if methods is None else methods, problems[0], steps)
    candidates = []
    for name, learner in _with_settings(named, settings).items():
        own = _problems_for(learner, problems)
        trials = Candidate(name, learner).search(0, DRAWS)
        reason = next((reason for trial in trials for reason in trial.learner.obstacles(own[0])), None)
        if reason is None:
            first, *others = (Candidate(name, learner.adapted_to(each), view=each.view) for each in own)
            candidates.append(replace(first, other_views=tuple(others)))
        elif methods in ("all", ["all"]):
            warnings.warn(f"Left out: {name} {reason}", stacklevel=4)
        else:
            raise InputError(f"{name} {reason}")
    if not candidates:
        raise InputError("No method can run with these settings.")
    return candidates, blend


def _problems_for(learner: Learner, problems: Sequence[Problem]) -> list[Problem]:
    """The views that it searches. A constant needs one, and the last is the cheapest."""
    taker = NETWORKS if learner.stepwise else BASELINES
    if learner.form == TABLE:
        taker = PIPELINES
    own = [problem for problem in problems if taker in problem.takers]
    return own[-1:] if isinstance(learner, Constant) else own


def _default_methods(problem: Problem) -> tuple[str, ...]:
    if problem.inputs in (PIXELS, ACTIVATIONS) or problem.fine_tunes or problem.as_domainbed:
        return "constant", "erm", "iib", "twins-erm"
    if len(problem.target.classes) <= MOST_CLASSES_FOR_TREES:
        return "constant", "linear", "trees", "forest", "kernel", "erm", "iib", "twins-erm", BLEND
    warnings.warn(
        f"Left out: trees, forest and kernel, which are slow with {len(problem.target.classes):,} classes. "
        "To run them all the same, name them in --methods.",
        stacklevel=5,
    )
    return "constant", "linear", "erm", "iib", "twins-erm", BLEND


def _named(methods: Methods, problem: Problem, steps: int | None) -> tuple[dict[str, Learner], str | None]:
    """The learners by their names, and the blend's name. A blend alone is of the default methods."""
    named: dict[str, Learner | None] = {}
    for given, method in _listed(methods):
        is_blend = isinstance(method, str) and method.lower() == BLEND
        name, learner = (BLEND, None) if is_blend else learner_for(method, problem, steps)
        if (name := given or name) in named or (is_blend and None in named.values()):
            raise InputError(f"{name} is listed twice. In Python, a dict can give each its own name.")
        named[name] = learner
    if not named:
        raise InputError("Name at least one method. See: elsewhere list methods")
    if RESERVED_NAME in named:
        raise InputError(f"{RESERVED_NAME!r} names the whole procedure. Give the method another name.")
    learners = {name: learner for name, learner in named.items() if learner is not None}
    blend = next((name for name in named if name not in learners), None)
    return learners or _named(_default_methods(problem), problem, steps)[0], blend


def _listed(methods: Methods) -> list[tuple[str | None, object]]:
    """Each method, with the name that the user gave it if any."""
    if isinstance(methods, Mapping):
        return [(str(name), method) for name, method in methods.items()]
    if isinstance(methods, str):
        methods = [name.strip() for name in methods.split(",") if name.strip()]
    listed = list(methods) if isinstance(methods, Sequence) else [methods]
    return [(None, method) for method in ([*built_in(), BLEND] if listed == ["all"] else listed)]


def _with_settings(learners: dict[str, Learner], settings: Mapping[str, object]) -> dict[str, Learner]:
    """Apply `method.name` to one method, and a bare `name` to all that have it."""
    if not isinstance(settings, Mapping):
        raise InputError(f"settings must be a dict such as {{'iib.compression': 1e-3}}, not {settings!r}.")
    for path, value in sorted(settings.items(), key=lambda item: "." in item[0]):
        owner, _, name = path.rpartition(".")
        name = name.replace("-", "_")
        if owner and owner not in learners:
            raise unknown(f"method in the setting {path}:", owner, learners)
        if owner and name not in learners[owner].values():
            raise unknown(f"{owner} setting", name, learners[owner].values())
        owners = [owner] if owner else [key for key, each in learners.items() if name in each.values()]
        if not owners:
            raise unknown(
                "setting", name, sorted({key for each in learners.values() for key in each.values()})
            )
        learners = learners | {key: learners[key].fix({name: value}) for key in owners}
    return learners
