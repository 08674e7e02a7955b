"""The entry point: commands in, and one message and an exit code out."""

import sys
import warnings
from typing import Annotated, Any

import typer

from bigmix.cli import fit, info, score, simulate
from bigmix.errors import BigmixError
from bigmix.version import VERSION

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.add_typer(fit.app, name="fit")
app.command()(score.score)
app.command()(simulate.simulate)
app.command()(info.info)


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


def main(arguments: list[str] | None = None) -> None:
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="bigmix")
        except (BigmixError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(EXIT_BAD_INPUT if isinstance(error, BigmixError) else EXIT_FAILED)
