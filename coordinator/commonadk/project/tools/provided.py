"""The names of the tools that an agent has apart from its functions and edges."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from commonadk.project.files.document import Key

from .mcp import listed_servers

OF_BUILTINS = {
    "ask_user": ("ask_user",),
    "plan": ("plan",),
    "spawn": ("spawn",),
    "workspace": ("read_file", "write_file", "edit_file", "list_files"),
    "execute": ("execute",),
}
OF_SKILLS = "load_skill"
OF_BACKGROUND = ("wait_for_tasks", "cancel_task")
_TAKE_NO_RULES = ("ask_user", "wait_for_tasks")


def provided_tools(config: Mapping[str, Any], has_background: bool) -> Iterator[tuple[Key, str]]:
    """Each provided tool's name, with the config key that gives it. `config` is raw, and may have other errors."""
    for index, name in _listed(config.get("builtins")):
        yield from ((("builtins", index), tool) for tool in OF_BUILTINS.get(str(name), ()))
    if config.get("skills"):
        yield ("skills",), OF_SKILLS
    if has_background:
        yield from (((), name) for name in OF_BACKGROUND)
    servers = None
    with contextlib.suppress(ValueError):
        servers = listed_servers(config.get("mcp"))
    for number, server in _listed(servers):
        for index, name in _listed(server.get("tools")) if isinstance(server, dict) else ():
            yield ("mcp", number, "tools", index), f"{server.get('prefix') or ''}{name}"


def clashes(provided: list[tuple[Key, str]], functions: Collection[str]) -> Iterator[tuple[Key, str]]:
    seen = set()
    for key, name in provided:
        is_of_server = key[:1] == ("mcp",)
        advice = "give its server a `prefix:`" if is_of_server else "rename that function"
        if name in functions:
            yield key, f"`{name}` is under `tools:` too; {advice}"
        elif name in seen and is_of_server:
            yield key, f"the agent has another tool named `{name}`; {advice}"
        seen.add(name)


def open_to_rules(provided: list[tuple[Key, str]]) -> list[str]:
    """The provided tools that may be listed under `approval:` and `idempotent:`."""
    return [name for key, name in provided if name not in _TAKE_NO_RULES or key[:1] == ("mcp",)]


def _listed(value: Any) -> Iterator[tuple[int, Any]]:
    return enumerate(value if isinstance(value, list) else ())
