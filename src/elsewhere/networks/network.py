"""A network, the description that rebuilds it, and its fitted form."""

import copy
import math
import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.func import functional_call

from elsewhere.core.errors import InputError
from elsewhere.core.examples import WEIGHTS_FILE, as_floats
from elsewhere.core.streams import Inputs, chunks
from elsewhere.core.types import Array, Json
from elsewhere.networks import encoders
from elsewhere.networks.context import CONTEXTS, Context, Pool, over_all_rows
from elsewhere.networks.heads import make_head
from elsewhere.tensors.files import Portable, as_safetensors, parse_tensors
from elsewhere.tensors.threads import borrowed_generator

CUSTOM = "custom"
CHUNK_VALUES = 2**20
# Kept beside the networks, since a module that holds a lock can be neither copied nor pickled.
_LOCKS: WeakKeyDictionary[nn.Module, threading.Lock] = WeakKeyDictionary()


class Network(nn.Module):
    """`head(encoder(x))`. Every method trains one, and it is all that prediction needs."""

    def __init__(self, encoder: nn.Module, head: nn.Sequential, width: int, context: Context) -> None:
        super().__init__()
        self.encoder, self.head, self.width, self.context = encoder, head, width, context
        self.mixed = False

    @property
    def n_outputs(self) -> int:
        last = self.head[-1] if self.head else None
        return last.out_features if isinstance(last, nn.Linear) else self.width

    def encode(self, x: Tensor, pool: Pool = over_all_rows) -> Tensor:
        """Mixed precision is for training the encoder only: penalties and predictions keep every digit."""
        with torch.autocast(x.device.type, torch.bfloat16) if self.mixed and self.training else nullcontext():
            z: Tensor = self.encoder(self.context.before(x, pool))
        return self.context.after(z.to(x.dtype), pool)

    def forward(self, x: Tensor, with_head: bool = True, pool: Pool = over_all_rows) -> Tensor:
        z = self.encode(x, pool)
        outputs: Tensor = self.head(z) if with_head else z
        return outputs


@dataclass(frozen=True)
class Architecture:
    encoder: str
    shape: tuple[int, ...]
    n_outputs: int
    head: str
    width: int
    hidden: int
    knots: tuple[tuple[float, ...], ...] = ()
    context: str = "none"

    def build(self, custom: nn.Module | None = None) -> Network:
        """A new network. A custom encoder is copied with its weights, and never changed."""
        if self.encoder != CUSTOM:
            encoder = ENCODERS[self.encoder].build(self)
        elif custom is None:
            raise InputError("This model has your own network. Load it with load(path, encoder=network).")
        else:
            encoder = _copy(custom)
        width = self._output_width(encoder)
        head = make_head(self.head, width, self.n_outputs)
        # With its last layer at zero, a network stopped early holds no random function beside what it learnt.
        for weight in (head[-1] if head else encoder).parameters():
            nn.init.zeros_(weight)
        return Network(encoder, head, width, CONTEXTS[self.context](self.shape, width))

    def _output_width(self, encoder: nn.Module) -> int:
        try:
            with torch.no_grad():
                z = encoder.eval()(torch.zeros(2, *self.shape))
        except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
            raise InputError(
                f"The encoder cannot take float32 rows of shape {list(self.shape)}: {error}. A table grows "
                "columns for categories and missing cells; start with nn.LazyLinear to accept any number."
            ) from error
        if not isinstance(z, Tensor) or z.ndim != 2:
            found = list(z.shape) if isinstance(z, Tensor) else type(z).__name__
            raise InputError(
                f"The encoder must return a [rows, features] tensor. For 2 rows it gave {found}."
            )
        return z.shape[1]


@dataclass(frozen=True)
class Encoder:
    about: str
    build: Callable[[Architecture], nn.Module]
    for_images: bool = False


ENCODERS = {
    "linear": Encoder(
        "A linear model: z is the output itself", lambda a: encoders.linear(a.shape, a.n_outputs)
    ),
    "mlp": Encoder(
        "Two hidden layers over the columns and their quantile bins (default for tables)",
        lambda a: encoders.mlp(a.shape, a.width, a.hidden, a.knots),
    ),
    "compact-cnn": Encoder(
        "Four small convolutions and a neck, fast on a CPU (default for arrays of images)",
        lambda a: encoders.compact_cnn(a.shape, a.width, a.hidden),
        for_images=True,
    ),
    "bare-cnn": Encoder(
        "compact-cnn without its neck, which the papers' baselines lack too",
        lambda a: encoders.bare_cnn(a.shape),
        for_images=True,
    ),
    "domainbed-cnn": Encoder(
        "DomainBed's MNIST network: four convolutions with group norm",
        lambda a: encoders.domainbed_cnn(a.shape),
        for_images=True,
    ),
    "ahuja-cnn": Encoder(
        "The CS-CMNIST network of Ahuja et al.: three convolutions with batch norm",
        lambda a: encoders.ahuja_cnn(a.shape),
        for_images=True,
    ),
    "wide-resnet": Encoder(
        "Wide ResNet 16-2, which IIB's authors train on the line benchmarks",
        lambda a: encoders.wide_resnet(a.shape),
        for_images=True,
    ),
}


