"""The run folder: it belongs to one study, and keeps each trial as far as it has got.

Whose a run folder is: which studies may go on there without losing its results.
"""

import math
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors
import safetensors.numpy
from filelock import FileLock, Timeout

from elsewhere.core.errors import InputError, listing
from elsewhere.core.files import (
    atomically,
    drafts,
    read_json,
    read_json_with_format,
    remove,
    require_unused,
    sealed,
    write_bytes,
    write_json,
    write_text,
)
from elsewhere.core.types import Array, Json
from elsewhere.model import Model
from elsewhere.study.execution.trials import Record, Trial
from elsewhere.study.execution.units import Snapshot

RUN_FILE, SUMMARY_FILE, MODEL = "run.json", "summary.json", "model"
FINGERPRINTS = ("data", "time")  # their values would tell a reader nothing


def encoder_of(path: Path) -> str:
    """That of the study in a run folder, as its report names it, or "" if there is none."""
    with suppress(OSError, InputError, KeyError, TypeError):
        return str(read_json_with_format(path / RUN_FILE)[0]["study"]["encoder"])
    return ""


def is_of_format_1(path: Path) -> bool:
    """Whether a folder holds a run of release 0.1."""
    with suppress(OSError, InputError):
        return read_json_with_format(path / RUN_FILE)[1] == 1
    return False


def require_nothing_lost(path: Path, claim: Json) -> None:
    """Only results can be lost, never trials. Until there are results, only the data must match."""
    finished = (path / SUMMARY_FILE).exists()
    try:
        stored, written_in = read_json_with_format(path / RUN_FILE)
        study, fixed, size = stored["study"], stored["fixed"], stored["size"]
        if written_in == 1:
            study["encoder"] = _encoder_of_format_1(study["encoder"], claim["study"]["encoder"])
            study["criterion"] = claim["study"].get("criterion")  # its own command must go on working there
        if study.get("criterion") and claim["study"].get("criterion") and study["metric"] == "accuracy":
            study["metric"] = claim["study"][
                "metric"
            ]  # no metric was named, and the default differs by release
        names = study | claim["study"] if finished else ["data"]
        differences = [name for name in names if study.get(name) != claim["study"].get(name)]
        if written_in > 1 and set(study["test domains"]) <= set(claim["study"]["test domains"]):
            differences = [name for name in differences if name not in ("test domains", "selection")]
    except (InputError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} already holds something else. Choose a new or empty folder. ({error})"
        ) from error
    if finished:
        differences += [
            f"settings of {name}" for name in fixed if claim["fixed"].get(name, fixed[name]) != fixed[name]
        ]
        differences += ["final model"] if (path / MODEL).exists() and not claim.get("refit", True) else []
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


def require_same_study(shards: Iterable[Path], claim: Json) -> None:
    """Refuse a command whose study is not exactly that of the shards. Even a larger one is an oversight."""
    here = _options(sealed(claim))
    for shard in shards:
        there = _options(read_json(shard / RUN_FILE))
        differences = [
            name if name in FINGERPRINTS else f"{name} ({_shown(theirs)} there, {_shown(ours)} here)"
            for name in there | here
            if (theirs := there.get(name)) != (ours := here.get(name))
        ]
        if differences:
            raise InputError(
                f"The shard {shard} is of another study, which differs in its {listing(differences)}. "
                "Give the options that the shard was given, or move it away."
            )


def _options(claim: Json) -> Json:
    """Return all that a claim says of its study, under the names that a message uses."""
    size, fixed = claim["size"], claim["fixed"]
    return {
        **claim["study"],
        "methods": list(fixed),
        **{
            f"setting {method}.{name}": value
            for method, settings in fixed.items()
            for name, value in settings.items()
        },
        "trials": size["trials"],
        "repeats": size["repeats"],
        "budget": size["seconds"],
        "refit": "yes" if claim.get("refit", True) else "no",
    }


def _shown(value: object) -> str:
    """Write an option's value for a message."""
    if isinstance(value, list):
        return listing(value, 10)
    return "not given" if value is None else str(value)


