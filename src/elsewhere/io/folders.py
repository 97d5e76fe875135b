"""Folders of images, as people keep them."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from elsewhere.core.errors import InputError, listing
from elsewhere.io.decoding import SUFFIXES

FILE, DOMAIN, CLASS = "file", "domain", "class"
LITTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "icon\r")
LAYOUT = "Arrange them as FOLDER/domain/class/image, or give a FOLDER/class/image for each domain."


def is_image(name: object) -> bool:
    return str(name).strip().lower().endswith(SUFFIXES)


def walk(folder: Path, parents: tuple[Path, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The parts of each file's path within a folder, in order, without hidden files and systems' litter."""
    if (real := folder.resolve()) in parents:  # a link to a folder above
        return
    with os.scandir(folder) as listed:
        entries = sorted(listed, key=lambda entry: unicodedata.normalize("NFC", entry.name))
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in LITTER:
            continue
        if entry.is_dir():
            yield from ((entry.name, *parts) for parts in walk(folder / entry.name, (*parents, real)))
        else:
            yield (entry.name,)


def holds_classes(folder: Path) -> bool:
    return any(len(parts) > 1 and is_image(parts[-1]) for parts in walk(folder))


def find_images(paths: Sequence[Path]) -> list[str]:
    """The named files, and the images at any depth of the named folders."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(str(path))
        elif found := [str(path.joinpath(*parts)) for parts in walk(path) if is_image(parts[-1])]:
            files += found
        else:
            raise InputError(f"There are no images in {path}.")
    return files


def labelled_files(folders: Sequence[Path]) -> tuple[pd.DataFrame, list[str]]:
    """Each image's file, domain and class, with notes on what was merged or left out."""
    rows, others, strays = [], [], []
    names = [folder.resolve().name for folder in folders]
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise InputError("The same folder is given twice.")
    for folder, name in zip(folders, names if len(set(names)) == len(names) else folders, strict=True):
        images = []
        for parts in walk(folder):
            if is_image(parts[-1]):
                images.append(parts)
            else:
                others.append(str(folder.joinpath(*parts)))
        if not images:
            raise InputError(f"There are no images in {folder}. For tables, name the files.")
        has_domains = len(folders) == 1 and 2 * sum(len(parts) > 2 for parts in images) > len(images)
        for parts in images:
            file = os.path.join(folder, *parts)  # noqa: PTH118 (pathlib would take seconds for DomainNet)
            places = parts[:-1] if has_domains else (str(name), *parts[:-1])
            if len(places) > 1:
                rows.append((file, *map(_as_text, places[:2])))
            else:
                strays.append(file)
    if not rows:
        raise InputError(f"The images in {listing(folders)} are not in folders of classes. {LAYOUT}")
    table = pd.DataFrame(rows, columns=[FILE, DOMAIN, CLASS], dtype=object)
    left_out = {"are not images": others, "lie outside the class folders": strays}
    notes = [
        f"Left out {len(files):,} files that {why}: {listing(map(_as_text, files), 3)}."
        for why, files in left_out.items()
        if files
    ]
    for column in (DOMAIN, CLASS):
        spellings = defaultdict(list)
        for name, _ in Counter(table[column]).most_common():
            spellings[plain(name)].append(name)
        table[column] = table[column].map({name: same[0] for same in spellings.values() for name in same})
        notes += [f"Read as one {column}: {listing(map(repr, s))}." for s in spellings.values() if len(s) > 1]
    return table, notes


def plain(name: str) -> str:
    """Without case and spacing. Single letters keep their case, and numbers their signs and gaps.

    >>> plain("Hot Dog") == plain("hot-dog") == plain("hotdog"), plain("a") == plain("A"), plain("-1")
    (True, False, '-1')
    """
    name = unicodedata.normalize("NFKC", name).strip()
    words = re.sub(r"[\s_]+|(?<=[^\W\d])-", " ", name.casefold() if len(name) > 1 else name)
    return re.sub(r"(?<!\d) | (?!\d)", "", words)


def _as_text(name: str) -> str:
    """macOS decomposes accents, and an old archive's names may be Latin-1."""
    try:
        name.encode()
    except UnicodeEncodeError:
        name = os.fsencode(name).decode("latin-1")
    return unicodedata.normalize("NFC", name).strip()
