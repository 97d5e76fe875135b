"""Reads the `.ts` files of the UEA and UCR archives, which aeon and sktime write too."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from elsewhere.core.errors import InputError
from elsewhere.core.types import Array
from elsewhere.data.tables.packed_files import File, TextFile

TS_ENDING = ".ts"


class Case(NamedTuple):
    """Holds one line's samples `[channels, time]`, its label if it has one, and whether that is a class."""

    samples: Array
    label: str | None
    is_class: bool


def cases_in(path: Path, encoding: str | None = None) -> Iterator[Case]:
    """Yield a file's cases one by one. A sample that is written as `?` is NaN."""
    lines = enumerate(map(str.strip, TextFile(File(path), encoding).lines()), 1)
    switches = set()
    for _, line in lines:
        tag, _, value = " ".join(line.lower().split()).partition(" ")
        if tag == "@data":
            break
        if value.startswith("true"):
            switches.add(tag)
    else:
        raise InputError(f"{path} has no line @data, so it is no .ts file of time series.")
    if "@timestamps" in switches:
        raise InputError(
            f"{path} has a timestamp for each sample, which is not read. Save it without them, or as a table "
            "with a row for each sample."
        )
    is_class, has_labels = "@classlabel" in switches, bool(switches & {"@classlabel", "@targetlabel"})
    for number, line in lines:
        if line and not line.startswith(("#", "%")):
            channels = line.split(":")
            label = channels.pop().strip() if has_labels else None
            yield Case(_samples(channels, f"Line {number:,} of {path}"), label, is_class)


def _samples(channels: list[str], where: str) -> Array:
    """Return the samples of one case, without the missing ones with which a short case is padded."""
    try:
        parsed = [np.array(channel.replace("?", "nan").split(","), float) for channel in channels]
    except ValueError as error:
        written = str(error).partition(": ")[2][:40]
        raise InputError(f"{where} has a sample that is no number: {written}.") from error
    if len({len(channel) for channel in parsed}) != 1:
        raise InputError(f"{where} has {'channels of unequal lengths' if parsed else 'no label'}.")
    samples = np.stack(parsed)
    return samples[:, : np.flatnonzero(~np.isnan(samples).all(0)).max(initial=0) + 1]