def _encoder_of_format_1(stored: str, claimed: str) -> str:
    """Format 1 gave a backbone a fingerprint that changed with its library, so there its name must do."""
    name, separator, _ = claimed.partition(" pixels ")
    return claimed if separator and stored.startswith(name + separator) else stored


LOCK_FILE = ".lock"
DECISIONS_FILE, TRIALS, OUTPUTS, SNAPSHOTS = "decisions.json", "trials", "outputs", "snapshots"
COMMAND_FILE, OTHER_SELECTIONS = "command.txt", "selections"
PREDICTIONS_FILE, TRIALS_FILE, SHARDS, WEIGHTS = "predictions.parquet", "trials.parquet", "shards", "weights"


@dataclass(frozen=True)
class ArrayFile(Mapping[str, Array]):
    """Named arrays that stay on disk. Each is read when it is asked for, and not remembered."""

    path: Path

    def __getitem__(self, name: str) -> Array:
        with safetensors.safe_open(self.path, "numpy") as file:
            array: Array = file.get_tensor(name)
        return array

    def __iter__(self) -> Iterator[str]:
        with safetensors.safe_open(self.path, "numpy") as file:
            names: list[str] = file.keys()
        return iter(names)

    def __len__(self) -> int:
        return sum(1 for _ in self)


@dataclass(frozen=True)
class RunFolder:
    """A shard's folder has its run's as a `parent`, whose trials and decisions it reads too."""

    path: Path
    parent: "RunFolder | None" = None

    def read(self, key: str) -> Record | None:
        """A trial's record, unless it is missing or damaged. Then the trial runs again."""
        with suppress(FileNotFoundError, InputError, KeyError, TypeError):
            stored, outputs = read_json(self.path / TRIALS / f"{key}.json"), self._outputs(key)
            if stored["outputs"] is None:
                return Record.restore(stored, {})
            if stored["outputs"] == zlib.crc32(outputs.path.read_bytes()):
                return Record.restore(stored, outputs)
        return self.parent.read(key) if self.parent else None

    def write(self, key: str, trial: Trial, record: Record) -> Record:
        """Store a record, and return it with its outputs left on disk."""
        candidate, checksum = trial.candidate, None
        if record.outputs:
            content = safetensors.numpy.save(dict(record.outputs))
            write_bytes(self._outputs(key).path, content)
            record, checksum = replace(record, outputs=self._outputs(key)), zlib.crc32(content)
        origin = {"method": candidate.name, "trial": candidate.number, "settings": candidate.learner.values()}
        origin |= {"held_out": trial.held_out, "repeat": trial.repeat, "outputs": checksum}
        origin |= {"inputs": list(candidate.view)} if candidate.view else {}
        write_json(self.path / TRIALS / f"{key}.json", origin | record.dump(), indent=None)
        return record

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
        return self._decisions().get(name, self.parent.recall(name, default) if self.parent else default)

    def remember(self, name: str, decision: object) -> None:
        write_json(self.path / DECISIONS_FILE, self._decisions() | {name: decision})

    def write_results(
        self,
        summary: Json,
        others: dict[str, Json],
        model: Model | None,
        predictions: pd.DataFrame,
        trials: pd.DataFrame,
        command: str | None,
    ) -> None:
        """Replace the earlier results, and nothing that a user has put beside them."""
        if model:
            model.write(self.path / MODEL, replace=True)
        for rule, other in others.items():
            write_json(self.path / OTHER_SELECTIONS / f"{rule}.json", other)
        remove(self.path / OTHER_SELECTIONS / f"{summary['selection']}.json")
        for name, frame in {PREDICTIONS_FILE: predictions, TRIALS_FILE: trials}.items():
            with atomically(self.path / name) as draft:
                frame.to_parquet(draft, index=False)
        write_text(self.path / COMMAND_FILE, f"{command or ''}\n")
        write_json(self.path / SUMMARY_FILE, summary)
        remove(self.path / SNAPSHOTS)

    def _decisions(self) -> Json:
        path = self.path / DECISIONS_FILE
        return read_json(path) if path.exists() else {}

    def _snapshot_file(self, stack: str) -> Path:
        return self.path / SNAPSHOTS / f"{stack}.safetensors"

    def _outputs(self, key: str) -> ArrayFile:
        return ArrayFile(self.path / OUTPUTS / f"{key}.safetensors")


