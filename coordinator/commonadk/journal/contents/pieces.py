"""Stores texts that have much in common, as the requests of a conversation do, in the space of what is new in each.

A text is cut at places that its own content decides, so that what is added or changed leaves the other pieces as they
were. The list of a text's pieces is cut in the same way, up to one top piece. Each piece is stored once.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator

from commonadk.journal.storage.interface import Connection, Damaged

_DIGEST_BYTES = 16
_TEXT, _LIST = b"t", b"l"
_CUT = re.compile(rb"(?s).{512}.{0,3584}?(?:\\n|\},|\. )|.{1,4096}")  # at a line's, an object's or a sentence's end
_ENDS_A_LIST = 32  # a digest does if its first byte is lower, which is one in eight
_LONGEST_LIST = 64


class Cutter:
    """Cuts one owner's texts. It remembers the last, and neither cuts nor stores again what that began with."""

    def __init__(self) -> None:
        self._last: list[tuple[bytes, bytes]] = []  # each piece of text, with its digest
        self._stored: set[bytes] = set()
        self._used: set[bytes] = set()

    @property
    def size(self) -> int:
        return sum(len(piece) for piece, _ in self._last)

    def for_next_run(self) -> None:
        """Count only on the pieces of the run that has just ended, since earlier ones may be pruned."""
        self._stored, self._used = self._used, set()

    def cut(self, text: bytes) -> tuple[bytes, dict[bytes, bytes]]:
        """The digest of its top piece, and the pieces to store, by digest."""
        new: dict[bytes, bytes] = {}

        def named(data: bytes) -> bytes:
            digest = hashlib.blake2b(data, digest_size=_DIGEST_BYTES).digest()
            if digest not in self._stored:
                new[digest] = data
            self._used.add(digest)
            return digest

        at = same = 0
        for piece, digest in self._last[:-1]:  # the last was cut by the text's end
            if not (digest in self._stored and text.startswith(piece, at)):
                break
            at, same = at + len(piece), same + 1
        self._last[same:] = [(piece, named(_TEXT + piece)) for piece in _CUT.findall(text, at) or [b""]]
        self._used.update(level := [digest for _, digest in self._last])
        while level[1:]:
            level = [named(_LIST + b"".join(group)) for group in _groups(level)]
        self._stored.update(new)
        return level[0], new


def save(connection: Connection, pieces: dict[tuple[str, bytes], bytes]) -> None:
    """`pieces` has each by its owner and digest."""
    rows = [(*key, data) for key, data in sorted(pieces.items())]  # one order, against deadlock
    connection.insert("INSERT INTO pieces VALUES (?, ?, ?) ON CONFLICT DO NOTHING", rows)


class Reader:
    """Reads one owner's texts, and each of their pieces once."""

    def __init__(self, connection: Connection, owner: str) -> None:
        self._connection, self._owner = connection, owner
        self._known: dict[bytes, bytes] = {}

    def text(self, digest: bytes) -> bytes:
        self._fetch([digest])
        if (data := self._known[digest]).startswith(_TEXT):
            return data[1:]
        self._fetch(below := _below(data))
        return b"".join(map(self.text, below))

    def _fetch(self, digests: list[bytes]) -> None:
        if missing := {digest for digest in digests if digest not in self._known}:
            query = f"SELECT digest, data FROM pieces WHERE owner = ? AND digest IN ({','.join('?' * len(missing))})"
            if len(found := self._connection.read(query, self._owner, *missing)) < len(missing):
                raise Damaged("a piece of a request is missing")
            self._known.update(found)


def keep_only(connection: Connection, owner: str, tops: Iterable[bytes]) -> None:
    """Delete the owner's pieces that none of these texts has. Call it within a transaction."""
    if not (due := [*tops]):
        connection.change("DELETE FROM pieces WHERE owner = ?", owner)
        return
    query = "SELECT digest, CASE WHEN substr(data, 1, 1) = ? THEN data END FROM pieces WHERE owner = ?"
    unused: dict[bytes, bytes | None] = dict(connection.read(query, _LIST, owner))
    while due:
        due += _below(unused.pop(due.pop(), None) or b"")
    for digest in unused:
        connection.write("DELETE FROM pieces WHERE owner = ? AND digest = ?", owner, digest)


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
