"""What the turns of one run share."""

import asyncio
import itertools
import json
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from commonadk.project.approval import role_for
from commonadk_protocol import clients, events, replies

from .crew.crew import Crew, Member
from .crew.helpers import helper_of
from .crew.tools import CrewTool
from .limits.budget import Budget, Path
from .services import Caller, Checker, Remotes, Toolbox, Workers
from .state import shared
from .state.recorder import Recorder
from .state.records import Thread, ToolUse
from .state.run_state import RunState
from .state.traffic import Traffic
from .work.background import Background

T = TypeVar("T")

turn_numbers = itertools.count(1)


class Waiting(Exception):
    """A thread has done all that it can without a person."""


class Place(NamedTuple):
    """Where in a run an agent is: the agents that led to it, its depth of delegation, and its thread."""

    path: Path
    depth: int = 0
    thread: int = 0

    @classmethod
    def of(cls, thread: Thread) -> "Place":
        return cls(tuple(thread.path), thread.depth, thread.number)

    def handed_to(self, agent: str) -> "Place":
        return Place((*self.path, agent), self.depth, self.thread)

    def delegated_to(self, agent: str) -> "Place":
        return Place((*self.path, agent), self.depth + 1, self.thread)


@dataclass(frozen=True)
class RunContext:
    """The crew, the state and the services of one run. Every turn gets it."""

    crew: Crew
    workers: Workers
    budget: Budget
    checker: Checker
    caller: Caller | None
    remotes: Remotes | None
    toolbox: Toolbox | None
    background: Background
    run_state: RunState
    recorder: Recorder
    traffic: Traffic
    converse: Callable[[Thread], Awaitable[str]]
    """Carries a thread on to its answer."""
    state_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held by a call that may change the session's state, from its copy of that to its result."""
    errands: set[asyncio.Task[Any]] = field(default_factory=set)
    """The tasks that wait for a stand-in. They are cancelled when the run stops."""

    @property
    def opening(self) -> dict[str, Any]:
        """The fields that every turn of this run starts with."""
        return {"keeps_requests": self.traffic.is_kept, "is_offline": self.crew.is_offline}

    def errand(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self.errands.add(task := asyncio.create_task(work))
        task.add_done_callback(self.errands.discard)
        return task

    async def offer(self, offered: replies.Offer) -> clients.StandIn | None:
        """Ask the run's client for a stand-in, if it has any."""
        if not (self.run_state.start.has_stand_ins and self.caller):
            return None
        state = json.dumps(shared.state_of(self.run_state))
        return await self.caller.offer(replace(offered, run_id=self.run_state.run_id, state=state))

    def member(self, thread: Thread, agent: str | None = None) -> Member:
        """The agent that has the thread's turn, or the named one that had it before."""
        member = self.crew.member(agent or thread.agent)
        member = helper_of(member, thread.brief) if thread.brief else member
        return replace(member, choice=thread.model) if thread.model and member.name == thread.agent else member

    def tool_of(self, use: ToolUse) -> CrewTool | None:
        """The call's tool, or None if the project no longer has it."""
        known = use.agent in self.crew.project.agents and not (use.unasked or use.own)
        tool = self.member(self.run_state.threads[use.thread], use.agent).tools.get(use.name) if known else None
        return tool if tool and tool.label == use.tool else None

    def sets_output(self, thread: Thread) -> bool:
        """Whether the run itself says what this thread's answer must fit."""
        return thread.number == 0 and self.run_state.start.output_schema is not None

    def output_schema(self, thread: Thread) -> dict[str, Any] | None:
        if self.sets_output(thread):
            return dict(json.loads(self.run_state.start.output_schema or ""))
        return None if thread.brief else self.crew.project.agents[thread.agent].config.output_schema

    def own_call(self, thread: Thread, tool: str, arguments: dict[str, Any], **fields: Any) -> ToolUse:
        """Record a call that the coordinator makes itself. A model sees it only if it is given `reply` and `name`."""
        use = ToolUse(
            number=len(self.run_state.uses),
            thread=thread.number,
            agent=thread.agent,
            tool=tool,
            arguments=json.dumps(arguments, ensure_ascii=False),
            unasked=True,
            **{"reply": None, "name": "", **fields},
        )
        self.run_state.add(use)
        self.recorder.requested(use)
        return use

    def hold_for_approval(
        self, use: ToolUse, reason: str | None = None, arguments: dict[str, Any] | None = None
    ) -> None:
        self.run_state.change(
            use, state="waiting", request="approval", reason=reason, role=self.role_for(use, arguments)
        )

    def role_for(self, use: ToolUse, arguments: dict[str, Any] | None) -> clients.Role | None:
        """Who may grant this call. Without its validated `arguments`, all the rules of its tool count."""
        agent = None if use.unasked else self.crew.project.agents.get(use.agent)
        rules = agent.config.approval_rules.get(use.tool, []) if agent else []
        return role_for(rules, arguments, shared.names_of(self.run_state))

    def open_child(
        self, use: ToolUse, place: Place, prompt: str, brief: dict[str, Any] | None = None, **fields: Any
    ) -> Thread:
        """Open a delegate's thread. `agent_started` follows at once, since readers of events rely on that order."""
        child = self.run_state.open_thread(
            place.path, place.depth, prompt, caller=use.thread, brief=brief, speaking=True, **fields
        )
        self.run_state.change(use, state="started", started_at=time.time(), child=child.number)
        self.introduce(child, child.agent)
        return child

    def introduce(self, thread: Thread, agent: str) -> None:
        runtime = self.crew.member(agent).runtime.name
        self.recorder.emit(events.AgentStarted, thread=thread.number, agent_name=agent, runtime=runtime)

    def hand_over(self, thread: Thread, to: str) -> None:
        self.recorder.end_turn(thread)
        place = self.transfer(Place.of(thread), "handoff", to)
        self.run_state.change(
            thread,
            path=list(place.path),
            handoff=None,
            retries=0,
            speaking=True,
            model=0,
            hides_files=False,
            input=None,
        )
        self.introduce(thread, to)

    def transfer(self, source: Place, kind: str, to: str, call: int | None = None) -> Place:
        """Count and record an edge that is taken. Returns the destination's place."""
        if kind == "handoff":
            self.budget.handoff((place := source.handed_to(to)).path)
        else:
            place = source.delegated_to(to)
            if kind != "summary":
                self.budget.delegation(place.depth, place.path)
        self.recorder.emit(
            events.Transfer,
            thread=source.thread,
            from_agent=source.path[-1],
            to_agent=to,
            transfer_kind=kind,
            call=call,
        )
        return place
