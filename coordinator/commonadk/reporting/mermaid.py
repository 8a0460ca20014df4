"""Draws a project's edges as a Mermaid flowchart."""

import os
import re
from pathlib import Path

from commonadk.project.config import InteractionGraph

FILE_NAME = "interaction-layer.md"
_KEYWORDS = {"end", "graph", "flowchart", "subgraph", "style", "class", "classDef", "click", "call", "linkStyle"}


def render_mermaid(graph: InteractionGraph) -> str:
    names = sorted({*filter(None, [graph.entry]), *(end for edge in graph.edges for end in (edge.from_, edge.to))})
    ids = _node_ids(names)
    lines = ["flowchart TD"]
    for name in names:
        label = re.sub(r'["#<>&`\x00-\x1f]', lambda match: f"#{ord(match[0])};", name)
        lines.append(f'    {ids[name]}(["{label} (entry)"])' if name == graph.entry else f'    {ids[name]}["{label}"]')
    for edge in graph.edges:
        kind = "delegate" + ", background" * edge.background + ", review" * edge.review
        arrow = f"-- {kind} -->" if edge.type == "delegate" else "-. handoff .->"
        lines.append(f"    {ids[edge.from_]} {arrow} {ids[edge.to]}")
    needs = dict.fromkeys((needed, edge.to) for edge in graph.edges for needed in edge.after if needed in ids)
    lines += [f"    {ids[needed]} == needed by ==> {ids[to]}" for needed, to in needs]
    return "\n".join(lines)


def interaction_layer(graph: InteractionGraph) -> str:
    notice = "<!-- GENERATED from interactions.yaml by `commonadk render`. Edits here will be lost. -->"
    return f"{notice}\n\n# Interaction Layer\n\n```mermaid\n{render_mermaid(graph)}\n```\n"


def write_interaction_layer(common_dir: str | os.PathLike[str], graph: InteractionGraph) -> Path:
    path = Path(common_dir) / FILE_NAME
    path.write_text(interaction_layer(graph), encoding="utf-8")
    return path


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
