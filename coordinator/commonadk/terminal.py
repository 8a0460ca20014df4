"""Writing to a terminal, where text from models, tools and files must stay text."""

import logging
import re
import sys
from collections.abc import Callable

Notify = Callable[[str], None]
"""Takes a line of progress or a warning, as `print_notice` does."""

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
# Unicode's default ignorable code points, less those that Python already calls unprintable.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


class Detail(str):
    """A line of progress that only `--verbose` shows, such as uv's own output."""


def harmless(text: str) -> str:
    """Control characters, apart from tabs and line ends, written out as `\\x1b` and the like."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def visible(text: str) -> str:
    """Line ends, zero-width characters and those that turn text around are written out."""
    return "".join(c if c.isprintable() and not _BLANK.match(c) else ascii(c)[1:-1] for c in text)


def print_notice(text: str) -> None:
    """Progress or a warning, on standard error."""
    if isinstance(text, Detail):
        logging.getLogger("commonadk").debug("commonadk: %s", harmless(text))
    else:
        print(f"commonadk: {harmless(text)}", file=sys.stderr, flush=True)
