"""Labelled rows from several domains."""

import hashlib
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from elsewhere.core.errors import listing
from elsewhere.core.seeds import digest
from elsewhere.core.streams import Stream
from elsewhere.core.task import Task
from elsewhere.core.text import printable
from elsewhere.core.types import Array
from elsewhere.data.schema import Rows, Schema
from elsewhere.io.images import Images

# Run folders know their data by its fingerprint, so a field that the schema gains must not enter it.
FINGERPRINTED = ("target", "domain", "columns", "marks", "shape", "pixels", "image", "positives")


@dataclass(frozen=True)
class Protocol:
    """How a benchmark is meant to be run.

    Attributes:
        reserved: its fixed test domains, which are held out together and never trained on.
        standardise_target: off where the scale of the target is part of the problem.
    """

    selection: str = "training-domain"
    reserved: tuple[str, ...] = ()
    encoder: str | None = None
    standardise_target: bool = True


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """Rows with their targets and domains, as `read` returns them.

    Attributes:
        x: the inputs, typed but not yet preprocessed.
        y: indices into `task.classes`, or real numbers.
        domain: indices into `domains`.
        group: an index for each row. Rows that share one are never split apart.
        notes: what was inferred or left out while reading.
        task_is_a_guess: whether the labels are numbers that could be a regression's target as well.
        timeline: the domains from first to last, if their dates or names show them to be periods.
    """

    x: Rows | Stream
    y: Array
    domain: Array
    domains: tuple[str, ...]
    task: Task
    schema: Schema
    group: Array | None = None
    name: str = "data"
    protocol: Protocol | None = None
    notes: tuple[str, ...] = ()
    task_is_a_guess: bool = False
    timeline: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        return (
            f"<Data {printable(self.name)}: {len(self)} rows, {len(self.domains)} domains, {self.task.name}>"
        )

    def overview(self) -> str:
        size = f"{len(self):,} rows from {len(self.domains)} domains ({listing(self.domains, 8)})"
        return printable("\n".join([f"{self.name}: {size}.", *self.notes]))

    def rows_of(self, domains: tuple[str, ...]) -> Array:
        wanted = set(domains)
        return np.flatnonzero(np.array([name in wanted for name in self.domains])[self.domain])

    def inputs(self, rows: Array) -> Rows | Stream:
        if isinstance(self.x, Stream):
            return self.x.take(rows)
        return self.x.iloc[rows] if isinstance(self.x, pd.DataFrame) else self.x[rows]

    @cached_property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.domains, np.bincount(self.domain).tolist(), strict=True))

    @cached_property
    def has_pairs(self) -> bool:
        return self.group is not None and np.bincount(self.group[self.group >= 0], minlength=1).max() > 1

    @cached_property
    def class_counts(self) -> Array:
        """The rows of each domain and class, `[domains, classes]`."""
        counts = np.zeros((len(self.domains), len(self.task.classes)), int)
        np.add.at(counts, (self.domain, self.y), 1)
        return counts

    @cached_property
    def row_hashes(self) -> Array:
        """Equal for rows with the same inputs and target."""
        if isinstance(self.x, pd.DataFrame):
            inputs = pd.util.hash_pandas_object(self.x, index=False).to_numpy()
        elif isinstance(self.x, Images):
            inputs = self.x.keys
        else:
            digests = (hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in self.x[:])
            inputs = np.frombuffer(b"".join(digests), np.uint64)
        return pd.util.hash_pandas_object(pd.DataFrame({"x": inputs, "y": self.y}), index=False).to_numpy()

    @cached_property
    def fingerprint(self) -> str:
        content = hashlib.sha256(self.row_hashes.tobytes() + self.domain.tobytes())
        if self.group is not None:
            content.update(self.group.tobytes())
        protocol = self.protocol and asdict(self.protocol)
        schema = {"notation": {}, **{name: getattr(self.schema, name) for name in FINGERPRINTED}}
        return digest(content.hexdigest(), self.domains, asdict(self.task), schema, protocol)
