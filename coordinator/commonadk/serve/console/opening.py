"""Opens the console in this machine's browser."""

import threading
import webbrowser
from pathlib import Path

from markupsafe import Markup

_FORWARDING = Markup('<!doctype html><meta http-equiv="refresh" content="0;url={0}"><a href="{0}">Open the console</a>')


def open_signed_in(url: str, state: Path) -> None:
    """The address has a token, and every user can read a command line. So the browser gets a file that leads there."""
    (page := state / "console.html").touch(0o600)
    page.write_text(_FORWARDING.format(url))
    threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()  # some browsers do not return