@dataclass(frozen=True)
class FittedNetwork:
    """Weights, with a network that gives them their shape. Many checkpoints share one network."""

    architecture: Architecture
    network: Network
    state: dict[str, Tensor]

    @property
    def adapts(self) -> bool:
        return self.architecture.context != "none"

    def outputs(self, x: Inputs) -> Array:
        return self._apply(x, True, self._pool(x))

    def precise_outputs(self, x: Inputs) -> Array:
        """For serving. In single precision, a row's seventh digit depends on the rows that come with it."""
        if len(x.shape) > 2 or self.architecture.encoder == CUSTOM:
            return self.outputs(x)
        state = {
            name: value.double() if value.is_floating_point() else value for name, value in self.state.items()
        }
        return replace(self, state=state).outputs(x)

    def z(self, x: Inputs) -> Array:
        return self._apply(x, False, self._pool(x))

    def _pool(self, x: Inputs) -> Pool:
        """A first pass takes the mean over all rows, so that neither their order nor the chunks matter."""
        if not (self.adapts and len(x)):
            return over_all_rows
        sums: list[Tensor] = []

        def add_up(values: Tensor) -> Tensor:
            sums[:] = [sum(sums, values.sum(0, keepdim=True).cpu().double())]
            return over_all_rows(values)

        self._apply(x, False, add_up)
        return lambda values: (sums[0] / len(x)).to(values)

    def _apply(self, x: Inputs, with_head: bool, pool: Pool) -> Array:
        first = next(iter(self.state.values()))
        precision = torch.float64 if first.dtype == torch.float64 else torch.float32
        chunk = min(max(CHUNK_VALUES // math.prod(x.shape[1:]), 8), 256 if len(x.shape) > 2 else 1024)
        # Twice as fast for small CNNs, but a user's own layers may not expect it.
        channels_last = len(x.shape) == 4 and self.architecture.encoder != CUSTOM
        parts = []
        for rows in chunks(x, chunk):
            batch = torch.tensor(as_floats(rows), dtype=precision, device=first.device)
            batch = batch.contiguous(memory_format=torch.channels_last) if channels_last else batch
            parts.append(self._forward(batch, with_head, pool).cpu())
        return torch.cat(parts).numpy()

    def _forward(self, batch: Tensor, with_head: bool, pool: Pool) -> Tensor:
        """One thread at a time: the weights are swapped into the network, and a layer may keep state."""
        with _LOCKS.setdefault(self.network, threading.Lock()), torch.no_grad():
            outputs: Tensor = functional_call(self.network.eval(), self.state, (batch, with_head, pool))
        return outputs

    def cpu(self) -> Self:
        state = {name: value.cpu() for name, value in self.state.items()}
        return replace(self, network=self.network.cpu(), state=state)

    def stored_state(self) -> dict[str, Tensor]:
        encoder = self.network.encoder
        return _renamed(self.state, encoder.to_stored) if isinstance(encoder, Portable) else self.state

    def save(self, folder: Path) -> Json:
        (folder / WEIGHTS_FILE).write_bytes(as_safetensors(self.stored_state()))
        return {"kind": "network", "architecture": asdict(self.architecture)}

    @classmethod
    def load(cls, files: Mapping[str, bytes], config: Json, custom: nn.Module | None) -> Self:
        return cls.of(config["architecture"], parse_tensors(files[WEIGHTS_FILE]), custom)

    @classmethod
    def of(cls, described: Json, state: dict[str, Tensor], custom: nn.Module | None) -> Self:
        architecture = Architecture(**described)
        with borrowed_generator():
            network = architecture.build(custom)
        if isinstance(network.encoder, Portable):
            state = _renamed(state, network.encoder.from_stored)
        expected = {name: value.shape for name, value in own_state(network).items()}
        if {name: value.shape for name, value in state.items()} != expected:
            raise InputError("The model's weights do not fit the network. Is it the one that was trained?")
        return cls(architecture, network, state)


def _renamed(
    state: dict[str, Tensor], rename: Callable[[Mapping[str, Tensor]], dict[str, Tensor]]
) -> dict[str, Tensor]:
    """A network's weights, with those of its encoder under other names."""
    prefix = "encoder."
    own = {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
    rest = {name: value for name, value in state.items() if not name.startswith(prefix)}
    return {prefix + name: value for name, value in rename(own).items()} | rest


def _copy(encoder: nn.Module) -> nn.Module:
    try:
        return copy.deepcopy(encoder).cpu()
    except (RuntimeError, ValueError, TypeError) as error:
        raise InputError(
            f"Each trial needs a copy of the encoder, and copy.deepcopy failed: {error} Lazy batch norm and "
            "the old weight_norm cannot be copied."
        ) from error


def own_state(network: Network) -> dict[str, Tensor]:
    """Parameters and stored buffers by name, with tied ones listed once."""
    stored = network.state_dict().keys()
    tensors = [*network.named_parameters(), *network.named_buffers()]
    return {name: value.detach() for name, value in tensors if name in stored}
