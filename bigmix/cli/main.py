"""The entry point: commands in, and one message and an exit code out."""

import io
import logging
import signal
import sys
import warnings
from typing import Annotated, Any

import typer

from bigmix.cli import info, report, simulate, work
from bigmix.errors import BigmixWarning, Terminated
from bigmix.version import VERSION

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
fit = typer.Typer(no_args_is_help=True, help="Fit a model, and save it.")
fit.command("mixture")(work.fit_mixture)
fit.command("hmm")(work.fit_hmm)
app.add_typer(fit, name="fit")
for command in (work.score, work.run, work.select, work.ingest, simulate.simulate, info.info, report.report):
    app.command()(command)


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


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _terminate(number: int, _: Any) -> None:
    raise Terminated(number)


def main(arguments: list[str] | None = None) -> None:
    handlers = {number: signal.signal(number, _terminate) for number in (signal.SIGTERM, signal.SIGINT)}
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may have letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    # What Dask logs of a lost connection or a failed task comes back as the one error below.
    logging.disable(logging.ERROR)
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        warnings.simplefilter("default", BigmixWarning)
        try:
            app(arguments, prog_name="bigmix")
        except (Exception, Terminated) as error:
            from bigmix.jobs.outcome import EXIT_DEFECT, exit_code_and_message

            code, message = exit_code_and_message(error)
            if code == EXIT_DEFECT:
                raise
            print(f"error: {message}", file=sys.stderr)
            sys.exit(code)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
            logging.disable(logging.NOTSET)
