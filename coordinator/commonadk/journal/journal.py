"""The journal as a coordinator uses it."""

import asyncio
import contextlib
import time
import uuid
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Collection
from functools import partial
from typing import TypeVar

from commonadk.engine.state.records import Start
from commonadk.engine.state.run_state import RunState
from commonadk.engine.state.secrets import Secrets, mask_seals
from commonadk.errors import CommonADKError, InvalidRequest
from commonadk.project.variables.secret_values import JOURNAL_URL
from commonadk_protocol.conversation import Earlier, entries_from
from commonadk_protocol.events import Event
from commonadk_protocol.files import File

from . import runs
from .appends import Unsaved
from .claim import Claim
from .entries import Reader, as_it_is
from .ownership import Hold, Ownership
from .sessions import Unfinished, WarmSession, WarmSessions
from .storage.interface import GRACE_SECONDS, Connection, Storage
from .writer import Writer

T = TypeVar("T")

POLL_SECONDS = 0.2
"""How often to look for what other processes have done, where no notice tells of it."""
_HEARTBEAT_SECONDS = 1
_MAX_SHARED_ID_BYTES = 1_024  # PostgreSQL can index about 2,700
_ASKED = "SELECT id, cancel FROM runs WHERE owner = ? AND cancel + is_followed > 0"


