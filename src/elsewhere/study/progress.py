"""A progress bar on standard error that worker processes can move."""

import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

TICK_SECONDS, LOG_SECONDS = 0.25, 30


@dataclass(frozen=True)
class Gauge:
    """One job's share done, as a byte in a file, which any process can write without a queue or a server."""

    path: Path
    position: int

    def __call__(self, share: float) -> None:
        with self.path.open("r+b") as file:
            file.seek(self.position)
            file.write(bytes([round(share * 255)]))


@contextmanager
def gauges(title: str, costs: Sequence[float], visible: bool) -> Iterator[list[Gauge]]:
    """Yield a gauge for each job. Where there is no terminal, a line is logged now and then instead."""
    console, stop = Console(stderr=True, quiet=not visible), threading.Event()
    columns = TextColumn(title, markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=console, redirect_stdout=False)
    task = bar.add_task(title, total=1)

    def follow(path: Path) -> None:
        ticks, stopped = 0, False
        while not stopped:
            stopped, ticks = stop.wait(TICK_SECONDS), ticks + 1
            done = float(np.average(np.frombuffer(path.read_bytes(), np.uint8) / 255, weights=costs))
            bar.update(task, completed=done)
            if not console.is_terminal and ticks % (LOG_SECONDS / TICK_SECONDS) == 0:
                console.print(f"{title}: {done:.0%}", markup=False)

    with tempfile.TemporaryDirectory() as folder, bar if visible else nullcontext():
        path = Path(folder) / "progress"
        path.write_bytes(bytes(len(costs)))
        follower = threading.Thread(target=follow, args=(path,), daemon=True)
        follower.start()
        try:
            yield [Gauge(path, position) for position in range(len(costs))]
        finally:
            stop.set()
            follower.join()
