"""Stores texts that have much in common, as the requests of a conversation do, in the space of what is new in each.

A text is cut at places that its own content decides, so that what is added or changed leaves the other pieces as they
were. The list of a text's pieces is cut in the same way, up to one top piece. Each piece is stored once.
"""

import hashlib
import re
import sqlite3
from collections.abc import Iterable, Iterator

from .database import Damaged

_DIGEST_BYTES = 16
_TEXT, _LIST = b"t", b"l"
_CUT = re.compile(rb"(?s).{512}.{0,3584}?(?:\\n|\},|\. )|.{1,4096}")  # at a line's, an object's or a sentence's end
_ENDS_A_LIST = 32  # a digest does if its first byte is lower, which is one in eight
_LONGEST_LIST = 64


def save(database: sqlite3.Connection, owner: str, text: bytes) -> bytes:
    """Returns the digest of its top piece."""
    made: dict[bytes, bytes] = {}

    def named(data: bytes) -> bytes:
        made[digest := hashlib.blake2b(data, digest_size=_DIGEST_BYTES).digest()] = data
        return digest

    level = [named(_TEXT + piece) for piece in _CUT.findall(text) or [b""]]
    while level[1:]:
        level = [named(_LIST + b"".join(group)) for group in _groups(level)]
    due = level[:]
    while due:  # all that is below a stored piece is stored too
        data = made[digest := due.pop()]
        if database.execute("INSERT OR IGNORE INTO pieces VALUES (?, ?, ?)", (owner, digest, data)).rowcount:
            due += _below(data)
    return level[0]


class Reader:
    """Reads one owner's texts, and each of their pieces once."""

    def __init__(self, database: sqlite3.Connection, owner: str) -> None:
        self._database, self._owner = database, owner
        self._known: dict[bytes, bytes] = {}

    def text(self, digest: bytes) -> bytes:
        if digest not in self._known:
            query = "SELECT data FROM pieces WHERE owner = ? AND digest = ?"
            if not (row := self._database.execute(query, (self._owner, digest)).fetchone()):
                raise Damaged("a piece of a request is missing")
            self._known[digest] = row["data"]
        data = self._known[digest]
        return data[1:] if data.startswith(_TEXT) else b"".join(map(self.text, _below(data)))


def keep_only(database: sqlite3.Connection, owner: str, tops: Iterable[bytes]) -> None:
    """Delete the owner's pieces that none of these texts has. Call it within a transaction."""
    query = "SELECT digest, CASE WHEN substr(data, 1, 1) = ? THEN data ELSE x'' END FROM pieces WHERE owner = ?"
    unused: dict[bytes, bytes] = dict(map(tuple, database.execute(query, (_LIST, owner))))
    due = [*tops]
    while due:
        due += _below(unused.pop(due.pop(), b""))
    database.executemany("DELETE FROM pieces WHERE owner = ? AND digest = ?", ((owner, digest) for digest in unused))


def _groups(digests: list[bytes]) -> Iterator[list[bytes]]:
    group: list[bytes] = []
    for digest in digests:
        group.append(digest)
        if (group[1:] and digest[0] < _ENDS_A_LIST) or len(group) == _LONGEST_LIST:
            yield group
            group = []
    yield from [group] * bool(group)


def _below(data: bytes) -> list[bytes]:
    return (
        [data[at : at + _DIGEST_BYTES] for at in range(1, len(data), _DIGEST_BYTES)] if data.startswith(_LIST) else []
    )