class Journal:
    """Adds and claims runs for one coordinator, reads their sessions, and sees to what others ask of them."""

    def __init__(self, storage: Storage, ownership: Ownership, secrets: Secrets) -> None:
        self.storage = storage
        self.ownership = ownership
        self._secrets = secrets
        self._writer = Writer(ownership)
        self._claims: dict[str, Claim] = {}
        self._sessions = WarmSessions()
        self._joined: dict[Claim, WarmSession] = {}
        self._project: str | None = None
        self._followers: defaultdict[str, set[asyncio.Event]] = defaultdict(set)
        self._is_asked = asyncio.Event()
        loop = asyncio.get_running_loop()
        self._stop_listening = storage.listen(lambda run_id: loop.call_soon_threadsafe(self._hear_of, run_id))
        self._watching = asyncio.create_task(self._watch())

    @classmethod
    async def open(cls, storage: Storage, secrets: Secrets) -> "Journal":
        return cls(storage, await asyncio.to_thread(Ownership, storage), secrets)

    @property
    def is_reachable(self) -> bool:
        return not self.storage.is_shared or time.monotonic() - self.ownership.answered_at < GRACE_SECONDS

    async def close(self) -> None:
        self._watching.cancel()
        self._stop_listening()
        await self._writer.close()

    def use(self, work: Callable[[Connection], T]) -> "asyncio.Future[T]":
        return self._writer.in_thread(partial(self.ownership.use, work))

    async def check_project(self, name: str) -> None:
        """Coordinators carry each other's runs on, so a shared journal belongs to the first project that uses it."""

        def owner(connection: Connection) -> str:
            connection.change("UPDATE journal SET project = ? WHERE project IS NULL", name)
            return str(connection.read("SELECT project FROM journal")[0][0])

        if self.storage.is_shared and name != self._project:
            if (known := await self.use(owner)) != name:
                cause = f"{JOURNAL_URL} names the journal of the project `{known}`, and this is `{name}`"
                advice = "after a new name, run `UPDATE commonadk.journal SET project = NULL` there"
                raise InvalidRequest(f"{cause}; give each project a database of its own or, {advice}")
            self._project = name

    def add(self, start: Start, key: str | None, attached: Collection[File] = ()) -> Claim:
        """Claim a new run. It is written with its first save, which raises AlreadyStarted if its key is taken."""
        if (
            self.storage.is_shared
            and max(len((text or "").encode()) for text in (start.session, start.user, key)) > _MAX_SHARED_ID_BYTES
        ):
            which = "a user's name and a session's id"
            raise InvalidRequest(f"in a shared journal, {which} may have {_MAX_SHARED_ID_BYTES:,} bytes at most")
        run_state = RunState(uuid.uuid4().hex, start)
        unsaved = Unsaved(run_state, self._secrets, key=key, is_unattended=start.is_unattended)
        (claim := self._claim(Hold(run_state.run_id), unsaved)).put(start)
        run_state.attach(attached)
        return claim

    async def find(self, given: str) -> runs.RunRow:
        return await self.use(lambda connection: runs.find(connection, given))

    async def claim(self, run_id: str, learn_secrets: Callable[[Start], None]) -> Claim | None:
        """Take a run over, or return None if a coordinator already has it. Do not cancel this coroutine."""
        if (own := self._claims.get(run_id)) and own.is_overdue:
            await own.let_go()
        if run_id in self._claims or not (
            taken := await self._writer.in_thread(partial(self.ownership.take_over, run_id))
        ):
            return None
        hold, run, log = taken
        try:
            with self.storage.explained():
                learn_secrets(runs.state_of(run, (row for row in log if not row.position), as_it_is).start)
                run_state = runs.state_of(run, log, self._secrets.unseal_within)
        except BaseException:  # so that no other waits for it
            (blank := RunState(run_id, Start(prompt="", agent=run.agent))).status = run.status
            await self._claim(hold, Unsaved.of_stored(blank, self._secrets, run, hold.written)).release()
            raise
        return self._claim(hold, Unsaved.of_stored(run_state, self._secrets, run, hold.written))

    async def until_free(self, run_id: str) -> None:
        """It may return early, if another coordinator has the run."""
        if claim := self._claims.get(run_id):
            await claim.released.wait()
        else:
            await asyncio.sleep(POLL_SECONDS)

    async def follow(self, run_id: str) -> AsyncGenerator[tuple[Event, bool], None]:
        """Each event of a run for as long as a coordinator has it, masked, and whether it came before this call."""

        def news(connection: Connection) -> tuple[list[runs.LogRow], bool]:
            run, is_claimed = self.ownership.with_claim(connection, runs.find(connection, run_id))
            marking = "UPDATE runs SET is_followed = 1 WHERE number = ? AND is_followed = 0 AND owner IS NOT NULL"
            if is_claimed and not run.is_followed:
                with connection.transaction(writing=True, synced=False):
                    connection.write(marking, run.number)
                    connection.notify([run_id])
            return [*runs.log_of(connection, run, position)], is_claimed

        reader, position, is_claimed = Reader(run_id, mask_seals), runs.BEFORE_THE_LOG, True
        self._followers[run_id].add(changed := asyncio.Event())
        try:
            while is_claimed:
                changed.clear()
                is_past, (rows, is_claimed) = position == runs.BEFORE_THE_LOG, await self.use(news)
                with self.storage.explained():
                    added = [fields for row in rows for fields in reader.take(row.entries)]
                    events = reader.run_state().events if is_past and rows else [*map(reader.event, added)]
                for event in events:
                    yield event, is_past
                position = rows[-1].position if rows else position
                if is_claimed:
                    await _set_within(changed, POLL_SECONDS)
        finally:
            self._followers[run_id].discard(changed)
            if not self._followers[run_id]:
                del self._followers[run_id]

    async def join(self, claim: Claim) -> Unfinished | str | None:
        """Give a run its session's conversation and notes, and return who answered last there.

        If an earlier run of the session has not ended, this returns that instead.
        """
        run_state, start, number = claim.run_state, claim.run_state.start, claim.hold.number
        run_state.earlier = Earlier().extended(entries_from(start.history or []))
        if start.session is None:
            return None
        assert number is not None
        own, session = self.ownership, start.session
        if start.history is None and (ahead := await self.use(lambda c: Unfinished.ahead_of(c, own, number, session))):
            return ahead
        warm = self._sessions.take(start.session, self._secrets.count)
        news = await self.use(lambda connection: warm.news(connection, number, session, start.history is None))
        with self.storage.explained():
            last, earlier, run_state.earlier_notes = warm.catch_up(news, self._secrets)
        run_state.earlier = earlier if start.history is None else run_state.earlier
        claim.unsaved.cutter, self._joined[claim] = warm.cutter, warm
        return last

    async def has_moved_on(self, run_state: RunState) -> bool:
        """Whether the run's session has had a later run."""
        query = """
            SELECT 1 FROM runs AS own WHERE id = ? AND (
                EXISTS (SELECT 1 FROM runs WHERE conversation = own.conversation AND number > own.number)
                OR EXISTS (SELECT 1 FROM exchanges WHERE session = own.session AND run > own.number)
            )
        """
        return bool(await self.use(lambda connection: connection.read(query, run_state.run_id)))

    def _claim(self, hold: Hold, unsaved: Unsaved) -> Claim:
        claim = self._claims[hold.run_id] = Claim(self.ownership, self._writer, hold, unsaved, self._released)
        return claim

    def _released(self, claim: Claim) -> None:
        if self._claims.get(claim.hold.run_id) is claim:
            del self._claims[claim.hold.run_id]
        if (warm := self._joined.pop(claim, None)) and claim.hold.number and not claim.hold.is_lost:
            self._sessions.put(claim.run_state.start.session or "", warm, claim.hold.number)
        self._hear_of(claim.hold.run_id)

    def _hear_of(self, run_id: str) -> None:
        for changed in self._followers.get(run_id, ()):
            changed.set()
        if (claim := self._claims.get(run_id)) and not claim.hold.is_followed:
            self._is_asked.set()

    async def _watch(self) -> None:
        """In a shared journal this is also the heartbeat, by which the coordinator keeps its lock."""
        is_shared, own = self.storage.is_shared, self.ownership.coordinator
        while True:
            await _set_within(self._is_asked, _HEARTBEAT_SECONDS if is_shared else POLL_SECONDS)
            self._is_asked.clear()
            with contextlib.suppress(CommonADKError):  # each run meets the error at its own next write
                for run_id, cancel in (
                    await self.use(lambda c: c.read(_ASKED, own)) if self._claims or is_shared else ()
                ):
                    if claim := self._claims.get(run_id):
                        (claim.on_cancel if cancel else claim.on_followed)()
            for claim in [claim for claim in self._claims.values() if claim.hold.is_lost]:
                claim.on_lost()
            await asyncio.gather(*(claim.release() for claim in self._claims.values() if claim.is_overdue))


async def _set_within(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
