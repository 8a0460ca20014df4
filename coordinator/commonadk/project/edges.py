"""`after`, `review` and `background`: which edges give results that count, and what cannot work."""

from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import compress

from commonadk.errors import suggest

from .config import InteractionEdge, InteractionGraph
from .files.document import Key


def delivering(graph: InteractionGraph) -> list[bool]:
    """For each edge, whether its answer becomes the destination's deliverable.

    If some edges to an agent have `after` or `review`, only the answers on those edges do.
    """
    needs = _needs(graph)
    needed = set().union(*needs.values()) - {edge.to for edge in graph.edges if edge.after or edge.review}
    return [
        e.type == "delegate" and (bool(e.after) or e.review or (e.to in needed and not _is_question(e, needs)))
        for e in graph.edges
    ]


def asking(graph: InteractionGraph) -> list[bool]:
    """For each edge, whether it only asks about a result that its source builds on, and so skips the gate."""
    needs, gated = _needs(graph), {edge.to for edge in graph.edges if edge.after or edge.review}
    return [e.to in gated and "after" not in e.model_fields_set and _is_question(e, needs) for e in graph.edges]


def edge_problems(graph: InteractionGraph) -> Iterator[tuple[Key, str]]:
    yield from _bypasses(graph)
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


def _bypasses(graph: InteractionGraph) -> Iterator[tuple[Key, str]]:
    """Report edges that bypass another edge's `after` or `review` to the same agent without opting out."""
    needs, reviewed = _needs(graph), {edge.to for edge in graph.edges if edge.review and edge.type == "delegate"}
    for index, edge in enumerate(graph.edges):
        written = edge.model_fields_set
        if ("after" in written and not edge.after) or _is_question(edge, needs):
            continue
        skipped = [f"`after: [{', '.join(sorted(needs[edge.to]))}]`"] * bool(needs[edge.to] and not edge.after)
        skipped += ["`review: true`"] * (edge.to in reviewed and not (edge.review or {"after", "review"} <= written))
        if skipped:
            cause = f"this edge lets {edge.from_} reach {edge.to} without the {' and '.join(skipped)} of another edge"
            fix = "make it a delegate edge with the same" if edge.type == "handoff" else "give it the same"
            opt_out = "`review: false`" if edge.after else "`after: []`"
            yield ("edges", index), f"{cause}; {fix}, or write {opt_out} if that is meant"


def _needs(graph: InteractionGraph) -> defaultdict[str, set[str]]:
    needs: defaultdict[str, set[str]] = defaultdict(set)
    for edge in (edge for edge in graph.edges if edge.type == "delegate"):
        needs[edge.to].update(edge.after)
    return needs


def _is_question(edge: InteractionEdge, needs: defaultdict[str, set[str]]) -> bool:
    """Whether the edge is a plain delegation by an agent that comes `after` its destination, directly or not."""
    found, latest = set[str](), needs[edge.from_]
    while latest and edge.to not in latest:
        found |= latest
        latest = set().union(*(needs[name] for name in latest)) - found
    return bool(latest) and edge.type == "delegate" and not (edge.after or edge.review)
