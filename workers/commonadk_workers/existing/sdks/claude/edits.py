"""Turns a reply's call into a call of Read, for an edit that was made before the turn was run again.

The CLI would refuse the edit before it asks any hook, and then each later one of that file, which it has not seen.
"""

import json
from collections.abc import Awaitable, Callable

from commonadk_workers.gateway.reply import Json
from commonadk_workers.gateway.streams import ServerSentEvents

EDITS = {"Write": "file_path", "Edit": "file_path", "NotebookEdit": "notebook_path"}


async def with_reads(stream: bytes, is_made: Callable[[Json], Awaitable[bool]]) -> bytes:
    """`is_made` is asked of each edit's whole block."""
    events = [*ServerSentEvents().feed(stream)]
    for start in [each for each in events if each.get("content_block", {}).get("name") in EDITS]:
        block = start["content_block"]
        deltas = [each["delta"] for each in events if "delta" in each and each.get("index") == start["index"]]
        try:
            arguments = json.loads("".join(delta["partial_json"] for delta in deltas))
        except ValueError:  # the CLI tells the model so
            continue
        if await is_made(block | {"input": arguments}):
            for delta in deltas:
                delta["partial_json"] = ""
            deltas[0]["partial_json"] = json.dumps({"file_path": arguments.get(EDITS[block["name"]])})
            block["name"] = "Read"
    return "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events).encode()
