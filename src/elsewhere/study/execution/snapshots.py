"""Unfinished trials as bytes in the safetensors format, which a worker returns and the run folder keeps."""

import json
import zlib
from dataclasses import dataclass
from typing import Self

import safetensors.numpy

from elsewhere.core.files import FORMAT
from elsewhere.core.types import Array, Json

SIZE_BYTES = 8  # the format starts with the length of its JSON header
BLANK = "crc32:........"  # stands in the checksum's place while that is computed


@dataclass(frozen=True)
class Snapshot:
    """`about` has the trials' `keys` and `records`, and what their run told of its `state`."""

    about: Json
    content: bytes

    @classmethod
    def of(cls, about: Json, arrays: dict[str, Array]) -> Self:
        text = json.dumps({"checksum": BLANK, "format": FORMAT, **about})
        content = safetensors.numpy.save(arrays, {"about": text})
        checksum = _checksum(content)
        return cls(
            json.loads(text) | {"checksum": checksum}, content.replace(BLANK.encode(), checksum.encode(), 1)
        )

    @classmethod
    def parse(cls, content: bytes) -> Self:
        """Raises ValueError or KeyError if the content is cut off, damaged or something else."""
        start = SIZE_BYTES + int.from_bytes(content[:SIZE_BYTES], "little")
        about = json.loads(json.loads(content[SIZE_BYTES:start])["__metadata__"]["about"])
        unsealed = content.replace(about["checksum"].encode(), BLANK.encode(), 1)
        if about["format"] != FORMAT or about["checksum"] != _checksum(unsealed):
            raise ValueError("not a whole snapshot")
        return cls(about, content)

    def arrays(self) -> dict[str, Array]:
        return safetensors.numpy.load(self.content)


def _checksum(content: bytes) -> str:
    return f"crc32:{zlib.crc32(content):08x}"
