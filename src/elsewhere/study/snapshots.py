"""Unfinished trials as bytes in the safetensors format, which a worker returns and the run folder keeps."""

import json
from dataclasses import dataclass
from typing import Self

import safetensors.torch
from torch import Tensor

from elsewhere.core.files import FORMAT
from elsewhere.core.types import Json

SIZE_BYTES = 8  # the format starts with the length of its JSON header


@dataclass(frozen=True)
class Snapshot:
    """`about` has the `keys` and `records`, the checkpoint that they are at or `towards`, and counters."""

    about: Json
    content: bytes

    @classmethod
    def of(cls, about: Json, tensors: dict[str, Tensor]) -> Self:
        copies = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
        return cls.parse(safetensors.torch.save(copies, {"about": json.dumps({"format": FORMAT, **about})}))

    @classmethod
    def parse(cls, content: bytes) -> Self:
        """Raises ValueError or KeyError if the content is cut off or is something else."""
        start = SIZE_BYTES + int.from_bytes(content[:SIZE_BYTES], "little")
        header = json.loads(content[SIZE_BYTES:start])
        about = json.loads(header.pop("__metadata__")["about"])
        size = max(entry["data_offsets"][1] for entry in header.values())
        if about["format"] != FORMAT or start + size != len(content):
            raise ValueError("not a whole snapshot")
        return cls(about, content)

    def tensors(self) -> dict[str, Tensor]:
        return safetensors.torch.load(self.content)
