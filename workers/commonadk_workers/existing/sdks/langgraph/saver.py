"""A checkpointer that passes each checkpoint, and each finished node's writes, on to the journal."""

import json
import threading
from collections import Counter
from collections.abc import Coroutine
from typing import Any

import msgpack
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.memory import InMemoryStore

from commonadk_workers.existing import data
from commonadk_workers.existing.context import Context
from commonadk_workers.existing.turn import Turn

_INTERRUPT, _ERROR = "__interrupt__", "__error__"


class _Serializer(JsonPlusSerializer):
    """Falls back to `data.dump`, since a graph that had no checkpointer may hold objects that LangGraph refuses.

    The base class uses no pickle unless it is told to.
    """

    def dumps_typed(self, value: Any) -> tuple[str, bytes]:
        try:
            return super().dumps_typed(value)  # type: ignore[no-any-return]
        except TypeError:
            try:
                return "data", json.dumps(data.dump(value)).encode()
            except data.NotData as error:
                raise data.NotData(f"its state cannot be saved, as {error}; keep that in its `context:`") from None

    def loads_typed(self, typed: tuple[str, bytes]) -> Any:
        return data.load(json.loads(typed[1])) if typed[0] == "data" else super().loads_typed(typed)


_SERDE = _Serializer()


def to_data(value: Any) -> Any:
    """Serialise a value as LangGraph does, then unpack the bytes so that a secret in them can be found and sealed."""
    kind, packed = _SERDE.dumps_typed(value)
    return [kind, data.dump(_OPENED.get(kind, bytes)(packed))]


def from_data(kept: Any) -> Any:
    kind, value = kept[0], data.load(kept[1])
    return _SERDE.loads_typed((kind, _CLOSED.get(kind, bytes)(value)))


def _unpacked(packed: bytes) -> Any:
    return msgpack.unpackb(
        packed, ext_hook=lambda code, inner: {"$ext": code, "of": _unpacked(inner)}, strict_map_key=False
    )


def _packed(value: Any) -> bytes:
    def restored(each: Any) -> Any:
        if isinstance(each, dict) and each.keys() == {"$ext", "of"}:
            return msgpack.ExtType(each["$ext"], _packed(each["of"]))
        if isinstance(each, dict):
            return {key: restored(item) for key, item in each.items()}
        return [*map(restored, each)] if isinstance(each, list) else each

    return bytes(msgpack.packb(restored(value)))


_OPENED: dict[str, Any] = {"msgpack": _unpacked, "data": json.loads}
_CLOSED: dict[str, Any] = {"msgpack": _packed, "data": lambda value: json.dumps(value).encode()}


class Saver(InMemorySaver):
    """Journals the calls of `put` and `put_writes` that still matter, and replays them into a new saver on resuming."""

    def __init__(self, turn: Turn, state: dict[str, Any]) -> None:
        super().__init__(serde=_SERDE)
        self._context = Context(turn, state)
        self.store = InMemoryStore()
        """A store for a graph that has none, and expects LangGraph's server to give it one."""
        for namespace, key, value in map(from_data, state.get("store", ())):
            self.store.put(tuple(namespace), key, value)
        self._turn = turn
        self._lock = threading.Lock()  # a sync node runs its subgraph in a thread
        self._log: list[dict[str, Any]] = state.get("log", [])
        self._pauses: dict[str, Any] = state.get("pauses", {})  # by task
        self._counts = Counter(state.get("counts", {}))  # older versions give a node's pauses one id
        for entry in self._log:
            config = {
                "configurable": {
                    "thread_id": turn.start.conversation,
                    "checkpoint_ns": entry["ns"],
                    "checkpoint_id": entry["at"],
                }
            }
            arguments = from_data(entry["arguments"])
            if entry["is_put"]:
                super().put(config, *arguments)
            else:
                super().put_writes(config, *arguments)

    @property
    def pauses(self) -> dict[str, Any]:
        """The interrupts that are unanswered, each under a key that no other of this turn has."""
        return {
            f"{each.id}/{self._counts[task]}": each for task, kept in self._pauses.items() for each in from_data(kept)
        }

    def export(self, whole: bool = True) -> dict[str, Any]:
        kept = {"log": self._log, "context": self._context.changes if whole else self._context.kept}
        kept["store"] = [to_data([each.namespace, each.key, each.value]) for each in self.store.search((), limit=2**31)]
        return kept | {"pauses": self._pauses, "counts": self._counts} if whole else kept

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        saved, saving = self._put(config, checkpoint, metadata, new_versions)
        self._turn.wait(saving)
        return saved

    async def aput(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        saved, saving = self._put(config, checkpoint, metadata, new_versions)
        await saving
        return saved

    def put_writes(self, config: Any, writes: Any, task_id: str, task_path: str = "") -> None:
        if saving := self._put_writes(config, writes, task_id, task_path):
            self._turn.wait(saving)

    async def aput_writes(self, config: Any, writes: Any, task_id: str, task_path: str = "") -> None:
        if saving := self._put_writes(config, writes, task_id, task_path):
            await saving

    def _put(self, config: Any, checkpoint: Any, metadata: Any, versions: Any) -> tuple[Any, Coroutine[Any, Any, None]]:
        space, is_step = config["configurable"].get("checkpoint_ns", ""), metadata.get("source") == "loop"
        with self._lock:
            saved = super().put(config, checkpoint, metadata, versions)
            if metadata.get("counters_since_delta_snapshot"):  # a `DeltaChannel` is made from earlier writes
                values = {name: value for name, value in checkpoint["channel_values"].items() if name in versions}
                checkpoint = {**checkpoint, "channel_values": values}
            else:
                versions = checkpoint["channel_versions"]
                self._log = [
                    entry for entry in self._log if entry["ns"] != space and not _is_done(entry, space, is_step)
                ]
            self._note(config, True, [checkpoint, metadata, versions])
            return saved, self._turn.save(self.export(), done=[""] * (is_step and not space))

    def _put_writes(self, config: Any, writes: Any, task: str, path: str) -> Coroutine[Any, Any, None] | None:
        channels, is_root = dict(writes), not config["configurable"].get("checkpoint_ns")
        with self._lock:
            super().put_writes(config, writes, task, path)
            if _ERROR in channels:
                return None
            self._note(config, False, [[*map(list, writes)], task, path])
            if _INTERRUPT not in channels:
                self._pauses.pop(task, None)
                return self._turn.save(self.export(), done=[task])
            # A subgraph's pause is saved with the root's, so that no answer is ever applied to the next pause.
            if not is_root:
                return None
            self._pauses[task] = to_data(list(channels[_INTERRUPT]))
            self._counts[task] += 1
            return self._turn.save(self.export(), done=[], paused=[task])

    def _note(self, config: Any, is_put: bool, arguments: list[Any]) -> None:
        where = {
            "ns": config["configurable"].get("checkpoint_ns", ""),
            "at": config["configurable"].get("checkpoint_id"),
        }
        self._log.append({**where, "is_put": is_put, "arguments": to_data(arguments)})


def _is_done(entry: dict[str, Any], space: str, is_step: bool) -> bool:
    """Whether a log entry can be dropped.

    After a step of the root, only a subgraph with a memory of its own matters. Its namespace has no task id.
    """
    return is_step and not space and ":" in entry["ns"]
