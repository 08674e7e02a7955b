"""Progress, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

_SECONDS_BETWEEN_LINES = 5.0


def log(text: str) -> None:
    print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}", file=sys.stderr, flush=True)


@contextmanager
def progress() -> Iterator[Callable[..., None]]:
    """A bar on a terminal, and plain lines elsewhere."""
    if sys.stderr.isatty():
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
        )
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("starting", total=None)
            yield lambda text, done=0, total=None, _="": bar.update(task, description=text, completed=done, total=total)
        return
    last_line = -_SECONDS_BETWEEN_LINES

    def report(text: str, done: int = 0, total: int | None = None, unit: str = "blocks") -> None:
        nonlocal last_line
        if done in (0, total) or time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            log(text if total is None else f"{text}: {done} of {total} {unit}")

    yield report
