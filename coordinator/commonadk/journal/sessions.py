"""Reads what a session had before a run. The sessions that were last used stay in memory, and only news is read."""

import json
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from commonadk.engine.state.records import ENDED
from commonadk.engine.state.secrets import Secrets, has_seal
from commonadk_protocol.conversation import Earlier, entries_from

from . import runs
from .contents.pieces import Cutter
from .entries import decoding
from .ownership import Ownership
from .storage.interface import Connection, Row
from .storage.schema import UNFINISHED

_MAX_BYTES = 16 * 2**20  # of text; the objects take about five times that
_BYTES_OF_NONE = 2_000


class Unfinished(NamedTuple):
    """An earlier run of the session that has not ended."""

    run: runs.RunRow
    is_claimed: bool

    @classmethod
    def ahead_of(cls, connection: Connection, own: Ownership, run: int, session: str) -> Self | None:
        """The latest before the run of this number."""
        before = f"WHERE {UNFINISHED} AND session = ? AND number < ? ORDER BY number DESC LIMIT 1"
        while ahead := runs.select(connection, before, session, run):
            if (found := cls(*own.with_claim(connection, ahead[0]))).run.status not in ENDED:
                return found
        return None


class News(NamedTuple):
    """The rows that a `WarmSession` lacks."""

    exchanges: list[Row]
    notes: list[Row]
    has_last_run: bool


@dataclass
class WarmSession:
    """It never holds the latest exchange, which changes if that run has failed and is resumed."""

    earlier: Earlier = field(default_factory=Earlier)
    next_exchange: int = 0
    """The run of the first exchange that it does not hold."""
    seals: int = 0
    """How many secrets were known when its text was unsealed."""
    cutter: Cutter = field(default_factory=Cutter)
    last_run: int = 0
    """The run whose requests that has cut."""
    size: int = 0

    def news(self, connection: Connection, run: int, session: str, has_history: bool) -> News:
        exchanges: list[Row] = []
        if has_history:
            query = "SELECT run, agent, entries FROM exchanges WHERE session = ? AND run >= ? AND run < ? ORDER BY run"
            exchanges = connection.read(query, session, self.next_exchange, run)
            if self.next_exchange and not (exchanges and exchanges[0][0] == self.next_exchange):  # it was pruned
                exchanges = connection.read(query, session, 0, run)
        notes = connection.read("SELECT key, value FROM notes WHERE session = ?", session)
        has_last_run = self.last_run and connection.read("SELECT 1 FROM runs WHERE number = ?", self.last_run)
        return News(exchanges, notes, bool(has_last_run))

    def catch_up(self, news: News, secrets: Secrets) -> tuple[str | None, Earlier, dict[str, Any]]:
        """Returns the agent that answered last, the conversation and the notes."""

        def loaded(text: str) -> Any:
            return secrets.unseal_within(json.loads(text)) if has_seal(text) else json.loads(text)

        def after(earlier: Earlier, exchanges: list[Row]) -> Earlier:
            return earlier.extended(entries_from([entry for _, _, text in exchanges for entry in loaded(text)]))

        if not news.has_last_run:
            self.cutter = Cutter()
        if not (news.exchanges and news.exchanges[0][0] == self.next_exchange):
            self.earlier = Earlier()
        self.next_exchange, last, _ = news.exchanges[-1] if news.exchanges else (0, None, "")
        with decoding():
            self.earlier = after(self.earlier, news.exchanges[:-1])
            return last, after(self.earlier, news.exchanges[-1:]), {key: loaded(value) for key, value in news.notes}


class WarmSessions:
    """A run takes its session out, so that no other shares it, and puts it back once all that it did is on disk."""

    def __init__(self) -> None:
        self._sessions: OrderedDict[str, WarmSession] = OrderedDict()
        self._size = 0

    def take(self, session: str, seals: int) -> WarmSession:
        if warm := self._sessions.pop(session, None):
            self._size -= warm.size
        return warm if warm and warm.seals == seals else WarmSession(seals=seals)

    def put(self, session: str, warm: WarmSession, run: int) -> None:
        self.take(session, 0)
        warm.cutter.for_next_run()
        warm.last_run, warm.size = run, _BYTES_OF_NONE + len(warm.earlier.packed) + warm.cutter.size // 4
        self._sessions[session] = warm
        self._size += warm.size
        while self._size > _MAX_BYTES:
            self._size -= self._sessions.popitem(last=False)[1].size
