"""A sweep, which is one comparison within an experiment."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from torch import nn

from elsewhere.core.seeds import generator
from elsewhere.core.settings import OneOf
from elsewhere.core.types import AnyPath
from elsewhere.data.benchmarks import BENCHMARKS, benchmark
from elsewhere.data.dataset import Data
from elsewhere.neural.methods import Method
from elsewhere.research.paper_variants import bottleneck
from elsewhere.study.design.folds import LEAVE_ONE_OUT, TRAINING_DOMAIN
from elsewhere.study.design.options import Options
from elsewhere.study.execution.trials import Candidate
from elsewhere.study.search.plan import Plan
from elsewhere.study.search.selection import Field

SMOKE_ROWS = 40


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """Some methods on one benchmark, under one protocol. A field that `compare` has too means the same.

    Attributes:
        options: the benchmark's.
        most_rows: keep no more of each domain.
        trials: the most for a method. One with a grid of fewer points, or nothing to search, has fewer.
        unsearched: the methods that have their first trial alone.
        searched: how many seeds run all the trials. The best on average is then chosen for all seeds. With 0,
            each seed has its own draws and its own choice, as in DomainBed.
        generated: use a stand-in for the benchmark's images.
    """

    benchmark: str
    methods: Mapping[str, Method]
    settings: Mapping[str, object]
    encoder: str
    trials: int
    seeds: int
    searched: int = 0
    unsearched: tuple[str, ...] = ()
    test_domains: tuple[str, ...] = ()
    options: Mapping[str, int] = field(default_factory=dict)
    most_rows: int | None = None
    finetune: str | None = None
    metric: str = "accuracy"
    selection: str = TRAINING_DOMAIN
    probes_entropy: bool = False
    generated: bool = False

    @property
    def redraws(self) -> bool:
        """Return whether each seed draws the data anew, as it does for benchmarks that need no files."""
        return BENCHMARKS[self.benchmark].stand_in is None

    def capped(self, seeds: int | None = None, trials: int | None = None) -> "Sweep":
        """Return the sweep with at most so many seeds and trials."""
        seeds, trials = min(self.seeds, seeds or self.seeds), min(self.trials, trials or self.trials)
        return replace(self, seeds=seeds, trials=trials, searched=min(self.searched, seeds))

    def smoke(self) -> "Sweep":
        """Return the smallest form of the sweep that still takes every path through the code."""
        small = {"steps": 2, "checkpoints": 1 + self.probes_entropy}
        small |= {} if self.redraws else {"batch_size": 12}
        return replace(
            self,
            settings={**self.settings, **small},
            encoder="bare-cnn" if self.finetune else self.encoder,
            finetune=None,
            trials=min(self.trials, 2),
            seeds=2 if self.searched else 1,
            searched=min(self.searched, 1),
            options={**self.options, "rows": SMOKE_ROWS} if self.redraws else self.options,
            generated=True,
        )

    def data(self, data_dir: AnyPath | None, seed: int, progress: bool) -> Data:
        """Return the sweep's benchmark, or its generated stand-in."""
        if self.generated and (stand_in := BENCHMARKS[self.benchmark].stand_in):
            return stand_in(False, **self.options)
        data = benchmark(self.benchmark, data_dir=data_dir, seed=seed, progress=progress, **self.options)
        return data if self.most_rows is None else thinned(data, self.most_rows)

    def plan(self, data: Data, seed: int, encoder: nn.Module | None = None) -> Plan:
        """Return the plan that runs the sweep on some data. `encoder` stands in for a pretrained network."""
        # Holding out every pair of many domains would take a smoke test minutes.
        is_abridged = self.generated and self.selection == LEAVE_ONE_OUT and len(data.domains) > 3
        options = Options(
            methods=self.methods,
            metric=self.metric,
            selection=self.selection,
            test_domains=data.domains[:1] if is_abridged else self.test_domains,
            trials=self.trials,
            repeats=self.seeds,
            seed=seed,
            settings=self.settings,
            encoder=encoder or self.encoder,
            finetune=None if encoder else self.finetune,
            keep_samples=False,
            domainbed_framing=bool(self.finetune) and not self.generated,
        )
        return replace(Plan.of(data, options), stages=(), probe=bottleneck if self.probes_entropy else None)

    def entrants(self, plan: Plan) -> Field:
        """Return the candidates of each fold, for the seeds that search."""
        sizes = {entry.name: _distinct(entry, self.trials) for entry in plan.methods}
        sizes |= dict.fromkeys(self.unsearched, 1)
        draws = plan.candidates[:1] * self.searched or plan.candidates
        return {
            (fold.held_out, repeat): {name: search[: sizes[name]] for name, search in searches.items()}
            for repeat, searches in enumerate(draws)
            for fold in plan.folds.tests
        }


def _distinct(entry: Candidate, trials: int) -> int:
    """Return how many different trials a method's search has."""
    sizes = (len(of.options) if isinstance(of, OneOf) else trials for of in entry.learner.searches().values())
    return max(sizes, default=1)


def thinned(data: Data, most: int) -> Data:
    """Return the data with a random sample of at most `most` rows from each domain."""
    rng = generator(0, "thinning")
    rows = np.sort(np.concatenate([rng.permutation(data.rows_of((name,)))[:most] for name in data.domains]))
    return data.take(rows)
