"""What the dispatcher asks of an executor."""

from concurrent.futures import Future
from typing import Any, Self

import loky

from elsewhere.study.execution.prepared import PreparedSplit
from elsewhere.study.execution.units import Outcome, WorkUnit

CPU = "cpu"


class Executor:
    def __init__(self, places: dict[str, int]) -> None:
        self.places, self.cores = places, int(loky.cpu_count())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """Stop whatever still runs."""

    @property
    def uses_gpus(self) -> bool:
        return len(self.places) > 1

    def precision(self) -> str:
        """The fastest that networks can train in here."""
        if not self.uses_gpus:
            return "full"
        from elsewhere.tensors.devices import fastest_training

        return fastest_training([place for place in self.places if place != CPU])

    def slots(self) -> dict[str, int]:
        """How many units can run at once in each place: `cpu`, and the GPUs if networks train on those."""
        return self.places

    def share(self, prepared: PreparedSplit) -> Any:
        """Put a prepared split where workers can read it, for as long as the returned handle lives."""
        return prepared

    def submit(self, place: str, prepared: Any, unit: WorkUnit) -> Future[Outcome]:
        raise NotImplementedError

    def result(self, future: Future[Outcome]) -> Outcome:
        return future.result()
