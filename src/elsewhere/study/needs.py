"""Whether a method and its recipe can run on the data, settled before any training."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

from elsewhere.core.errors import InputError
from elsewhere.data.dataset import Data
from elsewhere.learners import Baseline, Constant
from elsewhere.methods import Method
from elsewhere.methods.base import CLASSES, FEATURES, GROUPS
from elsewhere.study.candidates import Candidate
from elsewhere.study.encoding import Encoding

DRAWS = 32  # enough to meet each option of a searched setting
MOST_NARROW_COLUMNS, MOST_CLASSES_FOR_TREES = 1000, 100


def default_methods(data: Data, encoding: Encoding) -> tuple[str, ...]:
    if encoding.of_images and not encoding.on_features:
        return "constant", "erm", "iib", "twins-erm"
    if len(data.task.classes) <= MOST_CLASSES_FOR_TREES:
        return "constant", "linear", "trees", "erm", "iib", "twins-erm"
    warnings.warn(
        f"Left out: trees, since every round would grow one for each of the {len(data.task.classes):,} "
        "classes. To run it all the same, name it in --methods.",
        stacklevel=4,
    )
    return "constant", "linear", "erm", "iib", "twins-erm"


def suited(candidates: list[Candidate], data: Data, encoding: Encoding, all_asked: bool) -> list[Candidate]:
    """Refuse a method that cannot run or, if `all` were asked for, leave it out and say so."""
    kept = []
    for candidate in candidates:
        reasons = (r for trial in candidate.search(0, DRAWS) for r in _obstacles(trial, data, encoding))
        if (reason := next(reasons, None)) is None:
            kept.append(candidate)
        elif all_asked:
            warnings.warn(f"Left out: {candidate.name} {reason}", stacklevel=4)
        else:
            raise InputError(f"{candidate.name} {reason}")
    if not kept:
        raise InputError("No method can run with these settings.")
    is_wide = encoding.on_features or len(data.schema.columns) > MOST_NARROW_COLUMNS
    return [
        replace(c, method=c.method.for_wide_rows()) if is_wide and isinstance(c.method, Baseline) else c
        for c in kept
    ]


def _obstacles(candidate: Candidate, data: Data, encoding: Encoding) -> Iterator[str]:
    method, recipe = candidate.method, candidate.recipe
    if not (isinstance(method, Method) and recipe):
        if encoding.fine_tunes and not isinstance(method, Constant):
            yield "cannot fine-tune a backbone. Run with --finetune none."
        return
    needs = method.needs()
    if CLASSES in needs and not data.task.classes:
        yield "is defined for classes only, and this is a regression."
    if FEATURES in needs and encoding.network == "linear":
        yield "works on hidden features, which the linear encoder lacks. Use --encoder mlp."
    if GROUPS in needs and not data.has_pairs:
        yield "needs rows of one subject to pair. Name the column that they share with --group."
    if (recipe.shift or recipe.flip) and not encoding.on_pixels:
        yield "cannot shift or flip these inputs. That is for networks that train on pixels."
