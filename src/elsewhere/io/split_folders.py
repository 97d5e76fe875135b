"""Folders such as `train` and `test`, which are neither domains nor classes."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias

Parts: TypeAlias = tuple[str, ...]  # the names along a path

SPLIT_NAME = re.compile(
    r"(train(ing)?|val(id(ation|ate)?)?|crossval|dev|test(ing)?|eval(uation)?|hold[ _-]?out|held[ _-]?out)"
    r"[ _-]?(set|split|data|images|(19|20)\d\d)?",
    re.IGNORECASE,
)


def names_a_split(name: str) -> bool:
    return SPLIT_NAME.fullmatch(name.strip()) is not None


def find_splits(folders: Iterable[Parts]) -> set[Parts]:
    """Those that stand for a split, among the folders that hold images and the folders above them.

    A name alone does not tell, since `train` beside `car` is a class.

    >>> sorted(find_splits([("a", "train", "car"), ("a", "train", "train"), ("a", "test", "train")]))
    [('a', 'test'), ('a', 'train')]
    """
    children: dict[Parts, set[str]] = defaultdict(set)
    for folder in folders:
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)

    def inside(parent: Parts, name: str) -> set[str]:
        return children.get((*parent, name), set())

    splits, alone, ordinary = set(), set(), set()
    for parent, names in children.items():
        named = set(filter(names_a_split, names))
        below = {child for name in named for child in inside(parent, name)}
        if len(names) == len(named) == 1:
            alone.add((*parent, *named))
        elif named == names or (len(named) > 1 and below):
            # A folder such as `extra`, which holds the same folders as `train` and `test`, is one more split.
            splits |= {(*parent, name) for name in names if name in named or inside(parent, name) & below}
        else:
            # `test` is a split beside `cat` and `dog` if it holds them again.
            repeating = {name for name in named if inside(parent, name) & (names - named)}
            splits |= {(*parent, name) for name in repeating}
            ordinary |= {(len(parent), name) for name in named - repeating}
    return splits | {folder for folder in alone if (len(folder) - 1, folder[-1]) not in ordinary}


def without_splits(folder: Parts, splits: set[Parts]) -> Parts:
    return tuple(name for depth, name in enumerate(folder, 1) if folder[:depth] not in splits)
