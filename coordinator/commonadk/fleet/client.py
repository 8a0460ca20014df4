"""`commonadk.Fleet`: runs a project's crew from Python."""

import os
import sys
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from commonadk_protocol import codec
from commonadk_protocol.events import Event, RunWaiting

from ..errors import FleetError, InvalidRequest, require_utf8
from ..project.location import find_root
from ..project.shell import shell_variables
from ..runs.result import RunResult
from ..terminal import harmless
from .connection import Connection, Exchange
from .handle import RunHandle
from .launcher import Launch
from .state import State

if TYPE_CHECKING:
    from ..project.in_memory import Parcel
    from ..project.project import Project
    from ..scripted.server import ScriptedModel
    from .caller import Caller
    from .runs import Runs


def print_notice(text: str) -> None:
    print(f"commonadk: {harmless(text)}", file=sys.stderr, flush=True)


def script_address(scripted: "ScriptedModel | str | os.PathLike[str] | None") -> str | None:
    if isinstance(scripted, str | os.PathLike):
        return str(Path(scripted).expanduser().absolute())
    return scripted.url if scripted else None


def _traceparent() -> str | None:
    """The caller's own span, if it has one, for the run's to be part of."""
    carrier: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.propagate import inject

        inject(carrier)
    return carrier.get("traceparent") or os.environ.get("TRACEPARENT")


