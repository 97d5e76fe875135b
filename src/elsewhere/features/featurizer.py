"""The contract of a featurizer."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from elsewhere.core.inputs import Inputs, as_matrix
from elsewhere.core.stored import Stored
from elsewhere.core.types import Array
from elsewhere.data.tables.kinds import CLAIMS
from elsewhere.features.examples import COLUMNS

if TYPE_CHECKING:
    from elsewhere.core.onnx_graph import Graph


@dataclass(frozen=True)
class Featurizer(Stored):
    """Turns one column into a learner's numbers.

    A column's cells pass through `embed`, which learns nothing, and then through `transform` or `raw`, which
    use what `fit` has learnt from the training rows. Each of those steps has a twin that writes it as ONNX.

    A new kind of column needs `kind`, `fit`, `transform`, `dump` and `restore`. If it has a static method
    `claims(texts)`, reading gives it each column of text whose distinct cells pass that test, as a
    `pd.Categorical`.

    Attributes:
        name: the column's.
        has_cells: whether each row has one value, which may be missing, unlike an image or an array.
        gives_codes: whether `raw` gives codes of categories, which have no order.
        is_wide: whether it gives hundreds of weak numbers, as an embedding does.
    """

    name: str

    kinds: ClassVar[dict[str, Any]] = {}
    has_cells: ClassVar[bool] = True
    gives_codes: ClassVar[bool] = False
    is_wide: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "claims" in vars(cls):
            CLAIMS[cls.kind] = vars(cls)["claims"]

    @property
    def source(self) -> str:
        """What a view calls its numbers. One column may have featurizers of several sources."""
        return COLUMNS

    @property
    def key(self) -> str:
        """Where its cells are among the embedded columns."""
        return self.name if self.source == COLUMNS else f"{self.name}\n{self.source}"

    def embed(self, column: Any) -> Any:
        """The slow step that depends on no other row, such as a frozen backbone. Most kinds have none."""
        return column

    def embed_cached(self, column: Any, device: str, progress: bool) -> Any:
        """`embed` for a study's data, which all its splits and later studies share."""
        return self.embed(column)

    def fit(self, column: Any, person: Array | None = None) -> Self:
        """Return a copy that has learnt from the training rows' cells.

        Whatever it keeps must rest on five people. `person` numbers each row's, as `core.people` describes.
        """
        raise NotImplementedError

    def for_training(self, column: Any, person: Array | None) -> Any:
        """Return the training rows' cells, without any that would mislead a learner. Most kinds keep all."""
        return column

    def transform(self, column: Any) -> Inputs:
        """Standardised numbers `[rows, width]`, none of them missing."""
        raise NotImplementedError

    def raw(self, column: Any) -> Inputs:
        """Numbers `[rows, width]` for a learner that needs no scaling, and takes NaN as missing."""
        return self.transform(column)

    def sparse(self, column: Any) -> Inputs:
        """`transform`, for a learner that takes any number of mostly empty columns."""
        return self.transform(column)

    def table(self, column: Any) -> pd.DataFrame:
        """The cells under their own name, for a pipeline that encodes them itself, or else their numbers."""
        if len(column.shape) == 1:
            cells = np.asarray(column)
            return pd.DataFrame({self.name: pd.Series(cells, dtype=cells.dtype)})
        return pd.DataFrame(as_matrix(self.transform(column))).add_prefix(f"{self.name}_")

    @property
    def is_used(self) -> bool:
        """Whether the column varied in training, so that a model may depend on it."""
        return True

    @property
    def had_gaps(self) -> bool:
        """Whether some of training's cells were missing."""
        return False

    def strange(self, column: Any) -> tuple[Array, str]:
        """Which new cells are unlike training's, and what they are, in words that follow "... is"."""
        return np.zeros(len(column), bool), ""

    def gauges(self, cells: Any) -> dict[str, float]:
        """Positive figures for one site's cells as they were read, by their names in words. See `monitor`."""
        return {}

    def onnx_input(self, graph: "Graph", marks: list[str]) -> str:
        """Add the column as an input, and `embed` it. `marks` are the user's for a missing cell."""
        raise NotImplementedError(f"a column of the kind {self.kind!r}")

    def onnx_transform(self, graph: "Graph", column: str) -> str:
        """`transform`, to floats."""
        raise NotImplementedError(f"a column of the kind {self.kind!r}")

    def onnx_raw(self, graph: "Graph", column: str) -> str:
        """`raw`, to floats."""
        return self.onnx_transform(graph, column)
