"""Draws a project's edges and flows as a Mermaid flowchart."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from commonadk.project.config import InteractionGraph
from commonadk.project.steps import FlowStep

from .flow_chart import chart_of

Flows = Mapping[str, list[FlowStep]]

FILE_NAME = "interaction-layer.md"
_KEYWORDS = {"end", "graph", "flowchart", "subgraph", "style", "class", "classDef", "click", "call", "linkStyle"}


def render_mermaid(graph: InteractionGraph, flows: Flows | None = None) -> str:
    """`flows` has each flow's steps by its name."""
    flows = flows or {}
    names = sorted(
        {*flows, *filter(None, [graph.entry]), *(end for edge in graph.edges for end in (edge.from_, edge.to))}
    )
    ids = _node_ids(names)
    lines = ["flowchart TD"]
    for name in names:
        label = _escaped(name) + " (entry)" * (name == graph.entry)
        if name in flows:
            inner = _flow_lines(flows[name], f"{max(ids.values(), key=len)}_{names.index(name)}_")
            lines += [f'    subgraph {ids[name]}["{label}"]', *(f"        {line}" for line in inner), "    end"]
        else:
            lines.append(f'    {ids[name]}(["{label}"])' if name == graph.entry else f'    {ids[name]}["{label}"]')
    for edge in graph.edges:
        kind = "delegate" + ", background" * edge.background + ", review" * edge.review
        arrow = f"-- {kind} -->" if edge.type == "delegate" else "-. handoff .->"
        lines.append(f"    {ids[edge.from_]} {arrow} {ids[edge.to]}")
    needs = dict.fromkeys((needed, edge.to) for edge in graph.edges for needed in edge.after if needed in ids)
    lines += [f"    {ids[needed]} == needed by ==> {ids[to]}" for needed, to in needs]
    return "\n".join(lines)


def interaction_layer(graph: InteractionGraph, flows: Flows | None = None) -> str:
    notice = "<!-- GENERATED from interactions.yaml by `commonadk render`. Edits here will be lost. -->"
    return f"{notice}\n\n# Interaction Layer\n\n```mermaid\n{render_mermaid(graph, flows)}\n```\n"


def write_interaction_layer(
    common_dir: str | os.PathLike[str], graph: InteractionGraph, flows: Flows | None = None
) -> Path:
    path = Path(common_dir) / FILE_NAME
    path.write_text(interaction_layer(graph, flows), encoding="utf-8")
    return path


def _flow_lines(steps: list[FlowStep], prefix: str) -> Iterator[str]:
    """`prefix` is longer than any agent's id, so no step's id is one."""
    chart = chart_of(steps)
    for number, box in enumerate(chart.boxes):
        opening, closing = {"step": "[]", "condition": "{}", "end": ("([", "])")}[box.kind]
        yield f'{prefix}{number}{opening}"{_escaped(box.label)}"{closing}'
    for source, target, label in chart.arrows:
        yield f"{prefix}{source} {f'-- {label} -->' if label else '-->'} {prefix}{target}"


def _escaped(text: str) -> str:
    return re.sub(r'["#<>&`\x00-\x1f]', lambda match: f"#{ord(match[0])};", text)


def _node_ids(names: list[str]) -> dict[str, str]:
    """A distinct Mermaid id for each name, or `a-b` and `a_b` would be drawn as one agent."""
    ids, taken = {}, {*_KEYWORDS, *names}
    for name in names:
        candidate = re.sub(r"\W", "_", name, flags=re.ASCII)
        while candidate in taken and (candidate != name or name in _KEYWORDS):
            candidate += "_"
        ids[name] = candidate
        taken.add(candidate)
    return ids
