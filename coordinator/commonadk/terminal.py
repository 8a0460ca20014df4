"""Writing to a terminal, where text from models, tools and files must stay text."""

import json
import logging
import os
import re
import sys
import time
from collections.abc import Callable

Notify = Callable[[str], None]
"""Takes a line of progress or a warning, as `print_notice` does."""

LOG_FORMAT = "COMMONADK_LOG_FORMAT"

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
        line = json_line("commonadk", text) if logs_json() else f"commonadk: {harmless(text)}"
        print(line, file=sys.stderr, flush=True)


def logs_json() -> bool:
    return os.environ.get(LOG_FORMAT, "").strip().lower() == "json"


def json_line(source: str, message: str, **fields: object) -> str:
    seconds, milliseconds = divmod(time.time_ns() // 10**6, 1000)
    stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{milliseconds:03}Z"
    return json.dumps({"time": stamp, "source": source, "message": message, **fields})
