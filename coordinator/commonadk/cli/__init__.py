"""The `commonadk` command. Each command is a typed function, whose docstring is its help."""

import io
import logging
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from commonadk.errors import CommonADKError
from commonadk.terminal import print_notice

from .commands import Commands

FAILED, WAITING, INTERRUPTED = 1, 3, 130

app = typer.Typer(
    cls=Commands,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0 finished, 1 failed or invalid, 2 wrong usage, 3 waiting for a person, 130 interrupted.",
)
log = logging.getLogger("commonadk")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"commonadk {version('commonadk')}")
        raise typer.Exit


@app.callback()
def commonadk(
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Show tracebacks and uv's own output. Every command takes it.")
    ] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Run agents from several frameworks as one crew.

    Examples:
      commonadk init demo
      commonadk run demo "How long is this sentence?" --scripted demo/common/script.yaml
    """
    log.setLevel(logging.DEBUG if verbose else logging.NOTSET)
    if verbose and not log.handlers:
        log.addHandler(logging.StreamHandler())


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # or a character that the locale lacks would lose the answer
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        typer.main.get_command(app).main(argv, prog_name="commonadk")
    except SystemExit as ending:
        return int(ending.code or 0)
    except Exception as error:
        if log.level == logging.DEBUG:
            raise
        expected = isinstance(error, CommonADKError | OSError)
        print_notice(str(error) if expected else f"{error!r}; --verbose shows the traceback")
    return FAILED
