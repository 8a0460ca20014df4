"""The life of a worker: what it is to load, that it is ready, and that it is still there."""

from collections.abc import Callable
from typing import Literal

from pydantic import ConfigDict

from .parts import Data, Model, Need


class Entrypoint(Data):
    model_config = ConfigDict(frozen=True)

    reference: str
    """The agent, as `module:name`. `context` has the same form."""
    context: str | None = None
    home: str
    paths: tuple[str, ...]
    """The folders that the agent imports from. `home` is its working folder."""
    named: tuple[str, ...] = ()
    """The tools named under `approval:` or `idempotent:`. The gate must be able to hold them."""


class AgentCode(Data):
    model_config = ConfigDict(frozen=True)

    folder: str
    functions: tuple[str, ...]
    configure: str | None = None
    """`module:function`."""
    entrypoint: Entrypoint | None = None

    def moved(self, to: Callable[[str], str]) -> "AgentCode":
        """A copy in which `to` has mapped each folder to a new path."""
        own = self.entrypoint
        own = own and own.model_copy(update={"home": to(own.home), "paths": tuple(map(to, own.paths))})
        return self.model_copy(update={"folder": to(self.folder), "entrypoint": own})


# Either direction


class Heartbeat(Data):
    type: Literal["heartbeat"] = "heartbeat"
    stuck: bool = False


class Refused(Data):
    type: Literal["refused"] = "refused"
    reason: str


# Worker to coordinator


class Hello(Data):
    type: Literal["hello"] = "hello"
    pid: int


class Loaded(Data):
    type: Literal["loaded"] = "loaded"
    path: str
    mtime_ns: int
    size: int


class Wrote(Data):
    type: Literal["wrote"] = "wrote"
    path: str


class Ready(Data):
    type: Literal["ready"] = "ready"
    sdk_version: str | None
    broken: dict[str, str] = {}
    needs: dict[str, dict[str, list[Need]]] = {}
    """By agent and function, for those that take more than arguments. An existing agent that is a function is ""."""


# Coordinator to worker


class Assign(Data):
    type: Literal["assign"] = "assign"
    adapter: str
    plugin: str | None = None
    """The top-level module or package that holds the adapter, if it is not ours."""
    distribution: str | None
    root: str
    agents: dict[str, AgentCode]
    models: list[Model] = []


class Shutdown(Data):
    type: Literal["shutdown"] = "shutdown"
