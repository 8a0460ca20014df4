"""During replay, turns a call of an edit tool into a call of Read, if that edit was already made.

The CLI would refuse the edit before it asks any hook, and then refuse each later edit of that file as unread.
"""

import json
from collections.abc import Awaitable, Callable

from commonadk_workers.gateway.reply import Json
from commonadk_workers.gateway.streams import ServerSentEvents

EDITS = {"Write": "file_path", "Edit": "file_path", "NotebookEdit": "notebook_path"}


async def with_reads(stream: bytes, is_made: Callable[[Json], Awaitable[bool]]) -> bytes:
    """Rewrite a streamed reply. `is_made` gets each edit's whole block, and says whether the edit was already made."""
    events = [*ServerSentEvents().feed(stream)]
    for start in [each for each in events if each.get("content_block", {}).get("name") in EDITS]:
        block = start["content_block"]
        deltas = [each["delta"] for each in events if "delta" in each and each.get("index") == start["index"]]
        try:
            arguments = json.loads("".join(delta["partial_json"] for delta in deltas))
        except ValueError:  # the CLI tells the model that the arguments are malformed
            continue
        if await is_made(block | {"input": arguments}):
            for delta in deltas:
                delta["partial_json"] = ""
            deltas[0]["partial_json"] = json.dumps({"file_path": arguments.get(EDITS[block["name"]])})
            block["name"] = "Read"
    return "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events).encode()
