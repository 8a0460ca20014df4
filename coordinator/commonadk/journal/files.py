"""Files in the journal. Equal bytes are stored once, for as long as any run has them."""

import hashlib
import sqlite3
from collections.abc import Iterable

from commonadk_protocol.files import MAX_BYTES, File

UNUSED = "SELECT digest FROM contents WHERE digest NOT IN (SELECT digest FROM files)"
_FIND = """
    SELECT name, media_type, digest, (SELECT length(data) FROM contents WHERE digest = files.digest) AS size
    FROM runs AS own JOIN files ON files.id = ? JOIN runs ON runs.number = files.run
    WHERE own.id = ? AND (runs.number = own.number OR runs.conversation = own.conversation) LIMIT 1
"""


def save(database: sqlite3.Connection, run_id: str, files: Iterable[File]) -> None:
    for file in files:
        digest = hashlib.sha256(file.data).hexdigest()
        database.execute("INSERT OR IGNORE INTO contents VALUES (?, ?)", (digest, file.data))
        row = file.id, file.name, file.media_type, digest, run_id
        database.execute("INSERT OR IGNORE INTO files SELECT ?, number, ?, ?, ? FROM runs WHERE id = ?", row)


def read(database: sqlite3.Connection, run_id: str, ids: Iterable[str], room: float = MAX_BYTES) -> list[File]:
    """Those that the run or its session has, as far as there is room. So a link reaches no other session's file."""
    files = []
    for identifier in ids:
        if (row := database.execute(_FIND, (identifier, run_id)).fetchone()) and row["size"] <= room:
            [data] = database.execute("SELECT data FROM contents WHERE digest = ?", (row["digest"],)).fetchone()
            files.append(File.restored(data, row["name"], row["media_type"]))
            room -= row["size"]
    return files
