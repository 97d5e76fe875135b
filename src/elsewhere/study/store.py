"""The run folder: it belongs to one study, and keeps each finished trial."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from elsewhere.core.errors import InputError, listing
from elsewhere.core.files import read_json, require_unused, write_json
from elsewhere.core.types import Json
from elsewhere.model import Model
from elsewhere.study.plan import Plan, Trial
from elsewhere.study.records import Record

RUN_FILE, LOCK_FILE = "run.json", ".lock"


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
        new, current = self.path / ".model.new", self.path / "model"
        shutil.rmtree(new, ignore_errors=True)
        model.save(new)
        shutil.rmtree(current, ignore_errors=True)
        new.rename(current)
        write_json(self.path / "summary.json", summary)

    def _file(self, trial: Trial) -> Path:
        return self.path / "trials" / f"{self.plan.key(trial)}.json"


@contextmanager
def open_run(path: Path, plan: Plan) -> Iterator[RunFolder]:
    """Claim a new folder, or one of the same study. More trials, repeats or methods are the same study."""
    claim = {"study": plan.identity, "fixed": {entry.name: entry.given() for entry in plan.methods}}
    if not (path / RUN_FILE).is_file():
        require_unused(path)
        write_json(path / RUN_FILE, claim)
    _require_same_study(path, claim)  # before the lock, which leaves a file behind
    lock = FileLock(path / LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another process is writing to {path}. Wait for it, or choose another --out."
        ) from None
    try:
        write_json(path / RUN_FILE, _require_same_study(path, claim))
        yield RunFolder(path, plan)
    finally:
        lock.release()


def _require_same_study(path: Path, claim: Json) -> Json:
    """Return the stored claim, extended by this one."""
    try:
        stored = read_json(path / RUN_FILE)
        differences = [name for name, value in claim["study"].items() if stored["study"][name] != value]
        fixed = stored["fixed"]
    except (InputError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} already holds something else. Choose a new or empty folder. ({error})"
        ) from error
    differences += [
        f"settings of {name}" for name, given in claim["fixed"].items() if fixed.get(name, given) != given
    ]
    if differences:
        raise InputError(
            f"{path} holds another study, which differs in its {listing(differences)}. Choose another --out."
        )
    return {"study": claim["study"], "fixed": fixed | claim["fixed"]}
