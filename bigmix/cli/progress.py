"""Progress, on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

if TYPE_CHECKING:
    from bigmix.jobs.runner import ShowProgress

_SECONDS_BETWEEN_LINES = 5.0


class _Lines:
    """Prints the start and the end of each stage, and a line every few seconds between them."""

    def __init__(self) -> None:
        self._last_printed = -_SECONDS_BETWEEN_LINES

    def __call__(self, text: str, done: int = 0, total: int | None = None, unit: str = "blocks") -> None:
        is_due = time.monotonic() - self._last_printed > _SECONDS_BETWEEN_LINES
        if not is_due and done not in (0, total):
            return
        self._last_printed = time.monotonic()
        line = text if total is None else f"{text}: {done} of {total} {unit}"
        print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}", file=sys.stderr, flush=True)


@contextmanager
def progress() -> Iterator["ShowProgress"]:
    """Show progress as a bar on a terminal, and as plain lines elsewhere."""
    if not sys.stderr.isatty():
        yield _Lines()
        return

    description = TextColumn("{task.description}", markup=False)
    columns = (description, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=None)

        def move_bar(text: str, done: int = 0, total: int | None = None, unit: str = "blocks") -> None:
            bar.update(task, description=text, completed=done, total=total)

        yield move_bar
