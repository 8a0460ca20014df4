"""Where workers run: what a supervisor needs of a machine."""

from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from commonadk.environments.resolver import Pins, resolve, too_old
from commonadk.project.files.sources import Stamp
from commonadk.terminal import Notify

from .spec import WorkerSpec


class Process(Protocol):
    """One worker's process."""

    @property
    def tail(self) -> Iterable[str]: ...

    def send(self, frame: bytes) -> None: ...

    def greet(self, pid: int) -> None:
        """The worker has said `hello`, so send it its assignment."""

    def source(self, path: str, stamp: Stamp) -> tuple[str, Stamp] | None:
        """The file of this machine that one of its files is, or was copied from."""

    def has_old_files(self) -> bool:
        """Whether it works on a copy of the project, which has changed since."""

    def is_suspended(self) -> bool: ...

    def terminate(self) -> None: ...

    async def wait(self) -> int:
        """Its exit status. Raises CutOff if its machine has gone."""


class ProcessListener(Protocol):
    """Gets a process's frames and output: a Worker or, on a host, a HostedWorker."""

    def receive_frames(self, frames: list[bytes]) -> None: ...

    def write_log(self, text: str) -> None: ...

    def kill(self, because_it: str) -> None: ...


StartProcess = Callable[[ProcessListener], Awaitable[Process]]


class Machine(Protocol):
    """The coordinator's own machine, or a host that has joined."""

    @property
    def name(self) -> str | None:
        """None for the coordinator's own machine."""

    def lacks(self, needs: Iterable[Collection[str]]) -> list[str]:
        """The needed variables that the machine does not have."""

    def prepared(self, spec: WorkerSpec, notify: Notify) -> AbstractAsyncContextManager[StartProcess]: ...


async def pins_of(spec: WorkerSpec, notify: Notify) -> Pins:
    pins = await resolve(spec.recipe, notify)
    if warning := too_old(spec.recipe, pins):
        notify(f"warning: {warning}")
    return pins