class Fleet:
    """Attaches to the project's running fleet, or starts one that lasts for the `async with` block.

    `target` is the runtime of agents that name none. `scripted`, a script file or a ScriptedModel,
    stands in for every agent's model. `pins` and `locked` are as `--pin` and `--locked`. `on_notice`
    gets warnings and progress; they go to standard error by default.
    """

    def __init__(
        self,
        project: "Project | str | os.PathLike[str]",
        *,
        target: str | None = None,
        scripted: "ScriptedModel | str | os.PathLike[str] | None" = None,
        pins: Iterable[str] = (),
        locked: bool = False,
        on_notice: Callable[[str], None] = print_notice,
    ) -> None:
        self._parcel: Parcel | None = None
        self._folder: str | None
        """As the user wrote it. A project without one gets a temporary root for each `async with`."""
        if isinstance(project, str | os.PathLike):
            self._root, self._folder, self._has_files = find_root(project), os.fspath(project), True
        else:
            from ..project.in_memory import has_folder, is_assembled
            from .caller import parcel_of

            self._parcel, self._has_files = parcel_of(project), not is_assembled(project)
            self._root, self._folder = project.root, os.fspath(project.root) if has_folder(project) else None
        self._scripted = script_address(scripted)
        self._waiting_types: dict[str, Any] = {}  # by run
        self._placed = {"target": target, "pins": [pins] if isinstance(pins, str) else list(pins), "locked": locked}
        self._on_notice = on_notice
        self._launch: Launch | None = None
        self._connection: Connection | None = None

    async def __aenter__(self) -> Self:
        if self._folder is None:
            import tempfile

            self._root = Path(tempfile.mkdtemp(prefix="commonadk-run-"))
        if record := State(self._root).running():
            if record.protocol != codec.VERSION:
                raise FleetError("the running fleet is from another version of commonadk; `commonadk down` ends it")
            address: str | None = record.address
        else:
            self._launch = Launch(self._root, "private" if self._folder else "scratch", has_files=self._has_files)
            try:
                address = await self._launch.address()
            except BaseException:
                await self.__aexit__()
                raise
        assert address
        self._connection = Connection(address, self._on_notice)
        return self

    async def __aexit__(self, *_: object) -> None:
        connection, launch, self._connection, self._launch = self._connection, self._launch, None, None
        try:
            if connection:
                await connection.close()
        finally:
            if launch:
                await launch.stop()
                if self._folder is None:  # it was killed before it could
                    State(self._root).remove_scratch()

    @property
    def runs(self) -> "Runs":
        """Lists, shows, resumes, approves and cancels the project's runs."""
        from .runs import Runs

        return Runs(State(self._root).folder, lambda *args, **named: self._resume(*args, **named).result())

    async def run(
        self,
        prompt: str,
        *,
        agent: str | None = None,
        model: str | None = None,
        session: str | None = None,
        timeout: float | None = None,
        output_schema: Any = None,
    ) -> RunResult:
        """Run the crew on a prompt. Cancelling the call cancels the run.

        `output_schema`, a JSON Schema or a type such as a pydantic model, is for whichever agent answers.

        Raises a CommonADKError if the run cannot start. A run that starts and fails is a result with
        `status` "failed", and one that needs a person is one with "waiting"; `raise_for_status()` turns
        either into an exception.
        """
        chosen = {"agent": agent, "model": model, "session": session, "timeout": timeout}
        result = await self._start(prompt, self._caller(output_schema), **chosen).result()
        if result.run_id and result.requests and output_schema is not None:
            self._waiting_types[result.run_id] = output_schema
        return result

    async def stream(
        self,
        prompt: str,
        *,
        agent: str | None = None,
        model: str | None = None,
        session: str | None = None,
        timeout: float | None = None,
        output_schema: Any = None,
    ) -> AsyncGenerator[Event, None]:
        """As `run`, but yields each event, up to RunFinished, RunError or RunWaiting. Leaving early cancels."""
        chosen = {"agent": agent, "model": model, "session": session, "timeout": timeout}
        async with aclosing(self._start(prompt, self._caller(output_schema), deltas=True, **chosen).events()) as events:
            async for event in events:
                if isinstance(event, RunWaiting) and output_schema is not None:
                    self._waiting_types[event.run_id] = output_schema
                yield event

    async def start(
        self,
        prompt: str,
        *,
        agent: str | None = None,
        model: str | None = None,
        session: str | None = None,
        timeout: float | None = None,
        output_schema: Any = None,
    ) -> str:
        """Start a run that goes on without its caller, for as long as the fleet does. Returns its id."""
        fields = self._run_fields(prompt, agent=agent, model=model, session=session, timeout=timeout, detach=True)
        if caller := self._caller(output_schema):
            if caller.needs_this_process:
                raise InvalidRequest("a run cannot go on without its caller, which has its tools; use `fleet.run`")
            fields |= caller.fields | {"types": []}
        return str(await self._connected().call("start_run", **fields))

    async def status(self) -> dict[str, Any]:
        """What `commonadk status --json` prints."""
        status: dict[str, Any] = await self._connected().call("status")
        return status

    async def _prepare(self) -> None:
        await self._connected().call("prepare", **self._crew(), project=self._parcel and self._parcel.json)

    def _hold(self) -> Exchange:
        return self._connected().request("hold")

    def _caller(self, output_schema: Any) -> "Caller | None":
        if self._parcel is None and output_schema is None:
            return None
        from ..project.in_memory import Parcel
        from .caller import Caller

        return Caller(self._parcel or Parcel(), output_schema)

    def _start(self, prompt: str, caller: "Caller | None" = None, **options: Any) -> RunHandle:
        """`options` are fields of `start_run`."""
        return self._open("start_run", caller, self._run_fields(prompt, **options))

    def _resume(
        self, run_id: str, decision: dict[str, Any] | None = None, deltas: bool = False, retry: bool = False
    ) -> RunHandle:
        fields = self._crew() | {"run_id": run_id, "decision": decision, "deltas": deltas, "retry": retry}
        kind = next((kind for whole, kind in self._waiting_types.items() if whole.startswith(run_id)), None)
        return self._open("resume_run", self._caller(kind), fields)

    def _resume_as_begun(self, run_id: str, decision: dict[str, Any] | None = None, retry: bool = False) -> RunHandle:
        """For a server, whose own --scripted or --target is for new runs."""
        fields = {"environ": shell_variables(), "run_id": run_id, "decision": decision, "deltas": True, "retry": retry}
        return self._open("resume_run", None, fields)

    def _open(self, kind: str, caller: "Caller | None", fields: dict[str, Any]) -> RunHandle:
        return RunHandle(
            self._connected().request(kind, caller, **fields | (caller.fields if caller else {})), self._folder
        )

    def _run_fields(self, prompt: str, *, timeout: float | None = None, **options: Any) -> dict[str, Any]:
        for name, value in {"prompt": prompt, **{n: options.get(n) for n in ("agent", "model", "session")}}.items():
            if not isinstance(value, str) and (value is not None or name == "prompt"):
                raise TypeError(f"{name} must be a str, not {type(value).__name__}")
        require_utf8("the prompt", prompt)
        options["traceparent"] = options.get("traceparent") or _traceparent()
        return self._crew() | options | {"prompt": prompt, "timeout": None if timeout is None else float(timeout)}

    @property
    def _is_connected(self) -> bool:
        return self._connection is not None and self._connection.is_open

    def _crew(self) -> dict[str, Any]:
        # The variables go with each request, so that a fleet never runs on values that have since changed.
        return {"environ": shell_variables(), "scripted": self._scripted, **self._placed}

    def _connected(self) -> Connection:
        if self._connection is None:
            raise FleetError("use the fleet inside `async with Fleet(...) as fleet:`")
        return self._connection
