"""Files in the journal. Equal bytes are stored once, for as long as any run has them."""

import hashlib
from collections.abc import Iterable, Iterator

from commonadk.journal.storage.interface import Connection
from commonadk_protocol.files import MAX_BYTES, File

_IS_UNUSED = "NOT EXISTS (SELECT 1 FROM files WHERE files.digest = contents.digest)"
_FIND = """
    SELECT name, media_type, digest, (SELECT length(data) FROM contents WHERE digest = files.digest)
    FROM runs AS own JOIN files ON files.id = ? JOIN runs ON runs.number = files.run
    WHERE own.id = ? AND (runs.number = own.number OR runs.conversation = own.conversation) LIMIT 1
"""


def save(connection: Connection, files: list[tuple[int, File]]) -> None:
    """Each with its run's number."""
    named = [(hashlib.sha256(file.data).hexdigest(), run, file) for run, file in files]
    contents = sorted({digest: file.data for digest, _, file in named}.items())  # one order, against deadlock
    connection.insert("INSERT INTO contents VALUES (?, ?) ON CONFLICT DO NOTHING", contents)
    rows = [(file.id, run, file.name, file.media_type, digest) for digest, run, file in named]
    connection.insert("INSERT INTO files VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", rows)


def read(connection: Connection, run_id: str, ids: Iterable[str], room: float = MAX_BYTES) -> list[File]:
    """Those that the run or its session has, as far as there is room. So a link reaches no other session's file."""
    files = []
    for identifier in ids:
        for name, media_type, digest, size in connection.read(_FIND, identifier, run_id):
            for (data,) in (
                connection.read("SELECT data FROM contents WHERE digest = ?", digest) if size <= room else ()
            ):
                files.append(File.restored(data, name, media_type))
                room -= size
    return files


def delete(connection: Connection, run: int) -> None:
    if digests := connection.read("SELECT digest FROM files WHERE run = ?", run):
        connection.lock_all()
        connection.write("DELETE FROM files WHERE run = ?", run)
        for (digest,) in digests:
            connection.write(f"DELETE FROM contents WHERE digest = ? AND {_IS_UNUSED}", digest)


def delete_orphans(connection: Connection) -> Iterator[None]:
    """Delete what the runs that are gone have left. It yields where a transaction may end."""
    connection.change("DELETE FROM files WHERE NOT EXISTS (SELECT 1 FROM runs WHERE number = files.run)")
    for (digest,) in connection.read(f"SELECT digest FROM contents WHERE {_IS_UNUSED}"):
        connection.change(f"DELETE FROM contents WHERE digest = ? AND {_IS_UNUSED}", digest)  # a run may have it again
        yield
