"""The messages between a coordinator and a host, which is a `commonadk worker`. See docs/reference/protocol.md."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from .messages import AgentCode, Data, Heartbeat, Model, Refused, Shutdown, decoder

LEASE_SECONDS = 6
"""How long a host may work after a ping that was answered.

The coordinator moves a silent host's turns only later, by more than it takes the host to end its workers.
"""

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class OfWorker(Data):
    worker: str


class Relay(OfWorker):
    type: Literal["relay"] = "relay"
    frame: bytes


# Host to coordinator


EDITION = 2
"""Of the workers' messages. An older worker would ignore a field that it needs, such as a session's `earlier`."""


class Join(Data):
    type: Literal["join"] = "join"
    machine: Annotated[str, Field(max_length=255)]
    runtimes: list[str]
    variables: list[str]
    """The names of the environment variables that are set on the host."""
    edition: int = 1


class Ping(Data):
    type: Literal["ping"] = "ping"
    sent: float


class Fetch(Data):
    type: Literal["fetch"] = "fetch"
    files: Digest
    offset: NonNegativeInt


class Started(OfWorker):
    type: Literal["started"] = "started"


class Said(OfWorker):
    """A line of a worker's output."""

    type: Literal["said"] = "said"
    text: str


class Exited(OfWorker):
    type: Literal["exited"] = "exited"
    status: int = 1
    error: str | None = None
    """Why the worker could not be started."""


class Leaving(Data):
    type: Literal["leaving"] = "leaving"


# Coordinator to host


class Pong(Data):
    type: Literal["pong"] = "pong"
    sent: float


class Spawn(OfWorker):
    type: Literal["spawn"] = "spawn"
    runtime: str
    python: str | None
    pins: list[str]
    files: Digest
    agents: dict[str, AgentCode]
    models: list[Model]
    withheld: list[str]
    secrets: list[str]
    """The names of the variables whose values are masked. `withheld` names those that the worker does not get."""


class Chunk(Data):
    type: Literal["chunk"] = "chunk"
    data: bytes


class Kill(OfWorker):
    type: Literal["kill"] = "kill"


class Script(Data):
    type: Literal["script"] = "script"
    url: str
    data: bytes


class Dropped(Data):
    type: Literal["dropped"] = "dropped"
    reason: str


FromHost = Join | Ping | Fetch | Started | Said | Exited | Relay | Leaving | Refused
ToHost = Pong | Spawn | Chunk | Kill | Script | Relay | Dropped | Heartbeat | Shutdown | Refused

decode_from_host: Callable[[bytes], list[FromHost]] = decoder(FromHost)
decode_to_host: Callable[[bytes], list[ToHost]] = decoder(ToHost)
