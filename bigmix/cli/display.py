"""Progress on standard error, and summaries on standard output."""

import json
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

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


def _shown(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {_shown(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_shown, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,}" if float(value).is_integer() else f"{value:,.6f}"
    return str(value)


def _rounded(values: Any) -> str:
    return (
        f"[{', '.join(map(_rounded, values[:12]))}{', ...' * (len(values) > 12)}]"
        if isinstance(values, list)
        else f"{values:.3g}"
    )


def show(summary: Mapping[str, Any], as_json: bool, heading: object = None) -> None:
    from bigmix.storage.results.encoding import json_safe

    if as_json:
        print(json.dumps(json_safe(dict(summary))))
        return
    if heading is not None:
        print(heading, end="\n\n")
    sections = {key: value for key, value in summary.items() if key in ("input", "fit", "score") and value}
    _print_lines({key: value for key, value in summary.items() if key not in sections}, "")
    for key, section in sections.items():
        print(key)
        _print_lines(section, "  ")


def _print_lines(values: Mapping[str, Any], indent: str) -> None:
    errors = {f"standard error of {name}": _rounded(each) for name, each in values.get("standard_errors", {}).items()}
    shown = {key: value for key, value in values.items() if value not in (None, [], {}) and key != "standard_errors"}
    lines = {key.removeprefix("n_").replace("_", " "): _shown(value) for key, value in shown.items()} | errors
    for key, text in lines.items():
        print(f"{indent}{key:<{max(map(len, lines))}}  {text}")
