"""Copies a project's SQLite journal into an empty shared one. The file is left as it is."""

from commonadk.engine.work.workspace import WORKSPACES
from commonadk.errors import InvalidRequest

from .contents import workspaces
from .storage.interface import Connection, Storage

_TABLES = {  # with how many rows to hold at a time
    "runs": 500,
    "log": 50,
    "exchanges": 50,
    "notes": 50,
    "contents": 1,
    "files": 500,
    "traffic": 50,
    "pieces": 500,
    "users": 500,
    "spending": 500,
}
_MUST_BE_EMPTY = ("runs", "exchanges", "notes", "workspaces", "users", "spending")
_HIGHEST = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'runs'"


def copy(source: Storage, target: Storage) -> dict[str, int]:
    """Returns how many runs, sessions and workspaces it has copied. The first two are copied whole or not at all."""
    with source.opened() as old, old.transaction(writing=True):  # so that no run begins meanwhile
        if any(old.is_alive(owner) for (owner,) in old.read("SELECT DISTINCT owner FROM runs WHERE owner IS NOT NULL")):
            raise InvalidRequest("runs are in progress; let them end, or stop them with `commonadk down`")
        if not ((highest := old.read(_HIGHEST)[0][0]) or old.read("SELECT 1 FROM users LIMIT 1")):
            raise InvalidRequest(f"{source.folder} has no journal to copy")
        with target.opened() as new, new.transaction(writing=True):
            new.write("LOCK TABLE runs")
            if any(new.read(f"SELECT 1 FROM {table} LIMIT 1") for table in _MUST_BE_EMPTY):
                raise InvalidRequest(
                    "the shared journal has runs, sessions or users already; a copy needs an empty one"
                )
            for table, at_once in _TABLES.items():
                _copy_table(old, new, table, at_once)
            # An interrupted run stays so until it is asked for.
            new.write("UPDATE runs SET owner = NULL, is_unattended = 0")
            new.read("SELECT setval(pg_get_serial_sequence('runs', 'number'), ?)", max(highest, 1))
            [(runs, sessions)] = new.read("SELECT count(*), (SELECT count(DISTINCT session) FROM exchanges) FROM runs")
    folders = [path for path in (source.folder / WORKSPACES).glob("[!.]*") if path.is_dir()]
    problems = []
    for folder in folders:
        try:
            workspaces.exchange(target, folder)
        except (workspaces.TooLarge, OSError) as error:
            problems.append(f"{folder}: {error}")
    if problems:
        raise InvalidRequest("\n".join([f"{runs:,} runs were copied, but these workspaces were not:", *problems]))
    return {"runs": runs, "sessions": sessions, "workspaces": len(folders)}


def _copy_table(old: Connection, new: Connection, table: str, at_once: int) -> None:
    columns = [name for (name,) in old.read("SELECT name FROM pragma_table_info(?)", table)]
    query = f"SELECT rowid, {', '.join(columns)} FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT {at_once}"
    statement, last = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})", 0
    while rows := old.read(query, last):
        new.insert(statement, [row[1:] for row in rows])
        last = rows[-1][0]
