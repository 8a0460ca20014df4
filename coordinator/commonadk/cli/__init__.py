"""The `commonadk` command. Each subcommand's module is imported only when it runs."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from ..errors import CommonADKError
from .arguments import build_parser
from .output import err

FAILED, WAITING, INTERRUPTED = 1, 3, 130


def main(argv: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # or a character that the locale lacks would lose the answer
        sys.stdout.reconfigure(errors="backslashreplace")
    module, function = options.handler.split(":")
    try:
        status: int = getattr(import_module(f".{module}", __name__), function)(options)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # as in `commonadk logs | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except Exception as error:
        if options.verbose:
            raise
        expected = isinstance(error, CommonADKError | OSError)
        err(f"commonadk: {error}" if expected else f"commonadk: {error!r}; --verbose shows the traceback")
        return FAILED
    return status
