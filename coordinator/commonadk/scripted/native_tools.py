"""Lets one script serve natively wired agents too, whose SDKs name and shape tools in ways of their own."""

import re
from typing import Any

from .exchange import Request, SeenCall

# Tools that serve all of an agent's edges: the kind, and the arguments for the destination and the message.
_SHARED = {
    "transfer_to_agent": ("transfer", "agent_name", None),
    "delegate_work_to_coworker": ("delegate", "coworker", "task"),
    "Agent": ("delegate", "subagent_type", "prompt"),
}
_EDGE = re.compile("(?:delegate|transfer)_to_(.+)")


def loosely(name: str) -> str:
    """A tool's name for loose comparison: without an MCP prefix, case or punctuation."""
    return re.sub(r"^mcp__.+?__|[\W_]", "", name).lower()


def neutral_name(call: SeenCall) -> str:
    kind, destination, _ = _SHARED.get(call.name, (None, "", None))
    to = call.arguments.get(destination) if isinstance(call.arguments, dict) else None
    return f"{kind}_to_{to}" if to else call.name


def as_offered(name: str, arguments: Any, request: Request) -> tuple[str, Any]:
    """A script's call, in the form of the tools that the request offers."""
    edge = _EDGE.fullmatch(name)
    offered = name if name in request.tools else next((t for t in request.tools if loosely(t) == loosely(name)), None)
    if not edge or not isinstance(arguments, dict):
        return offered or name, arguments
    message = arguments.get("message", request.prompt)
    if offered:
        required = (request.tools[offered]["parameters"] or {}).get("required", [])
        is_as_meant = name.startswith("delegate") and "message" in required
        return offered, arguments if is_as_meant or not required else dict.fromkeys(required, message)
    for tool, (kind, destination, task) in _SHARED.items():
        if tool in request.tools and (kind == "delegate" or name.startswith(kind)):
            schema = request.tools[tool]["parameters"]
            choices = schema["properties"][destination].get("enum", ())
            to = next((choice for choice in choices if loosely(choice) == loosely(edge[1])), edge[1])
            others = dict.fromkeys(schema.get("required", ()), "")
            return tool, others | {destination: to} | ({task: message} if task else {})
    return name, arguments
