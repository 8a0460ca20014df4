"""Checks of `after`, `review` and `background`."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from ..errors import suggest
from .config import InteractionEdge, InteractionGraph
from .document import Key


def edge_problems(graph: InteractionGraph) -> Iterator[tuple[Key, str]]:
    delegates = {edge.to for edge in graph.edges if edge.type == "delegate"}
    order: TopologicalSorter[str] = TopologicalSorter()
    seen: dict[tuple[str, str, str], InteractionEdge] = {}
    for index, edge in enumerate(graph.edges):
        if seen.setdefault((edge.from_, edge.to, edge.type), edge) != edge:
            yield ("edges", index), f"the edge from {edge.from_} to {edge.to} is listed twice, with other settings"
        if edge.type == "handoff":
            for key in (key for key in ("after", "review", "background") if getattr(edge, key)):
                yield ("edges", index, key), f"`{key}` is for a delegate edge, and this is a handoff"
            continue
        order.add(edge.to, *edge.after)
        for place, name in enumerate(edge.after):
            if name not in delegates:
                cause = f"`after` names `{name}`, to which no delegate edge leads{suggest(name, delegates)}"
                yield ("edges", index, "after", place), cause
    try:
        order.prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        index = next(i for i, edge in enumerate(graph.edges) if edge.to == cycle[0] and cycle[1] in edge.after)
        yield ("edges", index, "after"), f"`after` has a cycle, so none of these could start: {' after '.join(cycle)}"
