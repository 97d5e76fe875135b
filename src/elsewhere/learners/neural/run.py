"""The training loop as a run, which can pause after any step and go on in another process."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

from elsewhere.core.examples import Predictor
from elsewhere.core.types import Json
from elsewhere.learners.base import Checkpoint, Run
from elsewhere.learners.neural.trainer import Training
from elsewhere.networks.fitted import FittedNetwork
from elsewhere.networks.network import build_network
from elsewhere.networks.table import TableNetwork, is_for_tables
from elsewhere.tensors.files import as_safetensors, parse_tensors
from elsewhere.tensors.threads import borrowed_generator


class NetworkRun(Run):
    def __init__(self, training: Training) -> None:
        self.training, self.step_seconds = training, training.step_seconds
        self.n_weights = training.stack.weights.shape[1]
        self.in_step = all(stops == training.stops[0] for stops in training.stops)

    @property
    def is_finished(self) -> bool:
        return self.training.progress == 1

    def progress(self, checkpoint: int) -> float:
        return self.training.step / self.training.step_of(checkpoint)

    def advance(self, deadline: float) -> list[Checkpoint]:
        return self.training.advance(deadline) or []

    def predictor(self, row: int) -> FittedNetwork:
        return self.training.now(row)

    def served(self, row: int) -> Predictor:
        fitted = self.predictor(row).on("cpu")
        if not is_for_tables(fitted.architecture):
            return fitted
        with borrowed_generator():
            as_built = build_network(fitted.architecture)
        if repr(fitted.network) != repr(as_built):  # a method's `parts` changed it
            return fitted
        return TableNetwork(
            fitted.architecture, {name: value.numpy() for name, value in fitted.state.items()}
        )

    def state(self, kept: Mapping[int, Predictor]) -> tuple[Json, bytes]:
        counters, tensors = self.training.state()
        for row, predictor in kept.items():
            assert isinstance(predictor, FittedNetwork)
            tensors |= {f"kept{row}.{name}": value for name, value in predictor.state.items()}
        towards = min(bisect_left(stops, self.training.step) for stops in self.training.stops)
        return counters | {"towards": towards}, as_safetensors(tensors)

    def restore(self, about: Json, content: bytes, rows: Sequence[int]) -> dict[int, Predictor]:
        tensors, kept = parse_tensors(content), dict[int, Predictor]()
        self.training.restore(about, tensors, rows)
        for row, prefix in enumerate(f"kept{earlier}." for earlier in rows):
            if state := {
                n.removeprefix(prefix): value for n, value in tensors.items() if n.startswith(prefix)
            }:
                kept[row] = self.training.fitted(state)
        return kept
