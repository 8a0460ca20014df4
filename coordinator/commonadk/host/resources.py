"""What a host keeps from one connection to the next: variables, copies of the project, and scripted models."""

import asyncio
import os
import shutil
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from commonadk.engine.state.secrets import SEAL_OPENING, Secrets
from commonadk.environments.recipe import Recipe
from commonadk.environments.runtimes import get_runtime
from commonadk.errors import FleetError
from commonadk.network.bundle import unpack
from commonadk.pool.local_machine import LocalMachine
from commonadk.pool.spec import WorkerSpec
from commonadk.project.models.providers import with_each_spelling
from commonadk.project.variables.secret_values import secrets_in
from commonadk.scripted.server import ScriptedModel
from commonadk.terminal import print_notice
from commonadk_protocol import codec
from commonadk_protocol import hosts as h
from commonadk_protocol.conversation import unpacked

_WRITTEN = {"text", "prompt", "calls", "asked", "arguments", "result", "results", "failure", "broken", "url"}
_WRITTEN |= {"value", "parts", "state", "what"}
"""By models and tools."""
_KEPT = {"sent": "request", "received": "reply"}


class Resources:
    def __init__(self, runtimes: list[str], sockets: Path, scratch: Path) -> None:
        self.runtimes = runtimes
        self.local = LocalMachine(
            f"ipc://{sockets}/workers", lambda source, text: print_notice(f"{source} | {self.mask(text)}")
        )
        self._keys = with_each_spelling(os.environ)
        self.variables = sorted(name for name, value in {**os.environ, **self._keys}.items() if value)
        self._secrets = Secrets()
        self._secrets.add(secrets_in(os.environ))
        self.mask = self._secrets.mask
        self._scratch = scratch.resolve()
        self._copies: Counter[str] = Counter()  # the workers of each
        self._fetching = asyncio.Lock()
        self._scripted: dict[str, ScriptedModel] = {}  # by the coordinator's address for each

    @asynccontextmanager
    async def spec_of(self, order: h.Spawn, fetch: Callable[[str], Awaitable[bytes]]) -> AsyncIterator[WorkerSpec]:
        if order.runtime not in self.runtimes:
            raise FleetError(f"this worker does not run {order.runtime}")
        self._secrets.add(secrets_in(os.environ, order.secrets))
        root = self._scratch / order.files
        async with self._fetching:
            if order.files not in self._copies:
                data = await fetch(order.files)
                for stale in {*(digest for digest, users in self._copies.items() if not users), order.files}:
                    del self._copies[stale]
                    await asyncio.to_thread(shutil.rmtree, self._scratch / stale, ignore_errors=True)
                await asyncio.to_thread(unpack, data, order.files, root)
            self._copies[order.files] += 1
        try:
            yield WorkerSpec(
                recipe=Recipe(get_runtime(order.runtime), python=order.python, basis=tuple(order.pins)),
                root=root,
                code=tuple((n, c.moved(lambda path: str(root / path))) for n, c in order.agents.items()),
                variables=frozenset(self._keys.items()),
                withheld=frozenset(order.withheld),
                models=tuple(type(each)(**self._moved(each.model_dump())) for each in order.models),
            )
        finally:
            self._copies[order.files] -= 1

    def play(self, script: h.Script) -> None:
        """The coordinator's scripted model listens only on its own loopback, so this machine plays a copy."""
        (path := self._scratch / "script.yaml").write_bytes(script.data)
        if script.url not in self._scripted:
            self._scripted[script.url] = ScriptedModel(keep_requests=False)
        self._scripted[script.url].play(path)

    def stop_playing(self) -> None:
        while self._scripted:
            self._scripted.popitem()[1].close()

    def inbound(self, frame: bytes) -> bytes:
        if not any(mark.encode() in frame for mark in (SEAL_OPENING, *self._scripted)):
            return frame
        messages = codec.unpack(frame)
        for message in (each for each in messages if SEAL_OPENING.encode() in each.get("earlier", b"")):
            message["history"][:0] = [entry.model_dump() for entry in unpacked(message.pop("earlier"))]
        return b"".join(codec.pack(self._secrets.unseal_within(self._moved(each))) for each in messages)

    def outbound(self, frame: bytes) -> bytes:
        """The coordinator cannot keep secrets out of its journal that it does not have."""
        if not self._secrets.is_in(frame):
            return frame
        return b"".join(codec.pack(self._sealed(message)) for message in codec.unpack(frame))

    def _sealed(self, message: dict[str, Any]) -> dict[str, Any]:
        if message["type"] in _KEPT:  # no run needs these back
            message[_KEPT[message["type"]]] = self._secrets.mask_json(message[_KEPT[message["type"]]])
            message["unchecked"] = message.get("unchecked") and self.mask(message["unchecked"])
        written: dict[str, Any] = self._secrets.seal_within({name: message[name] for name in _WRITTEN & message.keys()})
        return message | written | dict.fromkeys({"recorded"} & message.keys())  # bytes, which take no seal

    def _moved(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._moved, value))
        if not isinstance(value, dict):
            return value
        moved = {key: self._moved(item) for key, item in value.items()}
        for url, model in self._scripted.items():
            if isinstance(base := value.get("base_url"), str) and f"{base}/".startswith(f"{url}/"):
                moved["base_url"] = model.url + base.removeprefix(url)
        return moved
