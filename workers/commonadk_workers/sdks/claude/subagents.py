"""A graph's agents as subagents. The CLI has no handoff, so one is built as a delegation."""

import re
from typing import Any

from claude_agent_sdk import AgentDefinition

from commonadk_workers.agent import Agent, Link
from commonadk_workers.gateway.reply import Json

DELEGATE = "Agent"
_TASK = ("description", "prompt", "subagent_type")
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]*(_[A-Za-z0-9-]+)*")  # the CLI splits at commas, brackets and `__`


class Subagents:
    def __init__(self, root: Agent) -> None:
        self._root, agents = root, root.reachable()
        self.names = {agent: agent.name for agent in agents if _PLAIN_NAME.fullmatch(agent.name)}
        """Each agent's name in the CLI."""
        for agent in agents:
            name = re.sub("_+", "_", agent.identifier).strip("_") or "agent"
            while name in self.names.values():
                name += "-2"
            self.names.setdefault(agent, name)

    def links(self, agent: Agent) -> dict[str, Link]:
        return {self.names[link.to]: link for link in agent.handoffs + agent.delegates}

    def agent_of(self, event: Json) -> Agent:
        """The agent that a hook's event is about. A subagent that the user has declared counts as the root."""
        return next((agent for agent, name in self.names.items() if name == event.get("agent_type")), self._root)

    def link_of(self, event: Json) -> Link | None:
        is_delegation = event["tool_name"] == DELEGATE
        return self.links(self.agent_of(event)).get(event["tool_input"].get("subagent_type")) if is_delegation else None

    def definition(self, agent: Agent) -> AgentDefinition:
        tools, links = list(agent.aliases.values()), self.links(agent)
        # The prompt must not be blank.
        prompt = agent.instructions if agent.instructions.strip() else f"You are {agent.name}."
        if links:
            # The main agent's list of subagents also limits what its subagents may start, so it has to name them all.
            reached = dict.fromkeys(name for each in self.names for name in self.links(each))
            tools.append(f"{DELEGATE}({', '.join(reached)})")
            # The CLI lists every subagent to the main agent, and none to a subagent.
            prompt += f"\n\nThe {DELEGATE} tool takes only these as your `subagent_type`:"
            prompt += "".join(f"\n- {name}: {link.to.description or link.to.name}" for name, link in links.items())
        for link in agent.handoffs:
            agent.warn(
                f"the Claude Agent SDK has no handoff, so the handoff to {link.to.name} is built as a delegation:"
                f" {link.to.name} sees only the task that it is given, and {agent.name} gives the answer"
            )
        return AgentDefinition(
            description=agent.description or agent.name,
            prompt=prompt,
            tools=tools,
            model=agent.model.name,
            maxTurns=None if agent.is_in_run else agent.max_model_calls,
            background=False,
        )

    async def keep_to_edges(self, event: Any, *_: Any) -> Json:
        """A hook that allows only delegations along the project's edges.

        The CLI's permissions hold for a whole session, so they would let any agent start any subagent.
        """
        if event["tool_name"] != DELEGATE:
            return {}
        if not self.link_of(event):
            agent = self.agent_of(event)
            return denial(f"{agent.name} may delegate only to: {', '.join(self.links(agent))}")
        # Drop the arguments by which a model picks another model, a worktree or a remote machine.
        task = {name: value for name, value in event["tool_input"].items() if name in _TASK}
        return verdict_of(permissionDecision="allow", updatedInput=task)


def denial(reason: str) -> Json:
    return verdict_of(permissionDecision="deny", permissionDecisionReason=reason)


def verdict_of(**fields: Any) -> Json:
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **fields}}
