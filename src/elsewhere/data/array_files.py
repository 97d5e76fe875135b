"""Files of named arrays, in NumPy's `.npz` format. Nothing in them is unpickled."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, listing
from elsewhere.core.limits import require_expansion
from elsewhere.core.phrasing import option
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data, subjects_of
from elsewhere.data.linking import subjects_named
from elsewhere.data.reading import Arrays, finished, from_arrays
from elsewhere.data.row_source import RawRows, RowSource
from elsewhere.data.source_kinds import CELL_OPTIONS, TARGET_OPTIONS
from elsewhere.data.tables.columnar import as_column, as_rows
from elsewhere.data.tables.packed_files import DAMAGE
from elsewhere.data.tables.table import Table


class NpzFile(RowSource):
    """Reads the arrays `x`, `y` and `domain`. The group is the array `group`, unless another is named."""

    called, takes = "an .npz file", {*TARGET_OPTIONS, *CELL_OPTIONS, "group"}

    def matches(self) -> bool:
        """Return whether the source is one file with this ending."""
        return len(self.paths) == 1 and self.paths[0].suffix.lower() == ".npz"

    def data(self) -> Data:
        """Return the rows. Further arrays with a value for each row are no inputs, but may link the rows."""
        options, group = self.options, self.options.group
        names = [name.lower() for name in ("x", "y", "domain", group) if name]
        arrays = read_arrays(self.paths[0], names)
        x, groups = arrays["x"], arrays.get((group or "group").lower())
        data = from_arrays(Arrays(x, arrays["y"], arrays["domain"], groups), options)
        data = replace(data, name=self.name, schema=replace(data.schema, group=group))
        others = {
            name: each for name, each in arrays.items() if name not in names and each.shape == (len(x),)
        }
        if others and groups is None:
            note = (
                f"Not inputs: {listing(others)}. If one names the rows that belong together, such as a "
                f"recording's windows, give it as {option('group')}."
            )
            unused = Table.of(pd.DataFrame(others).iloc[data.row_numbers], options.dialect)
            data = replace(data, notes=(*data.notes, note), unused=unused)
        return finished(data, options)

    def rows(self, also: Sequence[str] = ()) -> RawRows:
        """Return the inputs, with their domains if the file has them."""
        return self._unlabelled(read_arrays(self.paths[0], ["x"]))

    def labelled(self) -> RawRows:
        """Return the rows with their targets and groups. A file without domains is one domain."""
        assert self.schema
        arrays = read_arrays(self.paths[0], ["x", "y"])
        rows, count = self._unlabelled(arrays), len(arrays["x"])
        if rows.domains is None:
            rows = replace(
                rows, domains=pd.Series([self.paths[0].stem] * count, name="domain"), are_files=True
            )
        if (group := (self.schema.group or "group").lower()) in arrays:
            rows = replace(rows, subjects=subjects_of(subjects_named(as_column(arrays[group], group, count))))
        return replace(rows, y=as_column(arrays["y"], "y", count))

    @staticmethod
    def _unlabelled(arrays: dict[str, Array]) -> RawRows:
        x = as_rows(arrays["x"])
        domains = as_column(arrays["domain"], "domain", len(x)) if "domain" in arrays else None
        return replace(RawRows.of(x), domains=domains)


def read_arrays(path: Path, required: Sequence[str]) -> dict[str, Array]:
    """Return a file's arrays by their names in lower case. The `required` arrays must be there."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            require_expansion(sum(entry.file_size for entry in archive.zip.infolist()), path)
            arrays = {name.lower(): archive[name] for name in archive.files}
    except (InputError, PermissionError):
        raise
    except FileNotFoundError:
        raise InputError(f"There is no file {path}.") from None
    except MemoryError as error:
        raise InputError(f"{path} declares an array that is too large for the memory.") from error
    except (TypeError, *DAMAGE) as error:
        message = f"{path} is not an .npz file of numeric or text arrays."
        if "Object arrays" in str(error):
            message += " It holds objects. Cut signals of unequal length into windows of one length."
        raise InputError(message) from error
    if absent := [name for name in required if name not in arrays]:
        raise InputError(f"{path} needs arrays named {listing(absent)}. It has: {listing(arrays)}.")
    return arrays
