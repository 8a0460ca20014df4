"""`fleet.runs`: what the `runs` commands do, from Python."""

import asyncio
import builtins
import contextlib
import getpass
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

from commonadk.engine.people.answers import read_answer
from commonadk.engine.people.request_text import describe
from commonadk.engine.state.result import RunResult
from commonadk.errors import InvalidRequest, require_utf8
from commonadk.journal.archive import Archive
from commonadk_protocol.context import as_json
from commonadk_protocol.files import File

KEPT_DAYS = 30


class Runs:
    """`list`, `show`, `artifacts`, `cancel` and `prune` use the journal alone, so they also work outside `async with`.

    The others carry a run on, and end as `Fleet.run` does. `request` is needed unless the run has had only that one.
    """

    def __init__(self, archive: Archive, resume: Callable[..., Awaitable[RunResult]]) -> None:
        self._archive = archive
        self._resume = resume

    async def list(self, *, limit: int | None = None) -> builtins.list[dict[str, Any]]:
        """Newest first."""
        return await asyncio.to_thread(self._archive.list, _counted("limit", limit))

    async def show(self, run_id: str) -> dict[str, Any]:
        return await asyncio.to_thread(self._archive.show, run_id)

    async def artifacts(self, run_id: str) -> builtins.list[File]:
        """The files that the run's tools have returned."""
        return await asyncio.to_thread(lambda: self._archive.artifacts(self._archive.read(run_id, True).run_state))

    async def cancel(self, run_id: str) -> dict[str, Any]:
        """End a run that is going, waiting or interrupted. Returns what `show` then does."""
        return await self.show(await asyncio.to_thread(self._archive.cancel, run_id))

    async def prune(
        self,
        *,
        older_than: float | None = None,
        keep: int | None = None,
        sessions: bool = False,
        workspaces: bool = False,
    ) -> dict[str, int]:
        """Delete the runs that ended over `older_than` days ago, apart from the newest `keep`. Returns counts."""
        days = KEPT_DAYS if older_than is None and keep is None else _counted("older_than", older_than)
        return await asyncio.to_thread(self._archive.prune, days, _counted("keep", keep), sessions, workspaces)

    async def resume(self, run_id: str) -> RunResult:
        """Carry on an interrupted or a failed run, wait for one that is going, or fetch the result of any other."""
        return await self._resume(run_id, retry=True)

    async def approve(
        self,
        run_id: str,
        *,
        request: str | None = None,
        arguments: Mapping[str, Any] | None = None,
        user: str | None = None,
    ) -> RunResult:
        """`arguments` replace those of the same names. If they are invalid, this raises and the call still waits."""
        return await self._decide("approve", run_id, request, "", user, arguments)

    async def deny(
        self, run_id: str, *, reason: str = "", request: str | None = None, user: str | None = None
    ) -> RunResult:
        """Refuse a call, reject a result, or decline a question. The agent is told, with the reason, and goes on."""
        return await self._decide("deny", run_id, request, reason, user)

    async def answer(
        self, run_id: str, answer: Any, *, request: str | None = None, user: str | None = None
    ) -> RunResult:
        """`answer` is text or, for a question with a schema, any JSON value. One that does not fit raises."""
        return await self._decide("answer", run_id, request, answer, user)

    async def _decide(
        self,
        verb: str,
        run_id: str,
        request: str | None,
        given: Any,
        user: str | None,
        changes: Mapping[str, Any] | None = None,
    ) -> RunResult:
        run = await self.show(run_id)
        decided = await asyncio.to_thread(decision, verb, chosen(verb, run, request), given, changes)
        return await self._resume(run["run_id"], decided | {"by": decider(user)})


def chosen(verb: str, run: dict[str, Any], wanted: str | None, will_show: bool = False) -> dict[str, Any]:
    """The request that a user means. It is settled here, so that a decision never falls on one that came later.

    If the run has had another request, it must be named, unless the caller `will_show` it and ask.
    """
    waiting, name = run["requests"], f"run {run['run_id']}"
    if wanted is not None:
        wanted = str(wanted).strip().lower()
        if not (waiting := [request for request in waiting if request["id"] == wanted]):
            done = next((call["decision"] for call in run["calls"] if call["request"] == wanted), None)
            others = ", ".join(request["id"] for request in run["requests"]) or "nothing"
            raise InvalidRequest(
                f"request {wanted} of {name} was already {done}" if done else f"{name} waits for {others}, not {wanted}"
            )
    if not waiting:
        raise InvalidRequest(f"{name} waits for nothing; its status is {run['status']}")
    if not (fitting := [r for r in waiting if verb == "deny" or (verb == "answer") == (r["kind"] == "question")]):
        what, other = ("an answer", "answer") if verb == "approve" else ("an approval", "approve")
        raise InvalidRequest(
            f"request {waiting[0]['id']} of {name} waits for {what}; use `runs {other}` or `runs deny`"
        )
    if len(fitting) > 1:
        listed = ", ".join(f"{r['id']} ({r.get('tool', 'a ' + r['kind'])})" for r in fitting)
        raise InvalidRequest(f"{name} waits for several: {listed}; choose one with --request")
    if wanted is None and has_been_another(run) and not will_show:
        cause = f"{name} has had other requests, so say which you mean, with --request {fitting[0]['id']}. It waits for"
        raise InvalidRequest(f"{cause}:\n{describe(fitting[0])}")
    return dict(fitting[0])


def has_been_another(run: dict[str, Any]) -> bool:
    """Whether a decision that names no request could be meant for another, as when a command is run twice."""
    return sum(call["request"] is not None for call in run["calls"]) > 1


def decision(verb: str, request: dict[str, Any], given: Any, changes: Any = None) -> dict[str, Any]:
    text = read_answer(request, given) if verb == "answer" else given
    if not isinstance(text, str):
        raise TypeError(f"reason must be a str, not {type(text).__name__}")
    require_utf8("the text", text)
    decided = {"request": request["id"], "approved": verb != "deny", "text": text}
    if changes is None:
        return decided
    if verb != "approve" or request["kind"] != "approval":
        raise InvalidRequest("only the approval of a call can change arguments")
    try:
        return decided | {
            "changes": as_json("the arguments", dict(changes) if isinstance(changes, Mapping) else changes)
        }
    except ValueError as error:
        raise InvalidRequest(str(error)) from None


def decider(user: str | None) -> str | None:
    """Who decides from this process: the user that it names, or else its account."""
    if not isinstance(user, str | None):
        raise TypeError(f"user must be a str, not {type(user).__name__}")
    with contextlib.suppress(KeyError, OSError):  # a container's account may have no name
        return user or getpass.getuser()
    return None


def refuse_unknown(said: Mapping[str, Any], known: Collection[str]) -> None:
    """A client that adds a key to an approval may mean another call than the one that would run."""
    if unknown := sorted(said.keys() - known):
        raise InvalidRequest(f"`{unknown[0]:.100}` is not understood here, only {', '.join(known)}")


def _counted(name: str, value: Any) -> Any:
    if value is not None and not 0 <= value < 2**63:
        raise InvalidRequest(f"{name} must be 0 or more, not {value}")
    return value
