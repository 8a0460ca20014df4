"""`after`, `review` and `background`: which edges give results that count, and what cannot work."""

from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import compress

from ..errors import suggest
from .config import InteractionEdge, InteractionGraph
from .document import Key


def delivering(graph: InteractionGraph) -> list[bool]:
    """For each edge, whether its answer becomes the destination's deliverable.

    One without `after` or `review` is no way round an edge that has them. From an agent that builds on its
    destination, it is a question on the side.
    """
    needs: defaultdict[str, set[str]] = defaultdict(set)
    for edge in graph.edges:
        needs[edge.to].update(edge.after)
    needed = set().union(*needs.values()) - {edge.to for edge in graph.edges if edge.after or edge.review}

    def builds_on(agent: str, other: str) -> bool:
        found, latest = set[str](), needs[agent]
        while latest and other not in latest:
            found |= latest
            latest = set().union(*(needs[name] for name in latest)) - found
        return bool(latest)

    return [
        e.type == "delegate" and (bool(e.after) or e.review or (e.to in needed and not builds_on(e.from_, e.to)))
        for e in graph.edges
    ]


def edge_problems(graph: InteractionGraph) -> Iterator[tuple[Key, str]]:
    delegates = {edge.to for edge in graph.edges if edge.type == "delegate"}
    delivered = {edge.to for edge in compress(graph.edges, delivering(graph))}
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
            elif name not in delivered:
                cause = f"`after` names `{name}`, to which only agents that come after it can delegate"
                yield ("edges", index, "after", place), cause
    try:
        order.prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        index = next(i for i, edge in enumerate(graph.edges) if edge.to == cycle[0] and cycle[1] in edge.after)
        yield ("edges", index, "after"), f"`after` has a cycle, so none of these could start: {' after '.join(cycle)}"
