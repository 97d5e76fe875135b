"""The run folder: it belongs to one study, and keeps each trial as far as it has got."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from elsewhere.core.errors import InputError, listing
from elsewhere.core.files import (
    atomically,
    drafts,
    read_json,
    remove,
    require_unused,
    write_bytes,
    write_json,
    write_text,
)
from elsewhere.core.types import Json
from elsewhere.model import Model, load
from elsewhere.model.storage import MODEL_FILE, MODEL_FILES
from elsewhere.study.execution.records import Record
from elsewhere.study.execution.snapshots import Snapshot
from elsewhere.study.plan import Plan, Trial

RUN_FILE, SUMMARY_FILE, LOCK_FILE = "run.json", "summary.json", ".lock"
DECISIONS_FILE, TRIALS, SNAPSHOTS = "decisions.json", "trials", "snapshots"
COMMAND_FILE, OTHER_SELECTIONS = "command.txt", "selections"


@dataclass(frozen=True)
class RunFolder:
    path: Path
    plan: Plan

    def read(self, trial: Trial) -> Record | None:
        with suppress(FileNotFoundError, InputError, KeyError, TypeError):  # a damaged trial runs again
            return Record.from_json(read_json(self._file(trial)))
        return None

    def write(self, trial: Trial, record: Record) -> None:
        candidate = trial.candidate
        origin = {"method": candidate.name, "trial": candidate.number, "settings": candidate.settings()}
        origin |= {"held_out": trial.held_out, "repeat": trial.repeat}
        write_json(self._file(trial), origin | asdict(record), indent=None)

    def read_snapshot(self, stack: str) -> Snapshot | None:
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            return Snapshot.parse(self._snapshot_file(stack).read_bytes())
        return None

    def write_snapshot(self, stack: str, snapshot: Snapshot) -> None:
        write_bytes(self._snapshot_file(stack), snapshot.content)

    def drop_snapshot(self, stack: str) -> None:
        self._snapshot_file(stack).unlink(missing_ok=True)

    def recall(self, name: str, default: Any) -> Any:
        """A decision that a resumed run must take in the same way."""
        return self._decisions().get(name, default)

    def remember(self, name: str, decision: object) -> None:
        write_json(self.path / DECISIONS_FILE, self._decisions() | {name: decision})

    def read_model(self) -> Model | None:
        """The stored model, unless it scales images otherwise, which the data's fingerprint cannot tell."""
        encoder, lens = self.plan.encoder, self.plan.encoding.lens
        with suppress(InputError):
            model = load(self.path / "model", encoder=None if isinstance(encoder, str) else encoder)
            if not (lens and model.lens) or lens.scale == model.lens.scale:
                return model
        return None

    def write_results(
        self, summary: Json, others: dict[str, Json], model: Model, command: str | None
    ) -> None:
        """Replace the earlier results, and nothing that a user has put beside them."""
        with atomically(self.path / "model", first=MODEL_FILE) as draft:
            model.save(draft)
            stale = [name for name in MODEL_FILES if not (draft / name).exists()]
        for name in stale:
            remove(self.path / "model" / name)
        for rule, other in others.items():
            write_json(self.path / OTHER_SELECTIONS / f"{rule}.json", other)
        write_text(self.path / COMMAND_FILE, f"{command or ''}\n")
        write_json(self.path / SUMMARY_FILE, summary)
        remove(self.path / SNAPSHOTS)

    def _decisions(self) -> Json:
        path = self.path / DECISIONS_FILE
        return read_json(path) if path.exists() else {}

    def _snapshot_file(self, stack: str) -> Path:
        return self.path / SNAPSHOTS / f"{stack}.safetensors"

    def _file(self, trial: Trial) -> Path:
        return self.path / TRIALS / f"{self.plan.key(trial)}.json"


@contextmanager
def open_run(path: Path, plan: Plan) -> Iterator[RunFolder]:
    """Claim a new folder, or one of the same study. More trials, repeats or methods are the same study."""
    claim = {
        "study": plan.identity,
        "fixed": {entry.name: entry.given() for entry in plan.methods},
        "size": {"trials": plan.trials, "repeats": plan.repeats, "seconds": plan.budget},
    }
    if not (path / RUN_FILE).is_file():
        require_unused(path)
        write_json(path / RUN_FILE, claim)
    _require_nothing_lost(path, claim)  # before the lock, which leaves a file behind
    with _locked(path, path):
        _require_nothing_lost(path, claim)  # another process may have finished meanwhile
        yield RunFolder(path, plan)
        write_json(path / RUN_FILE, claim)


@contextmanager
def open_scratch(plan: Plan, model: Path | None = None) -> Iterator[RunFolder]:
    """A folder for trials that are not kept. Beside a `model` that is to be saved, it survives a failure."""
    if model is None:
        with tempfile.TemporaryDirectory(prefix="elsewhere-") as name:
            yield RunFolder(Path(name), plan)
        return
    path = model.resolve().with_name(f".{model.resolve().name}.unfinished")
    with open_trials(path, plan, model) as folder:
        yield folder
    remove(path)


@contextmanager
def open_trials(path: Path, plan: Plan, shown: Path) -> Iterator[RunFolder]:
    """A folder of trials alone, which any plan may add to. A refusal names the folder `shown`."""
    path.mkdir(parents=True, exist_ok=True)
    with _locked(path, shown):
        yield RunFolder(path, plan)


@contextmanager
def _locked(path: Path, shown: Path) -> Iterator[None]:
    """The system frees the lock when its process ends, however that happens."""
    lock = FileLock(path / LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another process is writing to {shown}. Wait for it, or choose another --out."
        ) from None
    try:
        for folder in ("", TRIALS, SNAPSHOTS, OTHER_SELECTIONS):
            for draft in drafts(path / folder):
                remove(draft)
        yield
    finally:
        lock.release()


def _require_nothing_lost(path: Path, claim: Json) -> None:
    """Only results can be lost, never trials. Until there are results, only the data must match."""
    finished = (path / SUMMARY_FILE).exists()
    try:
        stored = read_json(path / RUN_FILE)
        study, fixed, size = stored["study"], stored["fixed"], stored["size"]
        differences = [
            name for name in (study if finished else ["data"]) if study[name] != claim["study"][name]
        ]
    except (InputError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} already holds something else. Choose a new or empty folder. ({error})"
        ) from error
    if finished:
        differences += [
            f"settings of {name}" for name in fixed if claim["fixed"].get(name, fixed[name]) != fixed[name]
        ]
        differences += [f"method {name}" for name in fixed if name not in claim["fixed"]]
        differences += [
            "larger budget" if name == "seconds" else f"larger number of {name}"
            for name in size
            if (size[name] or math.inf) > (claim["size"][name] or math.inf)
        ]
    if differences:
        raise InputError(
            f"{path} holds another study, which differs in its {listing(differences)}. Choose another --out."
        )
