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
    """The replies that had calls, for a request that comes back without what their provider wants to see again."""

    def __init__(self) -> None:
        self._by_call: OrderedDict[Hashable, tuple[Json, Json]] = OrderedDict()

    def keep(self, reply: Reader) -> None:
        for call in reply.calls:
            if reply.kept or call.kept:
                self._by_call[call.id] = self._by_call[_likeness(call)] = reply.kept, call.kept
        while len(self._by_call) > _KEPT_CALLS:
            self._by_call.popitem(last=False)

    def of_id(self, call_id: str | None) -> tuple[Json, Json]:
        """What was kept of the reply, and of the call."""
        return (self._by_call.get(call_id) if call_id else None) or ({}, {})

    def of_call(self, name: str, arguments: Json) -> Json:
        """For a provider that gives no ids."""
        return self._by_call.get((name, json.dumps(arguments, sort_keys=True)), ({}, {}))[1] if self._by_call else {}


def _likeness(call: ModelCall) -> Hashable:
    try:
        return call.name, json.dumps(call.parsed, sort_keys=True)
    except ValueError:
        return call.id


@dataclass
class Route:
    model: Model
    schemas: dict[str, Json]
    memory: Memory = field(default_factory=Memory)
    """These two serve an object that its owner runs. A turn has its own."""


_routes: dict[str, Route] = {}
find = _routes.get


def register(model: Model, agent: str | None = None, schemas: dict[str, Json] | None = None) -> Model:
    """The model, with the `route` that its client has to send. Without `agent`, any agents can share that client."""
    tag = hashlib.sha256(json.dumps([model.model_dump_json(), agent, schemas]).encode()).hexdigest()[:24]
    model = model.model_copy(update={"route": tag})
    _routes.setdefault(tag, Route(model, {})).schemas = {} if schemas is None else schemas
    return model
