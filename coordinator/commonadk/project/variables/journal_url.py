"""Which journal a project uses: its own SQLite file, or the PostgreSQL database that COMMONADK_JOURNAL names."""

import contextlib
import os
import re
from pathlib import Path

from commonadk.errors import JournalError

from .secret_values import JOURNAL_URL

_SCHEME = re.compile(r"(?i)^postgres(ql)?(\+\w+)?://")  # SQLAlchemy's URLs name a driver too
_PLACE = re.compile(r"postgresql://(?:[^/@]*@)?((?:[\w.%-]+|\[[\w:.%]+\]|:\d+|,)*+(?:/[^?@&=]*)?)(?:\?[^/@]*=.*)?")


def journal_url(root: Path) -> str | None:
    """From the shell or the project's `.env` files. None stands for SQLite. `docker --env-file` leaves quotes on."""
    if not (url := os.environ.get(JOURNAL_URL, "").strip().strip("'\"") or _in_dotenv([root.parent, root])):
        return None
    if not _SCHEME.match(url):
        raise JournalError(f"{JOURNAL_URL} must begin with postgresql://; without it, the journal is an SQLite file")
    return _SCHEME.sub("postgresql://", url)


def without_login(url: str) -> str:
    """The hosts and the database, as libpq reads them. Any part of a URL of another form may be its password."""
    return f"postgresql://{place[1] if (place := _PLACE.fullmatch(url)) else '...'}"


def _in_dotenv(folders: list[Path]) -> str:
    def is_named(folder: Path) -> bool:
        with contextlib.suppress(OSError):
            return (path := folder / ".env").is_file() and JOURNAL_URL.encode() in path.read_bytes()
        return False

    if not any(map(is_named, folders)):  # which spares most commands these imports
        return ""
    from commonadk.project.files.report import Report

    from .dotenv import Dotenv

    dotenv = Dotenv(folders, report := Report())
    report.raise_errors()
    return dotenv.under({name: value for name, value in os.environ.items() if value}).get(JOURNAL_URL, "").strip()
