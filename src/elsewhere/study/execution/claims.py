"""Whose a run folder is: which studies may go on there without losing its results."""

import math
from contextlib import suppress
from pathlib import Path

from elsewhere.core.errors import InputError, listing
from elsewhere.core.files import read_json_with_format
from elsewhere.core.types import Json

RUN_FILE, SUMMARY_FILE, MODEL = "run.json", "summary.json", "model"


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


def _encoder_of_format_1(stored: str, claimed: str) -> str:
    """Format 1 gave a backbone a fingerprint that changed with its library, so there its name must do."""
    name, separator, _ = claimed.partition(" pixels ")
    return claimed if separator and stored.startswith(name + separator) else stored
