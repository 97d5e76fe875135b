"""Labelled rows from several domains."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from elsewhere.core.errors import listing
from elsewhere.core.phrasing import printable
from elsewhere.core.seeds import digest
from elsewhere.core.types import Array
from elsewhere.data.images.scanning import Images
from elsewhere.data.rows import Columns, Rows, columns_of, hashes_of
from elsewhere.data.schema import Schema
from elsewhere.data.tables.kinds import ARRAY, CATEGORY, IMAGE, SIGNAL, TEXT
from elsewhere.data.tables.table import Table
from elsewhere.data.times import Times
from elsewhere.targets import Target


@dataclass(frozen=True)
class Protocol:
    """How a benchmark is meant to be run.

    Attributes:
        reserved: its fixed test domains, which are held out together and never trained on.
        standardise_target: off where the scale of the target is part of the problem.
        tunes_as_domainbed: squash a photo to the network's square, and start the head from nothing.
        trains_as_domainbed: give networks DomainBed's recipe and searches, and score every checkpoint.
        is_published: off for a user's own data, which is still checked for leaks and shared groups.
    """

    selection: str = "training-domain"
    reserved: tuple[str, ...] = ()
    encoder: str | None = None
    standardise_target: bool = True
    tunes_as_domainbed: bool = False
    trains_as_domainbed: bool = False
    is_published: bool = True


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """Rows with their targets and domains, as `read` returns them.

    Read once, it can be given to `check`, `compare`, `fit` and a model's methods.

    >>> import elsewhere as ew
    >>> data = ew.read(x=[[0.5], [1.5], [2.5], [3.5]], y=["no", "no", "yes", "yes"], domain=list("abab"))
    >>> data.domains, data.domain.tolist(), data.y.tolist()
    (('a', 'b'), [0, 1, 0, 1], [0, 0, 1, 1])

    Attributes:
        x: the inputs, typed but not yet preprocessed.
        y: indices into `task.classes`, or real numbers.
        domain: indices into `domains`.
        group: an index for each row. Rows that share one are never split apart.
        notes: what was inferred or left out while reading.
        task_is_a_guess: whether the labels are numbers that could be a regression's target as well.
        timeline: the domains from first to last, if their dates or names show them to be periods.
        time: when each row was recorded, if the future is to be held out with each domain.
        dates: the days of each column of dates, whether it is an input or not.
        unused: the columns that are no inputs, for subgroups.
        source_index: each row's number in the source, if some were left out.
        images: those that a column of `x` names, if they are mixed with its other columns.
        identifiers: the columns that name a row or a person, and so are no inputs.
        vouched: the inputs that the user keeps, though they may look like identifiers or leaks.
        group_is_inferred: whether the group is an identifier that the user did not name.
        weight: how much each row counts in training and in every score. None if all count once.
        copies: for each row, the first row of which it is a copy, or itself. None if there are no copies.
    """

    x: Rows
    y: Array
    domain: Array
    domains: tuple[str, ...]
    target: Target
    schema: Schema
    group: Array | None = None
    name: str = "data"
    protocol: Protocol | None = None
    notes: tuple[str, ...] = ()
    task_is_a_guess: bool = False
    timeline: tuple[str, ...] = ()
    time: Times | None = None
    dates: dict[str, Array] = field(default_factory=dict)
    unused: Table | None = None
    source_index: Array | None = None
    images: Images | None = None
    identifiers: tuple[str, ...] = ()
    vouched: tuple[str, ...] = ()
    group_is_inferred: bool = False
    copies: Array | None = None
    weight: Array | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        size = f"{len(self)} rows, {len(self.domains)} domains"
        return f"<Data {printable(self.name)}: {size}, {self.target.name}>"

    @property
    def is_benchmark(self) -> bool:
        return self.protocol is not None and self.protocol.is_published

    def overview(self) -> str:
        size = f"{len(self):,} rows from {len(self.domains)} domains ({listing(self.domains, 8)})"
        return printable("\n".join([f"{self.name}: {size}.", *self.notes]))

    def rows_of(self, domains: tuple[str, ...]) -> Array:
        wanted = set(domains)
        return np.flatnonzero(np.array([name in wanted for name in self.domains])[self.domain])

    @cached_property
    def inputs(self) -> Columns:
        """Each input's cells, by its name in the schema."""
        named = dict.fromkeys(self.schema.columns_of(IMAGE), self.images) if self.images else {}
        return columns_of(self.x, self.schema.columns) | named

    @property
    def row_numbers(self) -> Array:
        """From 0, as the source counts them, with those that were left out."""
        return np.arange(len(self)) if self.source_index is None else self.source_index

    @cached_property
    def subject(self) -> Array:
        """A number for each row, which is equal for the rows of a group and for copies."""
        subject = np.arange(len(self)) if self.group is None else subjects_of(self.group)
        return subject if self.copies is None else joined(subject, self.copies)

    @cached_property
    def is_in_several_domains(self) -> Array:
        """For each row, whether its group or a copy of it is in another domain too."""
        if self.group is None and self.copies is None:
            return np.zeros(len(self), bool)
        return pd.Series(self.domain).groupby(self.subject).transform("nunique").to_numpy() > 1

    @cached_property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.domains, np.bincount(self.domain).tolist(), strict=True))

    @cached_property
    def has_pairs(self) -> bool:
        return self.group is not None and np.bincount(self.group[self.group >= 0], minlength=1).max() > 1

    @cached_property
    def class_counts(self) -> Array:
        """The rows of each domain and class, `[domains, classes]`."""
        counts = np.zeros((len(self.domains), len(self.target.classes)), int)
        np.add.at(counts, (self.domain, self.y), 1)
        return counts

    @cached_property
    def row_hashes(self) -> Array:
        """Equal for rows with the same inputs and target."""
        x = self.x
        if self.images and isinstance(x, pd.DataFrame):  # an image is known by its pixels, and not its path
            x = x.assign(**dict.fromkeys(self.schema.columns_of(IMAGE), self.images.keys))
        pairs = pd.DataFrame({"x": hashes_of(x), "y": self.y})
        return pd.util.hash_pandas_object(pairs, index=False).to_numpy()

    @cached_property
    def fingerprint(self) -> str:
        """How a run folder knows its data.

        This is frozen, since any change would lock users out of their folders. It hashes what format 1
        hashed, under the names that it had there, and nothing that `Data` has gained since.
        """
        content = hashlib.sha256(self.row_hashes.tobytes() + self.domain.tobytes())
        if self.group is not None:
            content.update(self.group.tobytes())
        schema, protocol = self.schema, self.protocol
        return digest(
            content.hexdigest(),
            self.domains,
            {"classes": self.target.classes, "positive": self.target.positive},
            {
                "target": schema.target,
                "domain": schema.domain,
                "columns": {
                    name: CATEGORY if kind == TEXT else kind
                    for name, kind in schema.columns.items()
                    if kind not in (ARRAY, SIGNAL, IMAGE)
                },
                "marks": schema.marks,
                "shape": schema.shape,
                "pixels": schema.pixels,
                "image": next(iter(schema.columns_of(IMAGE)), None),
                "positives": schema.positives,
                "notation": {},
            },
            protocol
            and {
                "selection": protocol.selection,
                "reserved": protocol.reserved,
                "encoder": protocol.encoder,
                "standardise_target": protocol.standardise_target,
            },
        )


def subjects_of(group: Array) -> Array:
    """Each row's group, numbered from 0. A row with none has a number of its own."""
    return np.unique(np.where(group < 0, -1 - np.arange(len(group)), group), return_inverse=True)[1]


def joined(*keys: Array) -> Array:
    """Number the sets of rows that are linked by sharing any of these keys, in the order of their first rows.

    >>> joined(np.array([5, 5, 6, 7]), np.array([1, 2, 2, 3])).tolist()
    [0, 0, 0, 1]
    """
    # Predicting needs no SciPy, and starts faster without it.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    firsts = [np.unique(key, return_index=True, return_inverse=True) for key in keys]
    size = len(keys[0])
    ends = np.tile(np.arange(size), len(keys)), np.concatenate([first[kind] for _, first, kind in firsts])
    graph = coo_array((np.ones(len(ends[0])), ends), shape=(size, size))
    return connected_components(graph, directed=False)[1].astype(np.int64)
