"""Gathers what the views of a run show."""

import contextlib
import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from commonadk.engine.state.run_state import RunState
from commonadk.engine.state.traffic import TrafficEntry
from commonadk.errors import CommonADKError
from commonadk.journal.summary import summarise
from commonadk.project.loader import load_with_warnings
from commonadk.project.project import Project
from commonadk.project.steps import FlowStep, members_of
from commonadk.reporting.outline import Outline, OutlineNode
from commonadk.reporting.requests import readable_calls
from commonadk_protocol import events
from commonadk_protocol.conversation import parse_arguments

from .graph import Link, graph_of
from .templating import templates
from .timeline import Timeline


@dataclass
class Crew:
    """What is drawn of a project."""

    name: str
    runtimes: dict[str, str | None] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)
    flows: dict[str, list[FlowStep]] = field(default_factory=dict)

    @classmethod
    def of(cls, project: Project, target: str | None) -> Self:
        runtimes = {name: project.effective_runtime(name, target) for name in (project.entry, *project.agents)}
        links: list[Link] = [(edge.from_, edge.to, edge.type) for edge in project.graph.edges]
        links += [(name, to, "step") for name, steps in project.flows.items() for to in members_of(steps)]
        return cls(project.config.name, runtimes, links, project.flows)


def page_of(root: Path, heading: dict[str, Any], run_state: RunState, traffic: Iterable[TrafficEntry] = ()) -> str:
    crew = Crew(root.parent.name)
    with contextlib.suppress(CommonADKError):  # a run can be shown without its project
        crew = Crew.of(load_with_warnings(root)[0], run_state.start.target)
    shown = view_of(crew, heading, run_state) | {"model_calls": [*enumerate(readable_calls(traffic), 1)]}
    return templates().get_template("run.html").render(shown)


def view_of(crew: Crew, heading: dict[str, Any], run_state: RunState) -> dict[str, Any]:
    """The names that the templates of a run use. The console replaces the last three."""
    run = _outline(run_state).run
    turns = defaultdict(list)
    for step in run.walk():
        if step.kind == "agent":
            turns[step.name].append(step)
    return {
        "name": crew.name,
        "run": heading | summarise(run_state),
        "began": datetime.fromtimestamp(heading["created_at"]).astimezone(),
        "graph": graph_of(crew.runtimes, crew.links, run_state.events),
        "flows": {name: steps for name, steps in crew.flows.items() if name in turns},
        "rounds": Counter((use.agent, parse_arguments(use.arguments)["name"]) for use in run_state.uses if use.is_step),
        "switches": [event for event in run_state.events if isinstance(event, events.ModelSwitched)],
        "timeline": Timeline(run, run_state, time.time() if heading["status"] == "running" else None),
        "turns": turns,
        "rows": list(_rows(run)),
        "uses": run_state.uses,
        "origin": run.started,
        "to_step": "#",
        "chosen": None,
        "most_characters": None,
    }


def _outline(run_state: RunState) -> Outline:
    """The run's outline, including its open calls, for which no event is stored."""
    outline = Outline(run_state.events)
    for use in run_state.uses:
        if use.is_open:
            which: dict[str, Any] = {
                "thread": use.thread,
                "agent_name": use.agent,
                "tool_name": use.tool,
                "call": use.number,
            }
            which |= {"run_id": run_state.run_id, "ts": use.started_at or run_state.events[-1].ts}
            outline.add(events.ToolRequested(**which, arguments=parse_arguments(use.arguments)))
    return outline


def _rows(run: OutlineNode) -> Iterator[tuple[int, OutlineNode]]:
    """Each step with its depth. The page lists them flat, since a browser gives up on deep nesting."""
    depths = {run: -1}
    for step in itertools.islice(run.walk(), 1, None):
        depths[step] = depths[step.parent or run] + 1
        yield depths[step], step
