"""The one interface to a journal's database. All else in `journal/` is SQL that SQLite and PostgreSQL both take."""

from pathlib import Path

from commonadk.errors import require_extra

from .interface import Storage


def storage_of(folder: Path, url: str | None = None) -> Storage:
    """`folder` is the project's state folder. Nothing is opened yet."""
    if url is None:
        from .sqlite import SQLiteStorage

        return SQLiteStorage(folder)
    require_extra("postgres", "a journal in PostgreSQL", "psycopg")
    from .postgres import PostgresStorage

    return PostgresStorage(folder, url)
