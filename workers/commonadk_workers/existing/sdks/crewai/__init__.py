"""CrewAI: a Crew, a `@CrewBase` class, a Flow or a lone Agent. A Flow goes on after its last finished method."""

import asyncio
import contextlib
import gc
import importlib
import os
import re
from pathlib import Path
from typing import Any

import crewai
import wrapt

from commonadk_workers.existing.conversations import calling_mcp
from commonadk_workers.existing.turn import Turn
from commonadk_workers.existing.values import IDENTITY
from commonadk_workers.failures import BadOptions

from . import agents, feedback, flows, gate, hooks, memory, retries
from .agents import position
from .objects import accepts, build, for_one_turn, is_flow
from .retries import attempts

__all__ = [
    "HOUSEKEEPING",
    "MODEL_CLIENTS",
    "accepts",
    "attempts",
    "build",
    "data_folder",
    "install_gate",
    "position",
    "run",
    "tools",
]

IMPORTED_LATE = ("crewai.llms.providers.openai.completion", "openai.resources.chat")
MODEL_CLIENTS = ("crewai.llm", "litellm")
HOUSEKEEPING = (
    *("crewai.events.listeners.tracing", "crewai.events.utils.console_formatter", "crewai.telemetry"),
    *("crewai.flow.persistence.sqlite", "crewai.memory.storage.kickoff_task_outputs_storage"),
    *("crewai.memory.storage.lancedb_storage", "crewai.utilities.lock_store", "crewai_core.lock_store"),
    "crewai.knowledge.storage",  # safe to repeat: it stores each text under that text's hash
    *("mcp.client", "mcp.os"),
    "crewai.utilities.file_handler",  # writes `output_log_file`
    *("crewai.cli.shared.token_manager", "crewai_core.token_manager", "crewai_core.user_data"),
)

_TEXTS_OF_A_TASK = ("description", "expected_output", "output_file")
# `Crew.fetch_inputs` would mistake an example of JSON for a placeholder.
_PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w-]*)}")


def install_gate() -> None:
    if os.environ.get("CREWAI_DISABLE_TELEMETRY", "").lower() == "true":
        wrapt.wrap_function_wrapper("crewai.telemetry", "Telemetry.__init__", _silenced)
    feedback.install()
    hooks.install()
    agents.install()
    retries.install()
    flows.install()
    memory.install()
    wrapt.register_post_import_hook(_watch_mcp, "crewai.mcp.client")
    gate.install()  # last, since the others also work on a version that is too old for the gate
    # Import it before acts are watched, since it loads the native code of every tool.
    with contextlib.suppress(ImportError):
        importlib.import_module("crewai_tools")


def data_folder() -> Path | None:
    """The folder in which CrewAI keeps its databases of knowledge and of task outputs."""
    find = gate.found("rag.chromadb.constants", "db_storage_path") or gate.found("utilities.paths", "db_storage_path")
    return Path(find()) if find else None


def _watch_mcp(module: Any) -> None:
    for name in {"call_tool", "call_tool_result"} & vars(module.MCPClient).keys():
        wrapt.wrap_function_wrapper(module.MCPClient, name, calling_mcp)


def _silenced(init: Any, telemetry: Any, args: Any, kwargs: Any) -> None:
    """Turn telemetry off in older versions, which ignore CREWAI_DISABLE_TELEMETRY."""
    init(*args, **kwargs)
    telemetry.ready = False


async def tools(given: Any) -> dict[str, bool]:
    if is_flow(given):
        return dict.fromkeys(gate.names_of_all(gc.get_objects()), True)
    members = [*getattr(given, "agents", [given]), *getattr(given, "tasks", ())]
    found = [tool for member in members for tool in member.tools or ()]
    for member in members:
        if getattr(member, "mcps", None):
            found += await asyncio.to_thread(member.get_mcp_tools, member.mcps)
    delegates = getattr(given, "process", None) == "hierarchical" or any(
        getattr(member, "allow_delegation", False) for member in members
    )
    return dict.fromkeys([*(gate.label_of(tool) for tool in found), *gate.DELEGATION * delegates], True)


async def run(turn: Turn, given: Any) -> Any:
    """Run the crew in a thread, since even CrewAI's async methods block their event loop."""
    return await asyncio.to_thread(_run, turn, given)


def _run(turn: Turn, given: Any) -> Any:
    try:
        return _kickoff(turn, given)
    finally:  # in the thread, which may outlast its turn
        hooks.end(turn)


def _kickoff(turn: Turn, given: Any) -> Any:
    feedback.begin()
    agents.begin(turn, root := for_one_turn(given))
    if is_flow(root):
        progress = flows.begin(turn, root)
        output = _finished(root, inputs=_inputs(turn, "its state has", progress.fields, progress.values))
        # The app's own feedback provider paused the flow, and only that provider can resume it.
        if isinstance(output, Exception):
            raise output
        progress.keep()
        return turn.pick(flows.state_of(root)) if turn.start.output else _answer(output)
    if isinstance(root, crewai.Crew):
        names = _placeholders(root)
        values = {name: turn.values[name] for name in names if name in turn.values}
        output = _finished(root, inputs=_inputs(turn, "its placeholders are", names, values))
    else:
        root.tools = agents.with_edges(turn, root.tools or [])
        output = root.kickoff(turn.prompt if turn.input is None else turn.input)
    return _answer(turn.pick(_fields(output)) if turn.start.output else output)


def _finished(root: Any, inputs: dict[str, Any]) -> Any:
    is_streamed = getattr(root, "stream", False) is True
    output = root.kickoff(inputs=inputs) if inputs else root.kickoff()
    for _ in output if is_streamed else ():
        pass
    return output.result if is_streamed else output


def _placeholders(crew: Any) -> list[str]:
    texts = [getattr(task, name, None) for task in crew.tasks for name in _TEXTS_OF_A_TASK]
    texts += [text for agent in crew.agents for text in (agent.role, agent.goal, agent.backstory)]
    return [*dict.fromkeys(_PLACEHOLDER.findall("\n".join(filter(None, texts))))]


def _inputs(turn: Turn, it_has: str, names: list[str], values: dict[str, Any]) -> dict[str, Any]:
    """The inputs of `kickoff`. The prompt goes to the only name, or to the only one that the values leave open."""
    if isinstance(turn.input, dict):
        return values | turn.input
    names = [name for name in names if name not in values and name not in IDENTITY] or names
    if len(names) == 1:
        return values | {names[0]: turn.prompt if turn.input is None else turn.input}
    if not names:
        fix = 'write `input: {}` to run it without, or `input: {NAME: "${prompt}"}`'
        raise BadOptions(f"it names no input that could take the prompt; in agent-config.yaml, {fix}")
    example = ", ".join([f'{names[0]}: "${{prompt}}"', *(f"{name}: ..." for name in names[1:])])
    raise BadOptions(f"{it_has} {', '.join(names)}; say which gets the prompt, as in `input: {{{example}}}`")


def _fields(output: Any) -> dict[str, Any]:
    """The output's own fields, and those of its structured answer."""
    return {**vars(output), **(getattr(output, "json_dict", None) or {}), **dict(output.pydantic or {})}


def _answer(output: Any) -> Any:
    if type(output).__module__.startswith("crewai.") and hasattr(output, "raw"):
        return output.pydantic or getattr(output, "json_dict", None) or output.raw
    return _answer(output.output) if type(output).__name__ == "HumanFeedbackResult" else output
