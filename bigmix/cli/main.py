"""The entry point: commands in, and one message and an exit code out."""

import io
import logging
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from bigmix.cli import info, report, simulate, work
from bigmix.cli.flags import Command
from bigmix.errors import BigmixWarning, Terminated
from bigmix.redaction import redacted
from bigmix.version import VERSION


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        """List `fit` first. Typer would list it last, since it is a group."""
        return sorted(super().list_commands(ctx), key=lambda name: name != "fit")

    def invoke(self, ctx: Any) -> Any:
        """Redact usage errors, which Typer prints itself and which quote the argument at fault."""
        try:
            return super().invoke(ctx)
        except Exception as error:
            message = vars(error).get("message")
            if isinstance(message, str):
                vars(error)["message"] = redacted(message)
            raise


app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    epilog="Each command's --help ends with an example. To begin: bigmix fit mixture --help",
)
fit = typer.Typer(no_args_is_help=True, help="Fit a model, and save it.")
app.add_typer(fit, name="fit", rich_help_panel="Work")


def _add(group: typer.Typer, name: str, command: Command, example: str, panel: str | None = None) -> None:
    group.command(name, epilog=f"Example: bigmix {example}", rich_help_panel=panel)(command)


_add(fit, "mixture", work.fit_mixture, "fit mixture ocean.zarr -k 3 -o model.nc")
_add(fit, "hmm", work.fit_hmm, "fit hmm ocean.zarr -k 3 --time time -o model.nc")
_add(app, "select", work.select, "select ocean.zarr -k 2-4 --covariance-type diag -o model.nc", "Work")
_add(app, "score", work.score, "score model.nc ocean.zarr -o scores.zarr", "Work")
_add(app, "run", work.run, "run job.yaml --dry-run", "Work")
_add(app, "info", info.info, "info model.nc", "Inspect")
_add(app, "report", report.report, "report model.nc scores.zarr --input ocean.zarr -o report.html", "Inspect")
_add(app, "ingest", work.ingest, "ingest visits.csv --sequence shop --time day -o visits.zarr", "Make data")
_add(app, "simulate", simulate.simulate, "simulate -k 3 --size time=20,lat=9,lon=18 -o ocean.zarr", "Make data")


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"bigmix {VERSION}")
        raise typer.Exit


@app.callback()
def _bigmix(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Gaussian mixtures and hidden Markov models for data larger than memory."""


@contextmanager
def _signals_as_exceptions() -> Iterator[None]:
    """Let a signal unwind the command, so that it releases its locks and leaves its record."""

    def terminate(number: int, _frame: object) -> None:
        raise Terminated(number)

    earlier_handlers = {number: signal.signal(number, terminate) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)


@contextmanager
def _without_logging() -> Iterator[None]:
    """Silence Dask's log of a lost connection or a failed task, which comes back as the command's one error."""
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


@contextmanager
def _warnings_as_lines() -> Iterator[None]:
    """Print each warning once, though an input may be opened twice."""
    printed = set()

    def print_warning(message: Warning | str, *_: object, **__: object) -> None:
        text = str(message)
        if text not in printed:
            printed.add(text)
            print(f"warning: {redacted(text)}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = print_warning
        warnings.simplefilter("default", BigmixWarning)
        yield


def main(arguments: list[str] | None = None) -> None:
    """Run one command, and exit with its code."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may have letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")

    with _signals_as_exceptions(), _without_logging(), _warnings_as_lines():
        try:
            app(arguments, prog_name="bigmix")
        except (Exception, Terminated) as error:
            from bigmix.jobs.outcome import EXIT_DEFECT, exit_code_and_message

            code, message = exit_code_and_message(error)
            if code == EXIT_DEFECT:
                print(redacted(traceback.format_exc()), file=sys.stderr)
            else:
                print(f"error: {message}", file=sys.stderr)
            sys.exit(code)
