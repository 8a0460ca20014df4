"""The memories and tools whose content is in the process, and which an agent's `save_state` leaves out."""

import sys
from collections.abc import Iterable
from typing import Any

import wrapt
from autogen_core import Image
from autogen_core.memory import ListMemory, MemoryContent
from autogen_core.tools import BaseToolWithState
from pydantic_core import to_jsonable_python

from commonadk_workers.existing import conversations, data
from commonadk_workers.existing.conversations import State

_CANVAS = "autogen_ext.memory.canvas._text_canvas"  # no public module exports the class of a revision


def install() -> None:
    for kind in ListMemory, BaseToolWithState:
        wrapt.wrap_function_wrapper(kind, "__init__", _made)
    wrapt.register_post_import_hook(lambda m: wrapt.wrap_function_wrapper(m.TextCanvas, "__init__", _made), _CANVAS)


def is_store(given: Any) -> bool:
    canvas = getattr(sys.modules.get(_CANVAS), "TextCanvas", ListMemory)
    return isinstance(given, (ListMemory, BaseToolWithState, canvas))


def among(memories_and_tools: Iterable[Any]) -> list[Any]:
    return [*filter(is_store, (getattr(each, "canvas", each) for each in memories_and_tools))]


async def read(store: Any) -> State:
    if isinstance(store, ListMemory):
        return {"content": [*map(_dump, store.content)]}
    if isinstance(store, BaseToolWithState):
        return {"state": to_jsonable_python(await store.save_state_json())}
    return {"files": {name: [[each.content, each.revision] for each in file] for name, file in store._files.items()}}


async def write(store: Any, state: State) -> None:
    if isinstance(store, ListMemory):
        store.content = [*map(_load, state["content"])]
    elif isinstance(store, BaseToolWithState):
        await store.load_state_json(state["state"])
    else:
        revision = sys.modules[_CANVAS].FileRevision
        store._files = {name: [revision(*each) for each in file] for name, file in state["files"].items()}


def _made(init: Any, store: Any, args: Any, kwargs: Any) -> None:
    init(*args, **kwargs)
    conversations.note(store)


def _dump(item: MemoryContent) -> Any:
    is_image = isinstance(item.content, Image)
    return [is_image, data.dump(item.model_copy(update={"content": item.content.to_base64()}) if is_image else item)]


def _load(kept: Any) -> MemoryContent:
    is_image, item = kept[0], data.load(kept[1])
    return item.model_copy(update={"content": Image.from_base64(item.content)}) if is_image else item
