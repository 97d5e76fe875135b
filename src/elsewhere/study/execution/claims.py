"""Whose a run folder is: which studies may go on there without losing its results."""

import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from elsewhere.core.errors import InputError, listing
from elsewhere.core.files import read_json, read_json_with_format, sealed
from elsewhere.core.types import Json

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
