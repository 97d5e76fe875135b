"""`Plan`: a study's options applied to its data, which settles every result before any training."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from elsewhere.core.errors import unknown
from elsewhere.data.dataset import Data
from elsewhere.data.reading import as_regression
from elsewhere.data.tables.kinds import SIGNAL
from elsewhere.features.encoding import Encoding
from elsewhere.features.examples import Problem, View
from elsewhere.model.stages import Stage, stages_for
from elsewhere.study.design.design import Design, folds_for, usual_selection
from elsewhere.study.design.economy import Economy, can_ensemble
from elsewhere.study.design.folds import Fold, Folds, order_of
from elsewhere.study.design.options import Options
from elsewhere.study.design.splitter import Splitter
from elsewhere.study.execution.prepared import Probe
from elsewhere.study.execution.trials import Candidate, Split
from elsewhere.study.search.candidates import first_trials
from elsewhere.study.search.selection import Field, Selector
from elsewhere.targets import Target
from elsewhere.targets.metrics import Groups, Metric


@dataclass(frozen=True)
class Plan:
    """What a study will train and score. Its parts derive from its fields, so `replace` gives a new study.

    Attributes:
        options: as they were given, with the presets of a protocol.
        encoding: the data, and how it reaches the learners.
        folds: which domains are held out.
        methods: the first trial of each method.
        blend: the name of the methods' blend, if there is one.
        metric: the score that is reported.
        selection: the rule that chooses among trials.
        stages: the stages that follow the ensemble, yet to be fitted.
        precision: what the setting `precision=auto` stands for.
        probe: a further measurement at each checkpoint.
    """

    options: Options
    encoding: Encoding
    folds: Folds
    methods: list[Candidate]
    blend: str | None
    metric: Metric
    selection: str
    stages: tuple[Stage, ...]
    precision: str = "full"
    probe: Probe | None = None

    @classmethod
    def of(cls, data: Data, options: Options, *, tests: bool = True) -> Self:
        """Check the options against the data, and fill in the defaults that depend on it.

        Without `tests`, no domain is held out for a score, and only the final model is planned.
        """
        options = options.with_presets(data)
        if data.task_is_a_guess and Target.task_scored_by(options.metric) == "regression":
            data = as_regression(data)
        order = order_of(data, options.ordered) if options.infer_time or options.ordered is not None else ()
        if data.time and data.time.is_inferred and (order or not options.infer_time):
            data = replace(data, time=None)  # the design that the user has asked for comes first
        selection = options.selection or usual_selection(data, order)
        folds = folds_for(data, options, order, selection)

        encoding = Encoding.of(
            data,
            options.encoder,
            options.finetune,
            options.image_size,
            domainbed_recipe=options.domainbed_recipe,
            domainbed_framing=options.domainbed_framing,
        )
        methods, blend = first_trials(options, encoding.problems(can_ensemble(data)))
        if any(each.learner.changes_inputs for each in methods) and data.schema.columns_of(SIGNAL):
            encoding = encoding.with_plain_signals()
            methods, blend = first_trials(options, encoding.problems(can_ensemble(data)))

        metric = _metric(data, options.metric)
        stages = stages_for(data.target, options.threshold, options.calibrate)
        folds = folds if tests else replace(folds, tests=())
        plan = cls(options, encoding, folds, methods, blend, metric, selection, stages)
        if options.save not in (None, *plan.names):
            raise unknown("method to save:", options.save, plan.names)
        plan.design.require_feasible(selection)
        return plan

    @property
    def data(self) -> Data:
        """Return the rows of the study."""
        return self.encoding.data

    @cached_property
    def design(self) -> Design:
        """Return which rows train and test."""
        return Design(self.data, self.folds, int(self.options.seed), int(self.options.repeats or 1))

    @cached_property
    def economy(self) -> Economy:
        """Return what the study can afford to train again, to score and to keep."""
        return Economy(self.options, self.design, self.problem, self.selection)

    @cached_property
    def splitter(self) -> Splitter:
        """Return what turns a split's rows into features."""
        return Splitter(self.design, self.economy, self.encoding, self.metric, self.probe)

    @property
    def selector(self) -> Selector:
        """Return what chooses among the trials."""
        return Selector(self.folds, self.metric, self.selection)

    @cached_property
    def problems(self) -> dict[View, Problem]:
        """Return what the learners are told about each view of the inputs."""
        return {problem.view: problem for problem in self.encoding.problems(can_ensemble(self.data))}

    @property
    def problem(self) -> Problem:
        """Return the problem for the view that uses every input."""
        return next(iter(self.problems.values()))

    @property
    def names(self) -> list[str]:
        """Return the names of the methods, including the blend."""
        return [entry.name for entry in self.methods] + ([self.blend] if self.blend else [])

    @property
    def trials(self) -> int:
        """Return the size of each method's search, which gives every view at least one trial."""
        return max(self.options.most_trials, *(1 + len(each.other_views) for each in self.methods))

    @cached_property
    def candidates(self) -> list[dict[str, list[Candidate]]]:
        """Return each method's search, for each turn."""
        return [
            {
                entry.name: [each.in_precision(self.precision) for each in entry.search(seed, self.trials)]
                for entry in self.methods
            }
            for seed in map(self.design.seed_of, self.design.all_turns)
        ]

    @property
    def entrants(self) -> Field:
        """Return all the candidates, for every fold of every turn and for the final choice."""
        tests = [fold.held_out for fold in self.folds.tests]
        return {
            (held_out, turn): searches
            for turn, searches in enumerate(self.candidates)
            for held_out in (tests if turn else self.folds.choices)
        }

    @cached_property
    def folds_for_stages(self) -> list[Fold]:
        """Return the further folds that give the saved model's stages held-out domains to be fitted on."""
        folds = self.folds.inner(self.folds.reserved) if self.economy.refits_for_stages else []
        return [fold for fold in folds if self.design.n_rows(Split(fold.held_out, 0))]


def _metric(data: Data, name: str | None) -> Metric:
    """Return the named metric, or a default that can tell a model from a constant."""
    if name is not None:
        return data.target.metric(name)
    return data.target.default_metric(data.y, Groups(data.domain, len(data.domains), data.weight))
