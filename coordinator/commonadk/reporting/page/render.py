"""Gathers what the page shows, and fills in the template."""

import contextlib
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from commonadk.engine.people.request_text import describe
from commonadk.engine.state.run_state import RunState
from commonadk.engine.state.traffic import TrafficEntry
from commonadk.errors import CommonADKError
from commonadk.journal.summary import summarise
from commonadk.project.loader import load_with_warnings
from commonadk.project.steps import FlowStep, members_of
from commonadk.reporting.outline import Outline, OutlineNode
from commonadk.reporting.requests import readable_calls
from commonadk.terminal import harmless
from commonadk.units import dollars, duration
from commonadk_protocol import events
from commonadk_protocol.conversation import parse_arguments

from .graph import HEIGHT, WIDTH, Link, graph_of
from .timeline import Timeline

_ZOOMS = (1, 4, 16, 64)
_HUES = (215, 28, 145, 285, 350, 185, 50, 255, 100, 320, 10, 165)


@dataclass
class _Crew:
    name: str
    runtimes: dict[str, str | None] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)
    flows: dict[str, list[FlowStep]] = field(default_factory=dict)


def page_of(root: Path, heading: dict[str, Any], run_state: RunState, traffic: Iterable[TrafficEntry] = ()) -> str:
    crew, run = _crew(root, run_state), _outline(run_state).run
    graph = graph_of(crew.runtimes, crew.links, run_state.events)
    turns = defaultdict(list)
    for step in run.walk():
        if step.kind == "agent":
            turns[step.name].append(step)
    used = (*(step.runtime for steps in turns.values() for step in steps), *(node.runtime for node in graph.nodes))
    return template("run.html").render(
        name=crew.name,
        run=heading | summarise(run_state),
        began=datetime.fromtimestamp(heading["created_at"]).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z"),
        hues=dict(zip(dict.fromkeys(filter(None, used)), itertools.cycle(_HUES))),
        graph=graph,
        flows={name: steps for name, steps in crew.flows.items() if name in turns},
        rounds=Counter((use.agent, parse_arguments(use.arguments)["name"]) for use in run_state.uses if use.is_step),
        switches=[event for event in run_state.events if isinstance(event, events.ModelSwitched)],
        box=(WIDTH, HEIGHT),
        timeline=Timeline(run, run_state),
        zooms=_ZOOMS,
        turns=turns,
        rows=list(_rows(run)),
        uses=run_state.uses,
        origin=run.started,
        model_calls=[*readable_calls(traffic)],
    )


def template(name: str) -> Template:
    templates = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: harmless(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"duration": duration, "dollars": dollars, "json": _json, "describe": describe}
    return templates.get_template(name)


def _crew(root: Path, run_state: RunState) -> _Crew:
    """The project's agents and edges, or none if it does not load: a run can be shown without its project."""
    with contextlib.suppress(CommonADKError):
        project, _ = load_with_warnings(root)
        runtimes = {name: project.effective_runtime(name, run_state.start.target) for name in project.agents}
        links: list[Link] = [(edge.from_, edge.to, edge.type) for edge in project.graph.edges]
        links += [(name, to, "step") for name, steps in project.flows.items() for to in members_of(steps)]
        return _Crew(project.config.name, runtimes, links, project.flows)
    return _Crew(root.parent.name)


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


def _json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)
