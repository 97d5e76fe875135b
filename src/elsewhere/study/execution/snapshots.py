"""Unfinished trials as bytes in the safetensors format, which a worker returns and the run folder keeps."""

import json
import zlib
from dataclasses import dataclass
from typing import Self

import safetensors.torch
from torch import Tensor

from elsewhere.core.files import FORMAT
from elsewhere.core.types import Json
from elsewhere.tensors.files import storable

SIZE_BYTES = 8  # the format starts with the length of its JSON header
BLANK = "crc32:........"  # stands in the checksum's place while that is computed


@dataclass(frozen=True)
class Snapshot:
    """`about` has the `keys` and `records`, the checkpoint that they are at or `towards`, and counters."""

    about: Json
    content: bytes

    @classmethod
    def of(cls, about: Json, tensors: dict[str, Tensor]) -> Self:
        text = json.dumps({"checksum": BLANK, "format": FORMAT, **about})
        content = safetensors.torch.save(storable(tensors), {"about": text})
        return cls.parse(content.replace(BLANK.encode(), _checksum(content).encode(), 1))

    @classmethod
    def parse(cls, content: bytes) -> Self:
        """Raises ValueError or KeyError if the content is cut off, damaged or something else."""
        start = SIZE_BYTES + int.from_bytes(content[:SIZE_BYTES], "little")
        about = json.loads(json.loads(content[SIZE_BYTES:start])["__metadata__"]["about"])
        unsealed = content.replace(about["checksum"].encode(), BLANK.encode(), 1)
        if about["format"] != FORMAT or about["checksum"] != _checksum(unsealed):
            raise ValueError("not a whole snapshot")
        return cls(about, content)

    def tensors(self) -> dict[str, Tensor]:
        return safetensors.torch.load(self.content)


def _checksum(content: bytes) -> str:
    return f"crc32:{zlib.crc32(content):08x}"
