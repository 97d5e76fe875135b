"""Several fitted networks that predict as one."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
from torch import nn

from elsewhere.core.examples import WEIGHTS_FILE
from elsewhere.core.streams import Inputs
from elsewhere.core.types import Array, Json
from elsewhere.networks.network import FittedNetwork
from elsewhere.tensors.files import as_safetensors, parse_tensors


@dataclass(frozen=True)
class Ensemble:
    """The mean of the members' logits or values (Arpit et al., 2022)."""

    members: tuple[FittedNetwork, ...]

    @property
    def adapts(self) -> bool:
        return self.members[0].adapts

    def outputs(self, x: Inputs) -> Array:
        mean: Array = np.mean([member.outputs(x) for member in self.members], axis=0)
        return mean

    def precise_outputs(self, x: Inputs) -> Array:
        mean: Array = np.mean([member.precise_outputs(x) for member in self.members], axis=0)
        return mean

    def save(self, folder: Path) -> Json:
        states = enumerate(member.stored_state() for member in self.members)
        weights = {f"{n}/{name}": value for n, state in states for name, value in state.items()}
        (folder / WEIGHTS_FILE).write_bytes(as_safetensors(weights))
        return {"kind": "ensemble", "architectures": [asdict(member.architecture) for member in self.members]}

    @classmethod
    def load(cls, files: Mapping[str, bytes], config: Json, custom: nn.Module | None) -> Self:
        stored, members = parse_tensors(files[WEIGHTS_FILE]), []
        for n, architecture in enumerate(config["architectures"]):
            own = {
                name.partition("/")[2]: value for name, value in stored.items() if name.startswith(f"{n}/")
            }
            members.append(FittedNetwork.of(architecture, own, custom))
        return cls(tuple(members))
