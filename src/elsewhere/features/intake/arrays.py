"""The intake of a model of arrays."""

import numpy as np

from elsewhere.core.errors import InputError
from elsewhere.core.streams import Stream
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.features.intake.base import Intake, NewRows
from elsewhere.io.datasets import is_dataset, unlabelled
from elsewhere.io.kinds import SIGNAL
from elsewhere.io.rows import as_typed_array, columns_of
from elsewhere.io.tables import Table


class ArrayIntake(Intake):
    """Takes rows of the shape and type that training's had."""

    def read(self, rows: object, all_columns: bool) -> NewRows:
        given = rows.x if isinstance(rows, Data) else rows
        if is_dataset(rows):
            given = unlabelled(rows)
        if isinstance(given, Stream):
            self._fitted(given[:1])
            return NewRows(columns_of(given, self.schema.columns))
        cells = self.cells(rows, all_columns)
        table = cells if isinstance(cells, Table) else None
        x = self._fitted(np.asarray(cells if table is None else table.cells))
        return NewRows(columns_of(x, self.schema.columns), table)

    def _fitted(self, x: Array) -> Array:
        schema = self.schema
        if is_signal := bool(schema.columns_of(SIGNAL)):
            _require_signals(x, *schema.shape)
        if x.shape[1:] != schema.shape:
            raise InputError(f"Expected rows of shape {list(schema.shape)}, not {list(x.shape[1:])}.")
        if is_signal and x.dtype == np.uint8:
            x = x.astype(np.float32)
        if schema.pixels != (x.dtype == np.uint8):
            wanted = "uint8 pixels from 0 to 255" if schema.pixels else "floats"
            raise InputError(f"The model was trained on {wanted}, and these rows are {x.dtype}.")
        return as_typed_array(x)


def _require_signals(x: Array, channels: int, samples: int) -> None:
    if x.ndim != 3 or x.shape[1:] == (channels, samples):
        return
    if x.shape[1:] == (samples, channels):
        fix = "Make time the last axis: x.transpose(0, 2, 1)."
    elif x.shape[1] != channels:
        fix = "Give it the same channels, in the same order."
    else:
        fix = "Cut them into windows of that length, at the same rate of sampling."
    raise InputError(
        f"The model takes signals of shape [channels, samples] = [{channels}, {samples}], and these have "
        f"{list(x.shape[1:])}. {fix}"
    )
