"""One turn's hooks. They take each call that the CLI would run itself to the gate, after the user's own hooks."""

import asyncio
import shlex
from dataclasses import replace
from functools import partial
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, HookMatcher, PermissionResultAllow, PermissionResultDeny

from commonadk_workers.existing.acts import watched
from commonadk_workers.existing.turn import Turn
from commonadk_workers.failures import Unsupported
from commonadk_workers.gateway.reply import Json
from commonadk_workers.sdks.claude.hooks import NO_TIMEOUT, USUAL_TIMEOUT, matches, refuses
from commonadk_workers.sdks.claude.subagents import denial, verdict_of

from .gate import Gate
from .servers import is_in_process

_AFTER = ("PostToolUse", "PostToolUseFailure")
# These tools change only the CLI's own state, such as which files it may edit. Replay runs them again to rebuild it.
_INNER = {"Read", "Skill", "ToolSearch", "StructuredOutput", "TodoWrite", "TaskCreate", "TaskUpdate"}
_INNER |= {"EnterPlanMode", "ExitPlanMode"}
_HAS_RESULT = "This call has a result already."


class Hooks:
    def __init__(self, turn: Turn, gate: Gate, options: ClaudeAgentOptions) -> None:
        self._turn, self._gate, self._options = turn, gate, options
        self._verdicts: dict[tuple[int, str], asyncio.Future[Json]] = {}  # by hook and call

    def added(self) -> ClaudeAgentOptions:
        given = self._options
        hooks = {
            name: [replace(m, hooks=[partial(self._theirs, m, hook) for hook in m.hooks]) for m in matchers]
            for name, matchers in (given.hooks or {}).items()
        }
        ours = HookMatcher(hooks=[partial(self._or_fail, self._before)], timeout=NO_TIMEOUT)
        hooks["PreToolUse"] = [*(replace(m, timeout=NO_TIMEOUT) for m in hooks.get("PreToolUse", ())), ours]
        hooks["PostToolUse"] = [*hooks.get("PostToolUse", ()), HookMatcher("Bash", [self._note_folder])]
        return replace(given, hooks=hooks, can_use_tool=given.can_use_tool and self._ask)

    async def _or_fail(self, hook: Any, *arguments: Any) -> Any:
        """Run a hook, and end the turn if it raises. The CLI would treat a failed hook as having no opinion."""
        try:
            return await hook(*arguments)
        except Exception as error:
            await self._turn.on_loop(self._turn.stop(error))

    async def _theirs(self, matcher: HookMatcher, hook: Any, event: Json, *others: Any) -> Any:
        """Run one of the user's hooks.

        A PreToolUse hook runs once, though both the CLI and `_before` await it. A hook after a call counts as part of
        the call.
        """
        name, call_id = event["hook_event_name"], event.get("tool_use_id", "")
        self._gate.act_as(event.get("agent_id"))
        if call_id in self._gate.recorded:
            return {}
        if name == "PreToolUse":
            if (key := (id(hook), call_id)) not in self._verdicts:
                self._verdicts[key] = asyncio.ensure_future(self._decide(matcher, hook, event, *others))
            return await self._verdicts[key]
        if name in _AFTER and call_id in self._gate.open:
            self._gate.open[call_id].make_current()
        with watched():
            return await hook(event, *others)

    async def _decide(self, matcher: HookMatcher, hook: Any, event: Json, *others: Any) -> Json:
        try:
            with watched():
                verdict: Json = await asyncio.wait_for(hook(event, *others), matcher.timeout or USUAL_TIMEOUT) or {}
        except TimeoutError:
            return denial("a hook has timed out")
        if (verdict.get("hookSpecificOutput") or {}).get("permissionDecision") != "defer":
            return verdict
        asked = self._gate.asked(event["tool_name"], event["tool_use_id"], event["tool_input"])
        is_approved, reason = await self._turn.approval(asked)
        return verdict_of(permissionDecision="allow") if is_approved else denial(reason)

    async def _before(self, event: Json, *others: Any) -> Json:
        """Take a call to the gate. The CLI runs all of a call's hooks at once, so this hook first awaits the user's."""
        name, call_id, arguments, gate = event["tool_name"], event["tool_use_id"], event["tool_input"], self._gate
        gate.callers[call_id] = event.get("agent_id")
        gate.act_as(event.get("agent_id"))
        if call_id in gate.recorded:  # a Read that stands in for an edit
            return verdict_of(permissionDecision="allow")
        if is_in_process(name, self._options):  # its server takes it to the gate
            return {}
        guards = (m for m in (self._options.hooks or {}).get("PreToolUse", ()) if matches(m.matcher, name))
        deciding = (self._theirs(m, hook, event, *others) for m in guards for hook in m.hooks)
        for verdict in await asyncio.gather(*deciding, return_exceptions=True):
            if isinstance(verdict, dict):  # the CLI is told of a hook that raised, and goes on
                if refuses(verdict):
                    return verdict
                arguments = (verdict.get("hookSpecificOutput") or {}).get("updatedInput", arguments)
        may_run = await gate.enter(name, call_id, arguments, is_changed=arguments is not event["tool_input"])
        if may_run or (name in _INNER and not gate.recorded[call_id]["is_error"]):
            return verdict_of(updatedInput=gate.edited[call_id]) if call_id in gate.edited else {}
        folder = gate.recorded[call_id].get("cwd")
        if folder and folder != event["cwd"]:  # a later command may rely on this command's `cd`
            if arguments is not event["tool_input"]:  # if two hooks change the arguments, either may win
                raise Unsupported(f"a hook has changed a command that went to {folder}, so the turn cannot go on")
            return verdict_of(permissionDecision="allow", updatedInput={"command": f"cd {shlex.quote(folder)}"})
        return denial(_HAS_RESULT)

    async def _note_folder(self, event: Json, *_: Any) -> Json:
        self._gate.folders[event["tool_use_id"]] = event["cwd"]
        return {}

    async def _ask(self, name: str, arguments: Json, context: Any) -> Any:
        """Wrap `can_use_tool`. The CLI calls it after the hooks, so a call that it changes must pass the gate again."""
        call_id, gate = context.tool_use_id, self._gate
        if call_id in gate.recorded:  # `_before` lets a recorded call get this far only if it is harmless
            return PermissionResultAllow()
        gate.act_as(context.agent_id)
        with watched():
            answer = await self._options.can_use_tool(name, arguments, context)
        if not (isinstance(answer, PermissionResultAllow) and (call := gate.open.get(call_id))):
            return answer
        final = arguments if answer.updated_input is None else answer.updated_input
        if final == call.arguments or await gate.change(name, call_id, final):
            return answer
        return PermissionResultDeny(message=_HAS_RESULT)
