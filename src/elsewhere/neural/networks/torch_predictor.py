"""A trained network as a predictor, in PyTorch."""

import copy
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from elsewhere.core.devices import borrowed_generator
from elsewhere.core.errors import InputError
from elsewhere.core.inputs import Inputs, taken
from elsewhere.core.loaders import chunk_size, chunks_on
from elsewhere.core.reproducibility import generator
from elsewhere.core.stored import WEIGHTS_FILE, Attachments
from elsewhere.core.torch_modules import OTHER_NETWORK, Portable, add_module, as_safetensors, parse_tensors
from elsewhere.core.types import Array, Json
from elsewhere.features.examples import CUSTOM
from elsewhere.learners import Predictor
from elsewhere.neural.networks.architecture import Architecture
from elsewhere.neural.networks.network import Network, Pool, build_network, over_all_rows, own_state

if TYPE_CHECKING:
    from elsewhere.core.onnx_graph import Graph

# Kept beside the networks, since a module that holds a lock can be neither copied nor pickled.
_LOCKS: WeakKeyDictionary[nn.Module, threading.Lock] = WeakKeyDictionary()


@dataclass(frozen=True)
class FittedNetwork(Predictor):
    """A network with the weights of one checkpoint.

    Attributes:
        network: the layers, which many checkpoints share. Their own weights are not used.
        state: the checkpoint's weights and buffers, which are swapped in for each call.
    """

    architecture: Architecture
    network: Network
    state: dict[str, Tensor]

    kind = "network"

    @property
    def adapts(self) -> bool:
        """Return whether the network has a context, and so looks at the other rows of a call."""
        return self.architecture.context != "none"

    def outputs(self, x: Inputs) -> Array:
        """Return the head's outputs `[rows, k]`."""
        return self._in_context(x, with_head=True)

    def z(self, x: Inputs) -> Array:
        """Return the head's input `[rows, width]`."""
        return self._in_context(x, with_head=False)

    def on(self, device: str) -> Self:
        """Return the predictor on a device. It is copied unless it is already there."""
        if next(iter(self.state.values())).device == torch.device(device):
            return self
        state = {name: value.to(device) for name, value in self.state.items()}
        return replace(self, network=copy.deepcopy(self.network).to(device), state=state)

    def onnx(self, graph: "Graph", x: str) -> str:
        """Add the network's operators with PyTorch's exporter."""
        network = copy.deepcopy(self.network)
        network.load_state_dict(self.state, strict=False)  # tied weights are stored once
        return graph.cast(add_module(graph, network, x, self.architecture.shape), np.float64)

    def dump(self, attachments: Attachments) -> Json:
        """Return the architecture, and attach the weights. A backbone's get their portable names."""
        encoder = self.network.encoder
        state = _renamed(self.state, encoder.to_stored) if isinstance(encoder, Portable) else self.state
        weights = attachments.add(WEIGHTS_FILE, as_safetensors(state))
        return {"architecture": self.architecture.dump(), "weights": weights}

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        """Build the network again, and refuse weights whose names or shapes do not fit it."""
        architecture = Architecture.restore(stored["architecture"])
        state = parse_tensors(attachments.files[stored["weights"]])
        with borrowed_generator():
            network = build_network(architecture, attachments.encoder)
        if isinstance(network.encoder, Portable):
            state = _renamed(state, network.encoder.from_stored)
        expected = {name: value.shape for name, value in own_state(network).items()}
        if {name: value.shape for name, value in state.items()} != expected:
            raise InputError(OTHER_NETWORK)
        return cls(architecture, network, state)

    def _in_context(self, x: Inputs, with_head: bool) -> Array:
        """Run the network with one context for all the rows, or one for each `context_rows` of them."""
        if not (size := self.architecture.context_rows):
            return self._apply(x, with_head, self._pool(x))
        order = generator(0, "context").permutation(len(x))  # rows often come class by class
        outputs: Array = self._apply(taken(x, order), with_head, over_all_rows, size)[order.argsort()]
        return outputs

    def _pool(self, x: Inputs) -> Pool:
        """Return a pool that gives the mean over all of x, so that neither order nor chunks matter.

        It finds that mean in a first pass over the rows.
        """
        if not (self.adapts and len(x)):
            return over_all_rows
        sums: list[Tensor] = []

        def add_up(values: Tensor) -> Tensor:
            sums[:] = [sum(sums, values.sum(0, keepdim=True).cpu().double())]
            return over_all_rows(values)

        self._apply(x, False, add_up)
        return lambda values: (sums[0] / len(x)).to(values)

    def _apply(self, x: Inputs, with_head: bool, pool: Pool, size: int = 0) -> Array:
        """Run the network on chunks of `size` rows, or of the size that suits the device.

        The results stay on the device until the end, so that a GPU never waits for the next chunk.
        """
        first = next(iter(self.state.values()))
        precision = torch.float64 if first.dtype == torch.float64 else torch.float32
        size = size or chunk_size(x.shape[1:], first.device)
        # Twice as fast for small CNNs, but a user's own layers may not expect it.
        channels_last = len(x.shape) == 4 and self.architecture.encoder != CUSTOM
        parts = []
        for rows in chunks_on(x, size, first.device):
            batch = rows.to(precision)
            batch = batch.contiguous(memory_format=torch.channels_last) if channels_last else batch
            parts.append(self._forward(batch, with_head, pool))
        return torch.cat(parts).cpu().numpy()

    def _forward(self, batch: Tensor, with_head: bool, pool: Pool) -> Tensor:
        """Run the network on one chunk.

        Threads take turns, since the weights are swapped into a shared network, and a layer may keep state.
        """
        with _LOCKS.setdefault(self.network, threading.Lock()), torch.no_grad():
            outputs: Tensor = functional_call(
                self.network.eval(), self.state, (batch, with_head, pool), tie_weights=self.network.is_tied
            )
        return outputs


def _renamed(
    state: dict[str, Tensor], rename: Callable[[Mapping[str, Tensor]], dict[str, Tensor]]
) -> dict[str, Tensor]:
    """Return a network's weights, with the encoder's renamed."""
    prefix = "encoder."
    own = {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
    rest = {name: value for name, value in state.items() if not name.startswith(prefix)}
    return {prefix + name: value for name, value in rename(own).items()} | rest
