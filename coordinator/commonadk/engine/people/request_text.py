"""Describes a pending approval, review or question to a person."""

import json
from typing import Any

from commonadk.terminal import visible

Request = dict[str, Any]


def describe(request: Request) -> str:
    """The whole request, with hidden characters made visible: what a person approves must be what they have read."""
    if request["kind"] == "approval":
        lines = [f"{request['agent']} wants to call {request['tool']}"]
        lines += [f"  {visible(name)}: {_literal(value)}" for name, value in request["arguments"].items()]
        lines += [f"  {visible(request['reason'])}"] if "reason" in request else []
        lines += [f"  It needs the approval of an {request['role']}."] if "role" in request else []
    elif request["kind"] == "review":
        lines = [f"{request['agent']} has a result for you to review"]
        lines += [f"  | {visible(line.expandtabs(4))}" for line in request["result"].strip().splitlines()]
    else:
        first, *rest = map(visible, request["question"].strip().splitlines())
        lines = [f"{request['agent']} asks: {first}", *(f"  | {line}" for line in rest)]
        lines += [f"  - {visible(choice)}" for choice in request["choices"] or ()]
        lines += [f"  The answer must fit: {_literal(request['schema'])}"] if request["schema"] else []
    return f"[{request['id']}] " + "\n".join(lines)


def _literal(value: Any) -> str:
    return visible(json.dumps(value, ensure_ascii=False))
