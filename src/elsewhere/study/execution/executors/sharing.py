"""A value in a temporary file, whose arrays all processes map and none copies."""

import mmap
import pickle
import uuid
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle

ALIGNMENT = 64


class Shared:
    """The file lasts as long as this handle does in the process that made it. Its arrays are read-only."""

    def __init__(self, value: object, folder: Path) -> None:
        self.path = folder / uuid.uuid4().hex
        self.spans: list[slice] = []
        weakref.finalize(self, _remove, self.path)
        arrays: list[pickle.PickleBuffer] = []
        rest = cloudpickle.dumps(value, protocol=5, buffer_callback=arrays.append)
        with self.path.open("wb") as file:
            for part in (rest, *(array.raw() for array in arrays)):
                file.write(bytes(-file.tell() % ALIGNMENT))
                self.spans.append(slice(file.tell(), file.tell() + len(part)))
                file.write(part)

    def open(self) -> Any:
        with self.path.open("rb") as file:
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        rest, *arrays = (content[span] for span in self.spans)
        return pickle.loads(rest, buffers=arrays)


def _remove(path: Path) -> None:
    with suppress(OSError):  # Windows refuses while a worker has it mapped; the folder goes later
        path.unlink()
