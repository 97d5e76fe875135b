"""From the methods and settings that a user names to the first trial of each method's search."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

from elsewhere.core.errors import InputError, unknown
from elsewhere.core.settings import Settings
from elsewhere.core.spelling import option
from elsewhere.features.examples import ACTIVATIONS, BASELINES, NETWORKS, PIPELINES, PIXELS, TABLE, Problem
from elsewhere.learners import Constant, Learner, registry
from elsewhere.study.design.options import Methods, Options
from elsewhere.study.execution.trials import Candidate

RESERVED_NAME, BLEND = "recommended", "blend"
USUAL_NETWORKS = ("erm", "iib", "twins-erm")
DRAWS = 32  # enough to meet each choice of a searched setting
MOST_CLASSES_FOR_TREES = 100


def first_trials(options: Options, problems: Sequence[Problem]) -> tuple[list[Candidate], str | None]:
    """Return the first trial of each method, and the name of their blend if there is one.

    A method that cannot run is refused, or under `all` it is left out with a warning.

    Args:
        options: the study's, which name the methods and fix their settings.
        problems: one for each view of the inputs, the fullest first.
    """
    methods = _default_methods(options, problems[0]) if options.methods is None else options.methods
    learners, blend = _learners(methods, problems[0], options.steps)
    if not learners:  # a blend alone is a blend of the default methods
        learners, _ = _learners(_default_methods(options, problems[0]), problems[0], options.steps)
    candidates = []
    for name, learner in _with_settings(learners, options.settings or {}).items():
        own = _problems_for(learner, problems)
        trials = Candidate(name, learner).search(0, DRAWS)
        obstacle = next((each for trial in trials for each in trial.learner.obstacles(own[0])), None)
        if obstacle is None:
            first, *others = (Candidate(name, learner.adapted_to(each), view=each.view) for each in own)
            candidates.append(replace(first, other_views=tuple(others)))
        elif methods in ("all", ["all"]):
            warnings.warn(f"Left out: {name} {obstacle}", stacklevel=4)
        else:
            raise InputError(f"{name} {obstacle}")
    if not candidates:
        raise InputError("No method can run with these settings.")
    return candidates, blend


def built_in() -> dict[str, type[Settings]]:
    """Return every method that has a name, after registering the networks. This imports PyTorch."""
    from elsewhere.neural.methods import METHODS, Method
    from elsewhere.neural.neural_learner import NeuralLearner

    registry.register(Method, NeuralLearner.of, METHODS)
    return registry.BY_NAME


def _default_methods(options: Options, problem: Problem) -> tuple[str, ...]:
    if problem.inputs in (PIXELS, ACTIVATIONS) or problem.fine_tunes or options.domainbed_recipe:
        return "constant", *USUAL_NETWORKS
    if (count := problem.target.width) <= MOST_CLASSES_FOR_TREES:
        return "constant", "linear", "trees", "forest", "kernel", *USUAL_NETWORKS, BLEND
    warnings.warn(
        f"Left out: trees, forest and kernel, which are slow with {count:,} classes. "
        f"To run them all the same, name them in {option('methods')}.",
        stacklevel=5,
    )
    return "constant", "linear", *USUAL_NETWORKS, BLEND


def _learners(methods: Methods, problem: Problem, steps: int | None) -> tuple[dict[str, Learner], str | None]:
    """Return the learners by their names, and the name of the blend if it is among the methods."""
    learners: dict[str, Learner] = {}
    blend = None
    for given_name, method in _listed(methods):
        is_blend = isinstance(method, str) and method.lower() == BLEND
        name, learner = (BLEND, None) if is_blend else registry.learner_for(method, problem, steps, built_in)
        name = given_name or name
        if name in (*learners, blend) or (is_blend and blend):
            raise InputError(f"{name} is listed twice. In Python, a dict can give each its own name.")
        if name == RESERVED_NAME:
            raise InputError(f"{RESERVED_NAME!r} names the whole procedure. Give the method another name.")
        if learner is None:
            blend = name
        else:
            learners[name] = learner
    if not (learners or blend):
        raise InputError("Name at least one method. See: elsewhere list methods")
    return learners, blend


def _listed(methods: Methods) -> list[tuple[str | None, object]]:
    """Return each method, with the name that the user gave it if any."""
    if isinstance(methods, Mapping):
        return [(str(name), method) for name, method in methods.items()]
    if isinstance(methods, str):
        methods = [name.strip() for name in methods.split(",") if name.strip()]
    listed = list(methods) if isinstance(methods, Sequence) else [methods]
    return [(None, method) for method in ([*built_in(), BLEND] if listed == ["all"] else listed)]


def _with_settings(learners: dict[str, Learner], settings: Mapping[str, object]) -> dict[str, Learner]:
    """Return the learners with settings fixed. A bare `name` is for all, and `method.name` overrules it."""
    for path, value in sorted(settings.items(), key=lambda item: "." in item[0]):
        method, _, name = path.rpartition(".")
        name = name.replace("-", "_")
        if method and method not in learners:
            raise unknown(f"method in the setting {path}:", method, learners)
        meant = {method: learners[method]} if method else learners
        fixed = {key: each.fix({name: value}) for key, each in meant.items() if name in each.values()}
        if not fixed:
            known = sorted({setting for each in meant.values() for setting in each.values()})
            raise unknown(f"{method} setting".strip(), name, known)
        learners = learners | fixed
    return learners


def _problems_for(learner: Learner, problems: Sequence[Problem]) -> list[Problem]:
    """Return the problems of the views that a learner searches. A constant takes only the cheapest."""
    taker = PIPELINES if learner.form == TABLE else NETWORKS if learner.stepwise else BASELINES
    own = [problem for problem in problems if taker in problem.takers]
    return own[-1:] if isinstance(learner, Constant) else own
