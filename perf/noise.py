"""How often the verdict names a winner when the labels are random."""

from argparse import Namespace
from collections.abc import Iterator

import numpy as np

import elsewhere as ew
from elsewhere.study.results.summary import Summary

# The numbers of domains, rows in each, and repeats. Two methods are the hardest case: one test decides.
DESIGNS = ((2, 100, 5), (2, 100, 20), (3, 100, 1), (3, 100, 5), (5, 60, 1), (10, 60, 1), (40, 20, 1))
METHODS, STUDIES = "linear,kernel", 100


def measure(options: Namespace) -> Iterator[str]:
    for domains, rows, repeats in DESIGNS:
        winners = sum(has_a_winner(domains, rows, repeats, seed) for seed in range(STUDIES))
        yield f"{domains} domains of {rows} rows, repeats {repeats}: {winners} winners in {STUDIES} studies"


def has_a_winner(domains: int, rows: int, repeats: int, seed: int) -> bool:
    """By accuracy, on which no model can be better than another at balanced random labels."""
    rng, count = np.random.default_rng(seed), domains * rows
    data = ew.read(
        x=rng.normal(size=(count, 5)), y=rng.integers(2, size=count), domain=np.arange(count) % domains
    )
    study = ew.compare(data, METHODS, trials=1, repeats=repeats, seed=seed, jobs=1, progress=False)
    return Summary.from_json(study.summary).clear_winner is not None
