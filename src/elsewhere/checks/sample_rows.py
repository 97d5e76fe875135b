"""The finding for a table whose rows are the samples of recordings, and were read one by one."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from elsewhere.core.finding import Finding
from elsewhere.core.phrasing import option
from elsewhere.data.column_names import words_of_name
from elsewhere.data.dataset import Data
from elsewhere.data.signals.long_tables import OF_A_CLOCK, OF_A_RECORDING
from elsewhere.data.signals.windows import FEWEST_SAMPLES
from elsewhere.data.tables.kinds import NUMBER

FIRST_ROWS, FIRST_COLUMNS = 20_000, 64  # that are examined
STEADY = 0.9  # the share of a clock's steps that are near the usual one
SMOOTH = 0.5  # the correlation of a channel's neighbouring samples


def samples_as_rows(data: Data) -> Iterator[Finding]:
    """Yield a finding if the target holds for long runs of rows that are evenly timed or smooth."""
    names = data.schema.columns_of(NUMBER)[:FIRST_COLUMNS]
    y, domain = data.y[:FIRST_ROWS], data.domain[:FIRST_ROWS]
    run = np.r_[0, np.cumsum((y[1:] != y[:-1]) | (domain[1:] != domain[:-1]))]
    if not names or np.median(np.bincount(run)) < FEWEST_SAMPLES:
        return
    numbers = pd.DataFrame({name: data.inputs[name][:FIRST_ROWS] for name in names})
    clocks = [name for name in names if OF_A_CLOCK.fullmatch(words_of_name(name))]
    channels = [
        name for name in names if name not in clocks and not OF_A_RECORDING.fullmatch(words_of_name(name))
    ]
    steps = numbers[clocks].groupby(run).diff().dropna()
    is_timed = ((steps / steps.median()).sub(1).abs().lt(1 / 2).mean() > STEADY).any()
    centred = numbers[channels] - numbers[channels].groupby(run).transform("mean")
    is_smooth = (
        len(channels) > 1 and ((centred * centred.shift()).sum() / centred.pow(2).sum()).median() > SMOOTH
    )
    if channels and (is_timed or is_smooth):
        message = "The rows look like the samples of recordings, and each is predicted from itself alone."
        fix = f"To learn from the signals, add {option('signal', channels)}"
        yield Finding("long-table", tuple(channels), message, fix)
