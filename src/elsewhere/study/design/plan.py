# mypy: ignore-errors
"""SHIM: the old names, until their callers have moved."""

from operator import attrgetter

from elsewhere.study.design.options import Options
from elsewhere.study.design.splitter import Splitter
from elsewhere.study.search.plan import Plan as Plan
from elsewhere.study.search.workload import PlannedWork
from elsewhere.study.search.workload import identity_of as identity_of

for owner, names in {
    "design": "links seed_of turns n_rows seed repeats",
    "economy": "refits_for_tests keeps_predictions cross_validates",
    "options": "test_curves budget",
    "splitter": "prepare",
    "work": "key keys growth keeps_whole last_checkpoint",
}.items():
    for name in names.split():
        setattr(Plan, name, property(attrgetter(f"{owner}.{name}")))
Plan.work = property(
    lambda self: self.__dict__.get("_w") or self.__dict__.setdefault("_w", PlannedWork(self))
)
Plan.embed = lambda self, device, ray, progress: self.splitter.embed("auto" if ray else str(device), progress)
_of, _preprocessor = Plan.of, Splitter.preprocessor
Splitter.preprocessor = lambda self, of, seed=None: _preprocessor(self, of)
Splitter.random_parts = property(attrgetter("design.random_parts"))
Splitter.major_rows = lambda self, domains, seed: self.design.major_rows(
    domains, next(turn for turn in self.design.all_turns if self.design.seed_of(turn) == seed)
)


def _old_of(data, options=None, tests=True, **old):
    if options:
        return _of(data, options, tests=tests)
    return _of(data, Options(**{"ordered": False} | old), tests=old["test_domains"] is not None)


Plan.of = staticmethod(_old_of)
