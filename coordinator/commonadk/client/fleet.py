"""`commonadk.Fleet`: runs a project's crew from Python."""

import os
import sys
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from commonadk.engine.state.result import RunResult
from commonadk.errors import FleetError, InvalidRequest
from commonadk.project.location import find_root
from commonadk.project.state_folder import FleetRecord, StateFolder
from commonadk.project.variables.journal_url import journal_url, without_login
from commonadk.project.variables.secret_values import JOURNAL_URL
from commonadk.project.variables.shell import shell_variables
from commonadk.terminal import print_notice
from commonadk_protocol import codec
from commonadk_protocol.events import Event
from commonadk_protocol.replies import FleetStatus

from .connection import Connection, OpenRequest
from .handle import RunHandle
from .launcher import Launcher, Mode
from .options import PromptOptions, RunOptions, fields_of
from .stand_ins import StandIns

if TYPE_CHECKING:
    from commonadk.journal.archive import Archive
    from commonadk.project.in_memory import PackedProject
    from commonadk.project.project import Project
    from commonadk.scripted.server import ScriptedModel

    from .caller import CallerCode
    from .runs import Runs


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
    gets warnings and progress; they go to standard error by default. A `temporary` fleet is always one of its own,
    and its runs are deleted with it.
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
        temporary: bool = False,
    ) -> None:
        self._packed: PackedProject | None = None
        self._folder: str | None
        """As the user wrote it. A project without one gets a temporary root for each `async with`."""
        if isinstance(project, str | os.PathLike):
            self._root, self._folder, self._has_files = find_root(project), os.fspath(project), True
        else:
            from commonadk.project.in_memory import has_folder, is_assembled

            from .caller import pack_project

            self._packed, self._has_files = pack_project(project), not is_assembled(project)
            self._root, self._folder = project.root, os.fspath(project.root) if has_folder(project) else None
        self._scripted = script_address(scripted)
        self._waiting_schemas: dict[str, Any] = {}  # the `output_schema` of each run that waits
        self._placed = {"target": target, "pins": [pins] if isinstance(pins, str) else list(pins), "locked": locked}
        self._on_notice = on_notice
        self._is_temporary = temporary
        self._archive: Archive | None = None
        self._state_dir: str | None = None
        self._launch: Launcher | None = None
        self._connection: Connection | None = None

    async def __aenter__(self) -> Self:
        if self._folder is None or self._is_temporary:
            import tempfile

            made = tempfile.mkdtemp(prefix="commonadk-run-")
            self._root, self._state_dir = (Path(made), None) if self._folder is None else (self._root, made)
        if record := StateFolder(self._root, self._state_dir).running():
            if record.protocol != codec.VERSION:
                raise FleetError("the running fleet is from another version of commonadk; `commonadk down` ends it")
            if self._journal_url:
                self._check_journal(record)
            address: str | None = record.address
        else:
            try:
                mode: Mode = "private" if self._folder else "scratch"
                self._launch = Launcher(self._root, mode, None, self._has_files, self._state_dir)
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
                    StateFolder(self._root).remove_scratch()
            if self._state_dir:
                import shutil

                shutil.rmtree(self._state_dir, ignore_errors=True)

    @property
    def is_connected(self) -> bool:
        return self._connection is not None and self._connection.is_open

    @property
    def state_folder(self) -> Path:
        """Where the log, the workspaces and an SQLite journal are."""
        return StateFolder(self._root, self._state_dir).folder

    @property
    def archive(self) -> "Archive":
        """The journal, for what `runs` does not offer."""
        from commonadk.journal.archive import Archive
        from commonadk.journal.storage import storage_of

        state = StateFolder(self._root, self._state_dir)
        if record := state.running():
            self._check_journal(record)
        if not (self._archive and self._archive.storage.folder == state.folder):
            self._archive = Archive(storage_of(state.folder, self._journal_url))
        return self._archive

    @property
    def runs(self) -> "Runs":
        """Lists, shows, resumes, approves and cancels the project's runs."""
        from .runs import Runs

        return Runs(self.archive, lambda *args, **named: self.reopen_run(*args, **named, in_bulk=True).result())

    async def run(self, prompt: str, *, output_schema: Any = None, **options: Unpack[PromptOptions]) -> RunResult:
        """Run the crew on a prompt. Cancelling the call cancels the run.

        `output_schema`, a JSON Schema or a type such as a pydantic model, is for whichever agent answers.

        Raises a CommonADKError if the run cannot start. A run that starts and fails is a result with
        `status` "failed", and one that needs a person is one with "waiting"; `raise_for_status()` turns
        either into an exception.
        """
        fields = self._run_fields(prompt, options) | {"in_bulk": True}
        return await self._open("start_run", fields, self._code_for(output_schema), output_schema).result()

    async def stream(
        self, prompt: str, *, output_schema: Any = None, **options: Unpack[PromptOptions]
    ) -> AsyncGenerator[Event, None]:
        """As `run`, but yields each event, up to RunFinished, RunError or RunWaiting. Leaving early cancels."""
        handle = self.open_run(prompt, output_schema=output_schema, deltas=True, **options)
        async with aclosing(handle.events()) as events:
            async for event in events:
                yield event

    async def start(self, prompt: str, *, output_schema: Any = None, **options: Unpack[PromptOptions]) -> str:
        """Start a run that goes on without its caller, for as long as the fleet does. Returns its id."""
        fields = self._run_fields(prompt, options)
        if code := self._code_for(output_schema):
            if code.needs_this_process:
                raise InvalidRequest("a run cannot go on without its caller, which has its tools; use `fleet.run`")
            fields |= code.fields | {"types": []}
        return str(await self._connected().call("start_run", **fields, detach=True))

    def open_run(
        self,
        prompt: str,
        *,
        output_schema: Any = None,
        code: "CallerCode | None" = None,
        stand_ins: StandIns | None = None,
        **options: Unpack[RunOptions],
    ) -> RunHandle:
        """Start a run, and return its handle at once. `code` replaces the tools and types of this fleet's project."""
        fields = self._run_fields(prompt, options) | {"stand_ins": stand_ins}
        return self._open("start_run", fields, code or self._code_for(output_schema), output_schema)

    def reopen_run(
        self,
        run_id: str,
        decision: dict[str, Any] | None = None,
        *,
        deltas: bool = False,
        retry: bool = False,
        as_begun: bool = False,
        in_bulk: bool = False,
        stand_ins: StandIns | None = None,
    ) -> RunHandle:
        """Carry a run on, and return its handle at once. With `retry`, one that has failed goes on too.

        `as_begun` keeps this fleet's `target`, `scripted` and pins from it, as a server needs: those are for new runs.
        With `in_bulk`, only the result is wanted, and `events()` yields none of the run's.
        """
        fields = {"environ": shell_variables()} if as_begun else self._crew()
        schema = next((schema for whole, schema in self._waiting_schemas.items() if whole.startswith(run_id)), None)
        asked = {"run_id": run_id, "decision": decision, "deltas": deltas, "retry": retry, "stand_ins": stand_ins}
        return self._open("resume_run", fields | asked | {"in_bulk": in_bulk}, self._code_for(schema), schema)

    async def status(self) -> FleetStatus:
        """What `commonadk status --json` prints."""
        status: FleetStatus = await self._connected().call("status")
        return status

    async def prepare(self) -> None:
        """Build what is missing and start every worker, as `commonadk up` does."""
        await self._connected().call("prepare", **self._crew(), project=self._packed and self._packed.json)

    async def metrics(self) -> str:
        """In Prometheus's text format. Only a fleet that `up` or `serve` has started counts any."""
        return str(await self._connected().call("metrics"))

    async def drain(self, seconds: float) -> None:
        """Before a fleet with a shared journal stops: let its served and detached runs end, or pass to others."""
        await self._connected().call("drain", seconds=float(seconds))

    def hold(self) -> OpenRequest:
        """Count as a user of a fleet that a server has started, for as long as this request is open."""
        return self._connected().request("hold")

    @cached_property
    def _journal_url(self) -> str | None:
        return None if self._folder is None or self._is_temporary else journal_url(self._root)

    def _check_journal(self, record: FleetRecord) -> None:
        if (ours := self._journal_url and without_login(self._journal_url)) != record.journal:
            cause = f"the running fleet's journal is {record.journal or 'its SQLite file'}, and {JOURNAL_URL}"
            raise FleetError(f"{cause} {f'names {ours}' if ours else 'is not set'}; set that, or use `commonadk down`")

    def _code_for(self, output_schema: Any) -> "CallerCode | None":
        if self._packed is None and output_schema is None:
            return None
        from commonadk.project.in_memory import PackedProject

        from .caller import CallerCode

        return CallerCode(self._packed or PackedProject(), output_schema)

    def _open(self, kind: str, fields: dict[str, Any], code: "CallerCode | None", output_schema: Any) -> RunHandle:
        def keep_schema(run_id: str) -> None:
            if output_schema is not None:
                self._waiting_schemas[run_id] = output_schema

        request = self._connected().request(kind, code, **fields | (code.fields if code else {}))
        return RunHandle(request, self._folder, on_waiting=keep_schema)

    def _run_fields(self, prompt: str, options: PromptOptions) -> dict[str, Any]:
        given = fields_of(prompt, options)
        return self._crew() | given | {"traceparent": given.get("traceparent") or _traceparent()}

    def _crew(self) -> dict[str, Any]:
        # The variables go with each request, so that a fleet never runs on values that have since changed.
        return {"environ": shell_variables(), "scripted": self._scripted, **self._placed}

    def _connected(self) -> Connection:
        if self._connection is None:
            raise FleetError("use the fleet inside `async with Fleet(...) as fleet:`")
        return self._connection
