"""A progress bar on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from elsewhere.core.text import printable

LOG_SECONDS = 30


@contextmanager
def bar(title: str, visible: bool) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the share done. With no terminal, a line is logged now and then instead."""
    title = printable(title)
    console, logged = Console(stderr=True, quiet=not visible), time.monotonic()
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    progress = Progress(*columns, console=console, redirect_stdout=False)
    task = progress.add_task(title, total=1)

    def tell(share: float) -> None:
        nonlocal logged
        progress.update(task, completed=min(share, 1))
        if not console.is_terminal and time.monotonic() - logged > LOG_SECONDS:
            logged = time.monotonic()
            console.print(f"{title}: {min(share, 1):.0%}", markup=False)

    with progress if visible else nullcontext():
        yield tell
        progress.update(task, completed=1)
