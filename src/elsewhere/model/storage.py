"""The model folder: `model.json`, which describes the model, and the files that it names."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from elsewhere.core.errors import InputError
from elsewhere.core.files import (
    atomically,
    drafts,
    read_json,
    read_json_with_format,
    remove,
    remove_drafts_of,
    require_unused,
    write_json,
)
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Json
from elsewhere.model import migrations

MODEL_FILE = "model.json"
IN_A_RUN = "model"  # the folder in which a run keeps its model


def require_free(folder: Path) -> None:
    """Refuse a folder that holds something, or whose model would be taken for that of the folder above."""
    require_unused(folder)
    place = folder.resolve()
    if place.name.lower() == IN_A_RUN and (place.parent / MODEL_FILE).exists():
        raise InputError(
            f"{folder} is inside the folder of another model, and would be mistaken for that model. "
            "Choose a folder beside it."
        )


def write_folder(folder: Path, description: Json, attachments: Attachments, replace: bool = False) -> None:
    """Write a model to a new or empty folder, all at once.

    With `replace`, it takes the place of the model that is there, and of nothing that a user put beside it.
    """
    if not replace:
        require_free(folder)
    stale = _own_files(folder) - attachments.files.keys()
    with atomically(folder, first=MODEL_FILE) as draft:
        draft.mkdir()
        for name, content in attachments.files.items():
            (draft / name).write_bytes(content)
        files = {name: _checksum(content) for name, content in attachments.files.items()}
        write_json(draft / MODEL_FILE, description | {"files": files})
    for name in stale:
        remove(folder / name)
    remove_drafts_of(folder)


def read_folder(folder: Path) -> tuple[Json, Attachments]:
    """Return the description, in today's format, and the files of a model's folder or of a run's model."""
    if not (folder / MODEL_FILE).is_file() and (folder / IN_A_RUN / MODEL_FILE).is_file():
        folder /= IN_A_RUN
    if not (folder / MODEL_FILE).is_file():
        raise InputError(f"There is no model in {folder}. Give a folder that fit or compare wrote.")
    description, written_in, files = _read_files(folder)
    attachments = Attachments(files)
    if written_in == 1:
        description = migrations.from_format_1(description, attachments)
    return migrations.from_format_2(description) if written_in <= 2 else description, attachments


def _own_files(folder: Path) -> set[str]:
    """Return the names of the files that belong to the model in a folder."""
    with suppress(OSError, InputError, KeyError, TypeError):
        return set(read_json(folder / MODEL_FILE)["files"]) & {path.name for path in folder.iterdir()}
    return set()


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_files(folder: Path) -> tuple[Json, int, dict[str, bytes]]:
    """Return the description, its format and the content of the other files, all of one and the same model.

    A rerun may be replacing them. It replaces `model.json` first, so if a file does not match, either the
    description has changed since it was read, or the right file is still in the rerun's draft.
    """
    while True:
        version = _version(folder / MODEL_FILE)
        description, written_in = read_json_with_format(folder / MODEL_FILE)
        files = {}
        for name, checksum in description["files"].items():
            for content in _copies(folder, Path(name).name):
                if _checksum(content) == checksum:
                    files[name] = content
                    break
        damaged = [name for name in description["files"] if name not in files]
        if not damaged:
            return description, written_in, files
        if _version(folder / MODEL_FILE) == version:
            raise InputError(f"{folder / damaged[0]} is missing or damaged. Copy the model folder again.")


def _copies(folder: Path, name: str) -> Iterator[bytes]:
    """Yield a file's content in the folder, in any draft, and in the folder again, in case it just moved."""
    for place in (folder, *drafts(folder.resolve().parent), folder):
        with suppress(FileNotFoundError):
            if (place / name).is_file():
                yield (place / name).read_bytes()


def _version(path: Path) -> tuple[int, int]:
    """Return a value that changes whenever the file is replaced."""
    status = path.stat()
    return status.st_ino, status.st_ctime_ns
