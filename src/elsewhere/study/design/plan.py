"""Everything that decides a study's results, settled before any training.

Refusing, before any training, a plan that leaves some run without the rows that it needs.

What tells one study from another, for its run folder and for its trials' keys.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from typing import Self

from elsewhere.core.durations import Duration, as_seconds
from elsewhere.core.errors import InputError, listing, require_count
from elsewhere.core.files import FORMAT
from elsewhere.core.privacy import FEWEST_PEOPLE
from elsewhere.core.seeds import derive, digest
from elsewhere.core.types import Json
from elsewhere.data.dataset import Data
from elsewhere.data.reading import as_regression
from elsewhere.data.splits import split
from elsewhere.data.tables.kinds import SIGNAL
from elsewhere.features.encoder_choice import Encoder
from elsewhere.features.encoding import Encoding
from elsewhere.features.examples import SMALL_ENCODERS, Problem, View
from elsewhere.learners import Learner
from elsewhere.model.stages import STAGES, Bounds, Calibration, Stage, Threshold
from elsewhere.study.design.folds import (
    LEAVE_ONE_OUT,
    ORACLE,
    Fold,
    Folds,
    choose_selection,
    order_of,
    require_possible,
)
from elsewhere.study.design.links import Links
from elsewhere.study.design.protocol import DOMAINBED
from elsewhere.study.design.splitter import Splitter
from elsewhere.study.execution.prepared import PreparedSplit, Probe
from elsewhere.study.execution.trials import Candidate, Split, Trial
from elsewhere.study.search.candidates import Methods, resolve
from elsewhere.study.search.selection import Field, Selector
from elsewhere.targets.metrics import METRICS, Metric, metric_for, telling_metric


def require_feasible(plan: "Plan") -> None:
    require_possible(plan.selection, plan.folds)
    _require_enough_groups(plan)
    _require_rows_beyond_links(plan)
    _require_validation_rows(plan)


def _require_enough_groups(plan: "Plan") -> None:
    """Refuse groups so few that a model of them would be about single people."""
    data = plan.data
    if data.group is not None and (count := data.subject.max() + 1) < FEWEST_PEOPLE:
        raise InputError(
            f"There are only {count} groups, and whatever a model keeps must rest on {FEWEST_PEOPLE} or "
            "more. If they are not people, use --group none."
        )


def _require_rows_beyond_links(plan: "Plan") -> None:
    """Refuse a study in which holding out groups or the future leaves some run nothing to train on."""
    links, time = plan.links, plan.data.time
    if not links.exist:
        return
    tests = [fold.held_out for fold in plan.folds.tests]
    inner = [fold.held_out for each in plan.folds.choices for fold in plan.selector.evidence(each)[1]]
    for held_out in dict.fromkeys([*tests, *inner]):
        if all(len(links.training(held_out, turn)) for turn in range(len(plan.candidates))):
            continue
        if held_out not in tests:
            fix = "Use --selection training-domain, which holds out less."
        elif time:
            fix = "If the domains follow each other, use --ordered. To ignore the time, use --time none."
        else:
            fix = "There are too few groups to hold some out. To ignore them, use --group none."
        linked = f"the later rows of {time.name!r}" if time else "their groups"
        raise InputError(
            f"Holding out {listing(held_out, 6)} with {linked} leaves nothing to train on. {fix}"
        )


def _require_validation_rows(plan: "Plan") -> None:
    """Refuse a search that would have nothing to choose by."""
    if plan.selection == LEAVE_ONE_OUT:
        return
    if plan.selection == ORACLE:
        judged = [fold.scored for fold in plan.folds.tests]
    else:
        judged = [plan.folds.training(held_out) for held_out in plan.folds.choices]
    for domains in judged:
        if len(split(plan.data, plan.data.rows_of(domains), plan.seed_of(0))[1]) == 0:
            raise InputError(
                f"No rows of {listing(domains)} can be set aside for validation: a class needs more than "
                "one distinct row or --group. Add rows, or use --selection leave-one-out."
            )


def identity_of(plan: "Plan") -> Json:
    """What the trials of one run folder have in common."""
    time = plan.data.time
    unusual = {
        "criterion": None if plan.metric.decides else plan.metric.criterion(plan.data.target).name,
        "time": time and hashlib.sha256(time.values.tobytes()).hexdigest(),
        "copies": plan.data.copies is not None and plan.links.shares_groups,
        "folds": "one at a time" if plan.folds.singly else None,
        "protocol": DOMAINBED if plan.problem.as_domainbed else None,
    }
    return {
        "data": plan.data.fingerprint,
        "metric": plan.metric.name,
        "selection": plan.selection,
        "test domains": list(plan.folds.scored),
        "order": [list(group) for group in plan.folds.groups] if plan.folds.ordered else None,
        "encoder": plan.encoding.identity,
        "seed": plan.seed,
    } | {name: value for name, value in unusual.items() if value}


def claim_of(plan: "Plan") -> Json:
    """What a run folder must agree with, for this study to go on there."""
    fixed = {entry.name: entry.learner.given() for entry in plan.methods}
    if plan.blend:
        fixed[plan.blend] = {}
    size = {"trials": plan.trials_asked_for, "repeats": plan.repeats, "seconds": plan.budget}
    claim: Json = {"study": identity_of(plan), "fixed": fixed, "size": size}
    return claim if plan.folds.has_final else claim | {"refit": False}


def origin_of(plan: "Plan") -> str:
    """What all trials' keys share. A split's rows depend on the other tests only through links."""
    of_the_tests = () if plan.links.exist else ("selection", "test domains", "folds")
    return digest(
        {name: value for name, value in identity_of(plan).items() if name not in of_the_tests},
        plan.folds.reserved,
        plan.encoding.sources,
        version("elsewhere"),
        FORMAT,
        plan.keeps_samples,
        bool(plan.probe),
    )


TRIALS, MOST_TRIALS = 8, 64  # by default, and with time to spare
# For an ensemble, every checkpoint may keep its predictions. Past this many, it is no longer the default.
MOST_KEPT_PREDICTIONS = 100_000
MOST_CROSS_VALIDATED_ROWS, MOST_JUDGING_ROWS = 20_000, 200_000
MOST_GROUPS_FOR_STAGES = 4  # with more, whoever declines leave-one-out selection wants to save time
MOST_HELD_OUT_PREDICTIONS = 20_000_000  # rows times classes; every method's are in memory at once


@dataclass(frozen=True)
class Plan:
    """A study's options, checked and with their defaults filled in.

    Attributes:
        methods: the first trial of each method.
        blend: the name of the methods' blend, if there is one.
        trials: the size of each search. A budget may not reach them all. Each view gets at least one.
        stages: those that follow the ensemble, yet to be fitted.
        is_open_ended: whether the budget alone limits the trials, since no number was asked for.
        keeps_samples: whether trials keep outputs for inner predictions, which no experiment needs.
        probe: a further measurement at each checkpoint.
        test_curves: whether the test domains' scores at every checkpoint are wanted.
        precision: what `precision=auto` stands for.
    """

    encoding: Encoding
    methods: list[Candidate]
    blend: str | None
    folds: Folds
    metric: Metric
    selection: str
    trials: int
    repeats: int
    seed: int
    budget: float | None
    stages: tuple[Stage, ...]
    is_open_ended: bool = False
    keeps_samples: bool = True
    probe: Probe | None = None
    test_curves: bool = False
    precision: str = "full"

    @classmethod
    def of(
        cls,
        data: Data,
        *,
        methods: "Methods | None",
        metric: str | None,
        selection: str | None,
        trials: int | None,
        seed: int,
        steps: int | None,
        settings: Mapping[str, object] | None,
        encoder: Encoder,
        finetune: str | None = None,
        image_size: int | None = None,
        repeats: int = 1,
        budget: Duration | None = None,
        ordered: bool | Sequence[str] | None = False,
        one_at_a_time: bool = False,
        threshold: float | str | None = None,
        refit: bool = True,
        test_domains: Sequence[str] | None,
    ) -> Self:
        """Check a user's options, and fill in the defaults. With `test_domains=None`, nothing is tested."""
        is_open_ended = trials is None and budget is not None
        if trials is None:
            trials = MOST_TRIALS if is_open_ended else TRIALS
        require_count("trials", trials)
        require_count("repeats", repeats)
        require_count("seed", seed, at_least=0)
        if data.task_is_a_guess and str(metric) in METRICS and METRICS[str(metric)].task == "regression":
            data = as_regression(data)
        order = order_of(data, ordered)
        if data.time and data.time.is_inferred and (order or data.protocol):
            data = replace(data, time=None)  # the design that the user has asked for comes first
        encoding = Encoding.of(data, encoder, finetune, image_size)
        if steps is not None:
            require_count("steps", steps)
        if order and data.time:
            raise InputError(
                "--ordered is for domains that follow each other, and --time for domains that are side by "
                "side in time. Use one of them."
            )
        selection = choose_selection(data, selection, bool(order))
        folds = Folds.in_time(data, test_domains, order, selection) if order else Folds.of(data, test_domains)
        candidates, blend = resolve(methods, _problems(encoding), steps, settings or {})
        if any(each.learner.changes_inputs for each in candidates) and data.schema.columns_of(SIGNAL):
            encoding = encoding.with_plain_signals()
            candidates, blend = resolve(methods, _problems(encoding), steps, settings or {})
        plan = cls(
            encoding,
            candidates,
            blend,
            replace(folds.one_at_a_time() if one_at_a_time else folds, has_final=refit),
            _metric(data, metric),
            selection,
            max(int(trials), *(1 + len(each.other_views) for each in candidates)),
            int(repeats),
            int(seed),
            None if budget is None else as_seconds(budget),
            _stages(data, _metric(data, metric), threshold),
            is_open_ended,
        )
        require_feasible(plan)
        return plan

    @property
    def data(self) -> Data:
        return self.encoding.data

    @cached_property
    def problems(self) -> dict[View, Problem]:
        return {problem.view: problem for problem in _problems(self.encoding)}

    @property
    def problem(self) -> Problem:
        """That of the fullest view."""
        return next(iter(self.problems.values()))

    @property
    def selector(self) -> Selector:
        return Selector(self.folds, self.metric, self.selection)

    @cached_property
    def links(self) -> Links:
        return Links(self.data, self.folds, self.seed)

    @cached_property
    def splitter(self) -> Splitter:
        return Splitter(
            self.data,
            self.encoding,
            self.folds,
            self.links,
            self.metric,
            tests_throughout=self.tests_throughout,
            refits_for_tests=self.refits_for_tests,
            most_judging_rows=MOST_JUDGING_ROWS if self.judges_on_samples else None,
            keeps_samples=self.keeps_samples,
            cross_validates=self.cross_validates,
            probe=self.probe,
        )

    @property
    def tests_throughout(self) -> bool:
        """Whether held-out domains are scored at every checkpoint. Every selection rule can use such runs."""
        return self.selection == LEAVE_ONE_OUT or self.test_curves or self.problem.as_domainbed

    def embed(self, device: str, ray: str | None, progress: bool) -> None:
        """Take the featurizers' slow step now. With `ray`, the device is the cluster's and not ours."""
        self.splitter.embed("auto" if ray else str(device), progress)

    def prepare(self, split: Split, form: str, view: View = ()) -> PreparedSplit:
        return self.splitter.prepare(split, self.seed_of(split.repeat), form, view)

    def seed_of(self, turn: int) -> int:
        return derive(self.seed, "repeat", turn // self.links.passes)

    def turns(self, repeat: int) -> range:
        """The numbers that a repeat's trials have in its place: one for each pass over the folds."""
        return range(repeat * self.links.passes, (repeat + 1) * self.links.passes)

    def n_rows(self, split: Split) -> int:
        """How many rows it has for training and validation."""
        if self.links.exist:
            return len(self.links.training(split.held_out, split.repeat))
        return len(self.data) - sum(self.data.sizes[name] for name in split.held_out)

    @property
    def cross_validates(self) -> bool:
        """Whether the data and the network are small enough for the random split to score every row."""
        is_small = len(self.data) <= MOST_CROSS_VALIDATED_ROWS and self.problem.can_ensemble
        return is_small and self.problem.encoder in SMALL_ENCODERS

    @property
    def keeps_predictions(self) -> bool:
        """Whether the data is small enough to give every method's held-out predictions."""
        values = len(self.data) * max(len(self.data.target.classes), 1)
        return self.keeps_samples and values <= MOST_HELD_OUT_PREDICTIONS

    @property
    def refits_for_tests(self) -> bool:
        """Whether a fold's choices are trained again, on all its training rows, before they are tested.

        That is how the saved model is made. Leave-one-out selection has no use for validation rows, and
        with a small network it costs little.
        """
        is_cheap = self.problem.encoder in SMALL_ENCODERS
        return self.selection == LEAVE_ONE_OUT and is_cheap and not self.data.protocol

    @property
    def judges_on_samples(self) -> bool:
        """Whether the search trains on a sample, to keep to a budget. What is tested or saved never does."""
        return self.budget is not None and self.refits_for_tests and len(self.data) > MOST_JUDGING_ROWS

    def growth(self, split: Split) -> float:
        """At most how many times as long a fit on this split takes as one of the search."""
        if self.judges_on_samples and not self.splitter.is_inner(split):
            return max(self.n_rows(split) / MOST_JUDGING_ROWS, 1)
        return 2 if split.refit else 1

    @cached_property
    def folds_for_stages(self) -> list[Fold]:
        """Those that the saved model's members are trained on as well, to give its stages held-out domains.

        Two or three domains are too few for leave-one-out selection, which has such runs anyway. Yet
        validation rows would hide how far domains differ.
        """
        reserved = self.folds.reserved
        is_cheap = self.problem.encoder in SMALL_ENCODERS and self.budget is None and not self.data.protocol
        if self.selection == LEAVE_ONE_OUT or not is_cheap or len(self.folds.groups) > MOST_GROUPS_FOR_STAGES:
            return []
        return [fold for fold in self.folds.inner(reserved) if self.n_rows(Split(fold.held_out, 0))]

    @property
    def names(self) -> list[str]:
        """Of the rows of the table."""
        return [entry.name for entry in self.methods] + ([self.blend] if self.blend else [])

    @cached_property
    def candidates(self) -> list[dict[str, list[Candidate]]]:
        """For each turn, each method's search."""
        seeds = map(self.seed_of, range(self.repeats * self.links.passes))
        return [
            {
                entry.name: [each.in_precision(self.precision) for each in entry.search(seed, self.trials)]
                for entry in self.methods
            }
            for seed in seeds
        ]

    @property
    def entrants(self) -> Field:
        """All the candidates, for every fold of every repeat and for the final choice."""
        tests = [fold.held_out for fold in self.folds.tests]
        return {
            (held_out, repeat): searches
            for repeat, searches in enumerate(self.candidates)
            for held_out in (tests if repeat else self.folds.choices)
        }

    @cached_property
    def last_checkpoint(self) -> int:
        """A trial with fewer checkpoints stands still at its own last one."""
        return max(learner.n_checkpoints for learner in self._learners) - 1

    @cached_property
    def largest_ensemble(self) -> int:
        return min(max(learner.ensemble_size for learner in self._learners), self.trials)

    @property
    def _learners(self) -> list[Learner]:
        return [c.learner for repeat in self.candidates for search in repeat.values() for c in search]

    @property
    def trials_asked_for(self) -> int:
        """Under a budget alone, any beyond the usual number are a bonus."""
        return TRIALS if self.is_open_ended else self.trials

    @cached_property
    def _origin(self) -> str:
        return origin_of(self)

    def key(self, trial: Trial) -> str:
        """Equal keys mean equal results."""
        return self._key(trial, self.tests_throughout)

    def keys(self, trial: Trial) -> list[str]:
        """Its `key`, and that of the same training with scores at every checkpoint."""
        return [self.key(trial)] if self.tests_throughout else [self.key(trial), self._key(trial, True)]

    def _key(self, trial: Trial, tests_throughout: bool) -> str:
        candidate, learner = trial.candidate, trial.candidate.learner
        method = candidate.name, learner.code, learner.values(), candidate.number, candidate.view
        is_tested = bool(trial.held_out) and not trial.refit
        scoring = self.keeps_whole(trial), self.splitter.is_inner(trial.split), tests_throughout and is_tested
        key = digest(self._origin, method, trial.split, scoring)
        return digest(key, MOST_JUDGING_ROWS) if self.splitter.is_sampled(trial.split) else key

    def keeps_whole(self, trial: Trial) -> bool:
        """Whether it keeps its outputs for every row of a test domain. In large data, only if needed.

        An ensemble's search of one trial needs them too, since more may be added.
        """
        if (self.keeps_samples and self.problem.can_ensemble) or trial.refit:
            return True
        first = next(entry.learner for entry in self.methods if entry.name == trial.candidate.name)
        is_needed = bool(self.keeps_predictions or self.stages or self.blend) and not self.refits_for_tests
        return is_needed or first.ensemble_size > 1 or "ensemble" in first.searches()


def _problems(encoding: Encoding) -> list[Problem]:
    data = encoding.data
    return encoding.problems(
        can_ensemble=len(data) * max(len(data.target.classes), 1) <= MOST_KEPT_PREDICTIONS
    )


def _metric(data: Data, name: str | None) -> Metric:
    """Return the named metric, which makes the choices, or a default that can tell a model from a constant.

    The default for classes is only reported, and log-loss decides. A benchmark keeps its published protocol.
    """
    if name is not None or not data.target.classes or data.protocol is not None:
        return metric_for(data.target, name)
    return replace(telling_metric(data.class_counts), decides=False)


def _stages(data: Data, metric: Metric, threshold: float | str | None) -> tuple[Stage, ...]:
    """A benchmark's protocol has no calibration. Decisions that the search has chosen by are left alone."""
    stages = [stage for stage in STAGES if stage.suits(data.target)]
    if data.target.classes and not data.protocol:
        stages.append(Calibration(keeps_decisions=metric.decides and metric.of_labels and threshold is None))
    if not (data.target.classes or data.protocol):
        stages.append(Bounds())
    return (*stages, *([] if threshold is None else [Threshold.parse(threshold, data.target)]))
