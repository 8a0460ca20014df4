"""`commonadk.Fleet`: runs a project's crew from Python."""

import os
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from commonadk_protocol import codec
from commonadk_protocol.events import Event

from ..errors import FleetError, InvalidRequest
from ..project.location import find_root
from ..project.shell import shell_variables
from ..runs.result import RunResult
from ..terminal import harmless
from .connection import Connection
from .handle import RunHandle
from .launcher import Launch
from .state import State

if TYPE_CHECKING:
    from ..project.project import Project
    from ..scripted.server import ScriptedModel


def print_notice(text: str) -> None:
    print(f"commonadk: {harmless(text)}", file=sys.stderr, flush=True)


class Fleet:
    """Attaches to the project's running fleet, or starts one that lasts for the `async with` block.

    `target` is the runtime of agents that name none. `scripted`, a script file or a ScriptedModel,
    stands in for every agent's model. `on_notice` gets warnings and progress; they go to standard
    error by default.
    """

    def __init__(
        self,
        project: "Project | str | os.PathLike[str]",
        *,
        target: str | None = None,
        scripted: "ScriptedModel | str | os.PathLike[str] | None" = None,
        on_notice: Callable[[str], None] = print_notice,
    ) -> None:
        self._project = None if isinstance(project, str | os.PathLike) else project._changes()
        self._root = find_root(project) if isinstance(project, str | os.PathLike) else project.root
        if isinstance(scripted, str | os.PathLike):
            self._scripted: str | None = str(Path(scripted).expanduser().absolute())
        else:
            self._scripted = scripted.url if scripted else None
        self._target = target
        self._on_notice = on_notice
        self._launch: Launch | None = None
        self._connection: Connection | None = None

    async def __aenter__(self) -> Self:
        if record := State(self._root).running():
            if record.protocol != codec.VERSION:
                raise FleetError("the running fleet is from another version of commonadk; `commonadk down` ends it")
            address: str | None = record.address
        else:
            self._launch = Launch(self._root, "private")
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
        if connection:
            connection.close()
        if launch:
            await launch.stop()

    async def run(
        self,
        prompt: str,
        *,
        agent: str | None = None,
        model: str | None = None,
        session: str | None = None,
        timeout: float | None = None,
    ) -> RunResult:
        """Run the crew on a prompt. Cancelling the call cancels the run.

        Raises a CommonADKError if the run cannot start. A run that starts and fails is a result with
        `status` "failed"; `raise_for_status()` turns that into an exception.
        """
        return await self._start(prompt, agent=agent, model=model, session=session, timeout=timeout).result()

    async def stream(
        self,
        prompt: str,
        *,
        agent: str | None = None,
        model: str | None = None,
        session: str | None = None,
        timeout: float | None = None,
    ) -> AsyncGenerator[Event, None]:
        """As `run`, but yields each event, ending with RunFinished or RunError. Leaving early cancels the run."""
        handle = self._start(prompt, agent=agent, model=model, session=session, timeout=timeout, deltas=True)
        async with aclosing(handle.events()) as events:
            async for event in events:
                yield event

    async def status(self) -> dict[str, Any]:
        """What `commonadk status --json` prints."""
        status: dict[str, Any] = await self._connected().call("status")
        return status

    async def _prepare(self) -> None:
        await self._connected().call("prepare", **self._crew())

    def _start(self, prompt: str, *, timeout: float | None = None, **options: Any) -> RunHandle:
        """`options` are fields of `start_run`."""
        for name, value in {"prompt": prompt, **{n: options.get(n) for n in ("agent", "model", "session")}}.items():
            if not isinstance(value, str) and (value is not None or name == "prompt"):
                raise TypeError(f"{name} must be a str, not {type(value).__name__}")
        try:
            prompt.encode()
        except UnicodeEncodeError as error:
            raise InvalidRequest(f"the prompt is not valid UTF-8, from character {error.start + 1}") from None
        fields = self._crew() | options | {"prompt": prompt, "timeout": None if timeout is None else float(timeout)}
        return RunHandle(self._connected().request("start_run", **fields))

    @property
    def _is_connected(self) -> bool:
        return self._connection is not None and self._connection.is_open

    def _crew(self) -> dict[str, Any]:
        # The variables go with each request, so that a fleet never runs on values that have since changed.
        return {
            "environ": shell_variables(),
            "target": self._target,
            "scripted": self._scripted,
            "project": self._project,
        }

    def _connected(self) -> Connection:
        if self._connection is None:
            raise FleetError("use the fleet inside `async with Fleet(...) as fleet:`")
        return self._connection
