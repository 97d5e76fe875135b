"""The run folder: it belongs to one study, and keeps each finished trial."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from elsewhere.core.errors import InputError, listing
from elsewhere.core.files import read_json, require_unused, write_json
from elsewhere.core.types import Json
from elsewhere.model import Model
from elsewhere.model.storage import MODEL_FILES
from elsewhere.study.plan import Plan, Trial
from elsewhere.study.records import Record

RUN_FILE, SUMMARY_FILE, LOCK_FILE = "run.json", "summary.json", ".lock"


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

    def write_results(self, summary: Json, model: Model) -> None:
        """Replace the earlier results, and nothing that a user has put beside them."""
        with tempfile.TemporaryDirectory(prefix=".model.", dir=self.path) as draft:
            model.save(draft)
            (self.path / "model").mkdir(exist_ok=True)
            for name in MODEL_FILES:
                (self.path / "model" / name).unlink(missing_ok=True)
            for file in Path(draft).iterdir():
                file.replace(self.path / "model" / file.name)
        write_json(self.path / SUMMARY_FILE, summary)

    def _file(self, trial: Trial) -> Path:
        return self.path / "trials" / f"{self.plan.key(trial)}.json"


@contextmanager
def open_run(path: Path, plan: Plan) -> Iterator[RunFolder]:
    """Claim a new folder, or one of the same study. More trials, repeats or methods are the same study."""
    claim = {
        "study": plan.identity,
        "fixed": {entry.name: entry.given() for entry in plan.methods},
        "size": {"trials": plan.trials, "repeats": plan.repeats},
    }
    if not (path / RUN_FILE).is_file():
        require_unused(path)
        write_json(path / RUN_FILE, claim)
    _require_nothing_lost(path, claim)  # before the lock, which leaves a file behind
    lock = FileLock(path / LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another process is writing to {path}. Wait for it, or choose another --out."
        ) from None
    try:
        yield RunFolder(path, plan)
        write_json(path / RUN_FILE, claim)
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
        differences += [f"larger number of {name}" for name in size if size[name] > claim["size"][name]]
    if differences:
        raise InputError(
            f"{path} holds another study, which differs in its {listing(differences)}. Choose another --out."
        )
