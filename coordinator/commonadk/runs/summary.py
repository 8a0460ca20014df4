"""A run as `runs show` tells it."""

from typing import Any

from commonadk_protocol.conversation import parse_arguments

from .progress import Progress
from .records import ENDED, ToolUse
from .requests import pending, request_id
from .result import RunResult, plain_json
from .trace import Trace


def summarise(progress: Progress) -> dict[str, Any]:
    trace = Trace(progress.events)
    read = plain_json if progress.is_structured else None
    result = RunResult.of(trace, read=read) if progress.status in ENDED else RunResult(status="waiting", trace=trace)
    return {
        "prompt": progress.start.prompt,
        "final_text": result.final_text,
        "output": result.output,
        "error": result.error,
        "totals": result.totals,
        "scripted": result.scripted,
        "requests": pending(progress.uses),
        "calls": [_call(use) for use in progress.uses],
        "events": [event.to_dict() for event in progress.events],
    }


def _call(use: ToolUse) -> dict[str, Any]:
    return {
        "agent": use.agent,
        "tool": use.tool,
        "arguments": parse_arguments(use.arguments),
        "state": use.state,
        "result": None if use.is_open else use.result,
        "failed": use.failed,
        "replayed": use.replay_of is not None,
        "delegated": use.child is not None,
        "request": request_id(use) if use.request else None,
        "decision": use.decision,
    }
