"""What a learner may know of a study before it sees a row."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from elsewhere.core.examples import View
from elsewhere.core.task import Task

if TYPE_CHECKING:
    from torch import nn

# What the numbers of a row are. Activations are the input of a backbone's final block.
COLUMNS, PIXELS, SIGNALS = "columns", "pixels", "signals"
EMBEDDINGS, ACTIVATIONS = "embeddings", "activations"
# Who takes a view. A pipeline is a user's own, and encodes a table's cells itself.
NETWORKS, BASELINES, PIPELINES = EVERYONE = ("networks", "baselines", "pipelines")


@dataclass(frozen=True)
class Problem:
    """From this a learner takes its defaults, and tells whether it can run at all.

    A study has one for each view of its data.

    Attributes:
        inputs: `columns`, `pixels`, `embeddings`, `activations` or `signals`.
        n_rows: how many the data has in all.
        row_size: how many numbers a row has, counting a table's column as one.
        is_wide: whether the rows are very many weak columns, such as a backbone's features.
        encoder: what a network has below its head: a built-in encoder's name, or a module.
        fine_tunes: whether that module is pretrained.
        has_pairs: whether some rows share a group.
        can_ensemble: whether the data is small enough to keep every trial's predictions for it.
        takers: the kinds of learner that the view is for.
        has_words: whether the view has sparse counts of words.
        is_augmented: whether a row is read differently each time that it is trained on.
        as_domainbed: whether networks are to have DomainBed's recipe and searches.
    """

    task: Task
    inputs: str
    n_rows: int
    row_size: int
    is_wide: bool
    encoder: "str | nn.Module"
    fine_tunes: bool
    has_pairs: bool
    can_ensemble: bool
    view: View = ()
    takers: tuple[str, ...] = EVERYONE
    has_words: bool = False
    is_augmented: bool = False
    as_domainbed: bool = False
