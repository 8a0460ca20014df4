"""Tells the requests of an agent's own client from any other: they carry a header, which the gateway removes."""

import hashlib
import json
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field

from commonadk_protocol.messages import Model

from .reply import Json, ModelCall, Reader

HEADER = "x-commonadk-route"
_KEPT_CALLS = 2_048


class Memory:
    """Remembers the reasoning and signatures of replies with tool calls, to restore them if an SDK drops them."""

    def __init__(self) -> None:
        self._by_call: OrderedDict[Hashable, tuple[Json, Json]] = OrderedDict()

    def keep(self, reply: Reader) -> None:
        for call in reply.calls:
            if reply.kept or call.kept:
                self._by_call[call.id] = self._by_call[_likeness(call)] = reply.kept, call.kept
        while len(self._by_call) > _KEPT_CALLS:
            self._by_call.popitem(last=False)

    def of_id(self, call_id: str | None) -> tuple[Json, Json]:
        """The kept fields of the reply that made this call, and those of the call itself."""
        return (self._by_call.get(call_id) if call_id else None) or ({}, {})

    def of_call(self, name: str, arguments: Json) -> Json:
        """The kept fields of a call, looked up by name and arguments, for a provider that gives calls no ids."""
        return self._by_call.get((name, json.dumps(arguments, sort_keys=True)), ({}, {}))[1] if self._by_call else {}


def _likeness(call: ModelCall) -> Hashable:
    try:
        return call.name, json.dumps(call.parsed, sort_keys=True)
    except ValueError:
        return call.id


@dataclass
class Route:
    """What the gateway knows about the requests that carry one route tag."""

    model: Model
    schemas: dict[str, Json]
    memory: Memory = field(default_factory=Memory)
    """`schemas` and `memory` are used when the user runs a built object directly. A turn has its own."""


_routes: dict[str, Route] = {}
find = _routes.get


def register(model: Model, agent: str | None = None, schemas: dict[str, Json] | None = None) -> Model:
    """Register a route, and return the model with the `route` tag that its client must send.

    Without `agent`, any number of agents can share that client.
    """
    tag = hashlib.sha256(json.dumps([model.model_dump_json(), agent, schemas]).encode()).hexdigest()[:24]
    model = model.model_copy(update={"route": tag})
    _routes.setdefault(tag, Route(model, {})).schemas = {} if schemas is None else schemas
    return model
