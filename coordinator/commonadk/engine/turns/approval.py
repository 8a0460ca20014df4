"""A call's validated arguments, which decide by `when:` whether it waits, and which a person may edit."""

import contextlib
import json
from collections.abc import Callable, Collection, Iterable
from typing import Any

from commonadk.engine.context import RunContext
from commonadk.engine.crew.tools import CrewTool
from commonadk.engine.services import ToolFailed, WorkerLost
from commonadk.engine.state import shared
from commonadk.engine.state.recorder import failed
from commonadk.engine.state.records import ToolUse
from commonadk.errors import InvalidRequest, suggest
from commonadk.project.approval import ALWAYS, must_ask
from commonadk.project.expressions import Unevaluable
from commonadk.project.schemas.json_schema import Schema, Uncheckable
from commonadk_protocol.clients import Decision, Role
from commonadk_protocol.conversation import parse_arguments

from . import running
from .tool_definitions import served_definition

_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


class Invalid(Exception):
    """The tool would refuse these arguments."""


async def apply_conditions(
    context: RunContext, use: ToolUse, tool: CrewTool | None, conditions: Collection[str], alone: bool
) -> Callable[[], bool]:
    """Make the call wait unless every condition is known to be false. Raises WorkerLost.

    The function that this returns does so once more, as the state then is, and says whether the call may still run.
    """

    def hold(reason: str, validated: dict[str, Any] | None = None) -> bool:
        context.hold_for_approval(use, None if reason == ALWAYS else f"It waits because {reason}.", validated)
        return False

    def may_run() -> bool:
        try:
            names = shared.names_of(context.run_state)
            met = next((each for each in conditions if must_ask(each, arguments, names)), None)
        except Unevaluable as error:
            met = f"its `when` cannot be evaluated: {error}"
        return not met or hold(met, arguments)

    try:
        arguments = await _validated(context, use, tool, use.arguments, alone)
    except Invalid as error:
        context.recorder.finish(use, failed(str(error)))
    except Unevaluable as error:
        hold(f"its `when` cannot be evaluated: {error}")
    else:
        may_run()
    return may_run


async def edited(context: RunContext, use: ToolUse, tool: CrewTool | None, decision: Decision) -> str | None:
    """The arguments with a person's changes, or None if there are none. Raises InvalidRequest unless they are valid."""
    asked, changes = parse_arguments(use.arguments), parse_arguments(decision.changes or "")
    arguments = {name: value for name, value in (asked | changes).items() if name not in decision.removed}
    if (text := json.dumps(arguments, ensure_ascii=False)) == json.dumps(asked, ensure_ascii=False):
        return None
    try:
        if use.request != "approval":
            raise Invalid(f"a {use.request} has no arguments to change")
        if json.loads(use.parameters or "{}").get("readOnly"):
            raise Invalid(
                f"its agent cannot run {use.tool} with other arguments; deny it, and give those as the reason"
            )
        await _validated(context, use, tool, text, alone=False, new=changes.keys() - asked.keys())
    except (Invalid, Unevaluable) as error:
        raise InvalidRequest(context.recorder.mask(f"request {decision.request} goes on waiting: {error}")) from None
    return text


async def role_needed(context: RunContext, use: ToolUse, arguments: str) -> Role | None:
    """By the rules as they are now. In doubt, it is the highest that they have for this tool."""
    if highest := context.role_for(use, None):
        with contextlib.suppress(Invalid, Unevaluable, WorkerLost):
            return context.role_for(use, await _validated(context, use, context.tool_of(use), arguments, alone=False))
    return highest


async def _validated(
    context: RunContext, use: ToolUse, tool: CrewTool | None, text: str, alone: bool, new: Iterable[str] = ()
) -> dict[str, Any]:
    """The arguments as the tool would get them, with its defaults. Raises Invalid or, in doubt, Unevaluable."""
    arguments = parse_arguments(text)
    if use.own:
        offered = json.loads(use.parameters or "{}")
        schema = offered if offered.get("type") == "object" else _schema_like(parse_arguments(use.arguments))
    elif tool and tool.builtin:
        try:
            return tool.builtin.read(arguments).model_dump()
        except ValueError as error:
            raise Invalid(f"invalid arguments for {use.tool}: {error}") from None
    elif tool and tool.server:
        try:
            schema = (await served_definition(context, use.agent, tool)).parameters
        except ToolFailed as error:
            raise Unevaluable(str(error).partition("\n")[0]) from None
    elif tool and tool.definition.kind == "brokered" and not tool.in_caller:
        schema = tool.definition.parameters
        if tool.edge and isinstance(message := arguments.get("message"), str) and not message.strip():
            raise Invalid(f"invalid arguments for {use.tool}: `message` is empty")
    elif tool:
        if (report := await running.check_apart(context, use, tool, alone, text)).failed:
            raise (Unevaluable if report.timed_out else Invalid)(report.result.removeprefix("Error: "))
        if not (schema := (checked := json.loads(report.result)).get("schema")):
            return dict(checked["arguments"])
    else:
        raise Invalid(f"there is no tool `{use.tool}` any more")
    return await _fitted(context, use, arguments, schema, new)


async def _fitted(
    context: RunContext, use: ToolUse, arguments: dict[str, Any], schema: Schema, new: Iterable[str]
) -> dict[str, Any]:
    """A server or an SDK may still convert arguments that do not fit, so those are in doubt, and not invalid."""
    fields = {name: its if isinstance(its, dict) else {} for name, its in (schema.get("properties") or {}).items()}
    if not schema.get("additionalProperties") and (unknown := next((name for name in new if name not in fields), None)):
        raise Invalid(f"{use.tool} has no argument `{unknown}`{suggest(unknown, fields)}")
    arguments = {name: its["default"] for name, its in fields.items() if "default" in its} | arguments
    try:
        misfits = await context.checker.check(schema, json.dumps(arguments))
    except Uncheckable as error:
        raise Unevaluable(f"the schema of {use.tool} {error}") from None
    if misfits:
        raise Unevaluable(f"invalid arguments for {use.tool}: {misfits[0].path}: {misfits[0].message}")
    return arguments


def _schema_like(arguments: dict[str, Any]) -> Schema:
    """For a tool that no model was offered with a JSON Schema: an edit must keep the call's names and types."""
    types = {name: {"type": _TYPES[type(value)]} if value is not None else {} for name, value in arguments.items()}
    return {"type": "object", "properties": types, "required": [*arguments]}