@contextmanager
def open_run(path: Path, claim: Json) -> Iterator[RunFolder]:
    """Take a new folder, or one of the same study. It takes in what its shards have trained.

    More trials, repeats, methods or test domains are the same study, and so is another selection rule.
    The `claim` has what identifies the `study`, the `fixed` settings of each method, and its `size`.
    """
    require_same_study(_shards_with_work(path), claim)
    if not (path / RUN_FILE).is_file():
        _require_only_shards(path)
        write_json(path / RUN_FILE, claim)
    require_nothing_lost(path, claim)  # before the lock, which leaves a file behind
    with _locked(path, path):
        require_nothing_lost(path, claim)  # another process may have finished meanwhile
        _merge_shards(RunFolder(path))
        yield RunFolder(path)
        write_json(path / RUN_FILE, claim)


@contextmanager
def open_shard(path: Path, claim: Json, number: int, count: int) -> Iterator[RunFolder]:
    """Take a folder within the run's, so that shards can run at once, or be copied from other machines.

    The folder keeps the `claim`, so that a shard or a merge with other options is refused.
    """
    require_same_study(_shards_with_work(path), claim)
    if (path / RUN_FILE).is_file():
        require_nothing_lost(path, claim)
    else:
        _require_only_shards(path)
    own = path / SHARDS / f"{number}-of-{count}"
    with open_trials(own, own):
        write_json(own / RUN_FILE, claim)
        yield RunFolder(own, RunFolder(path))


def _shards_with_work(path: Path) -> list[Path]:
    """Return the shards that name their study and have trained something. Those of release 0.2 name none."""
    shards = sorted(file.parent for file in (path / SHARDS).glob(f"*-of-*/{RUN_FILE}"))
    return [shard for shard in shards if (shard / TRIALS).exists() or (shard / SNAPSHOTS).exists()]


def _require_only_shards(path: Path) -> None:
    if not (path.is_dir() and [each.name for each in path.iterdir()] == [SHARDS]):
        require_unused(path)


def _merge_shards(run: RunFolder) -> None:
    """Move the shards' trials and decisions into the run's folder, and remove the shards."""
    for shard in sorted((run.path / SHARDS).glob("*-of-*")):
        with _locked(shard, shard):
            for name, decision in RunFolder(shard)._decisions().items():
                run.remember(name, run.recall(name, decision))
            for folder in (SNAPSHOTS, OUTPUTS, TRIALS):
                for file in (shard / folder).glob("*"):
                    (run.path / folder).mkdir(exist_ok=True)
                    file.replace(run.path / folder / file.name)
        for name in (SNAPSHOTS, OUTPUTS, TRIALS, DECISIONS_FILE, RUN_FILE, LOCK_FILE):
            remove(shard / name)
        with suppress(OSError):  # a user's own file, such as a log, stays
            shard.rmdir()
            shard.parent.rmdir()


@contextmanager
def open_scratch(model: Path | None = None) -> Iterator[RunFolder]:
    """A folder for trials that are not kept. Beside a `model` that is to be saved, it survives a failure."""
    if model is None:
        with tempfile.TemporaryDirectory(prefix="elsewhere-") as name:
            yield RunFolder(Path(name))
        return
    path = model.resolve().with_name(f".{model.resolve().name}.unfinished")
    with open_trials(path, model) as folder:
        yield folder
    remove(path)


@contextmanager
def open_trials(path: Path, shown: Path) -> Iterator[RunFolder]:
    """A folder of trials alone, which any plan may add to. A refusal names the folder `shown`."""
    path.mkdir(parents=True, exist_ok=True)
    with _locked(path, shown):
        yield RunFolder(path)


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
        for folder in ("", TRIALS, OUTPUTS, SNAPSHOTS, OTHER_SELECTIONS):
            for draft in drafts(path / folder):
                remove(draft)
        yield
    finally:
        lock.release()
