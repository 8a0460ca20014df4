"""Lays out the crew's graph, in columns by distance from where the run began."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from commonadk_protocol import events

Link = tuple[str, str, str]
"""From, to and kind."""
Point = tuple[float, float]

WIDTH, HEIGHT = 156, 46
_COLUMN, _ROW, _MARGIN, _BOW = 250, 66, 12, 34
_WIDEST_BOW = 120
_MOST_NODES = 60
_NUMBERS_SHOWN = 3


@dataclass
class Node:
    name: str
    runtime: str | None
    is_visited: bool
    has_turn: bool
    x: float = 0
    y: float = 0


@dataclass
class Arrow:
    link: Link
    order: list[int]
    """The numbers, from 1, of the run's transfers that took this edge."""
    path: str
    label_at: Point

    @property
    def label(self) -> str:
        return ", ".join(map(str, self.order)) if len(self.order) <= _NUMBERS_SHOWN else f"{len(self.order)} times"


@dataclass
class Drawing:
    nodes: list[Node]
    left_out: int
    arrows: list[Arrow] = field(default_factory=list)
    width: float = 0
    height: float = 0
    box: tuple[int, int] = WIDTH, HEIGHT


def graph_of(
    runtimes: Mapping[str, str | None], links: list[Link], run: list[events.Event], is_upright: bool = False
) -> Drawing:
    """Lay out the project's present `runtimes` and `links`, and what the run used even if it was since removed.

    An upright graph has one agent in each row, for a narrow place, and its edges are bows at their side.
    """
    visited = {event.agent_name: event.runtime for event in run if isinstance(event, events.AgentStarted)}
    taken: dict[Link, list[int]] = {}
    edges = (e for e in run if isinstance(e, events.Transfer) and e.transfer_kind in ("delegate", "handoff", "step"))
    for number, event in enumerate(edges, 1):
        taken.setdefault((event.from_agent, event.to_agent, event.transfer_kind), []).append(number)
    orders: dict[Link, list[int]] = taken | {link: [] for link in links if link not in taken}
    columns = (
        _columns([*runtimes, *visited], [*links, *taken]) if is_upright else _columns([*visited, *runtimes], orders)
    )
    shown = set(sorted(columns, key=lambda name: name not in visited)[:_MOST_NODES])
    turns = Counter(event.agent_name for event in run if isinstance(event, events.AgentStarted))
    turns -= Counter(event.agent_name for event in run if isinstance(event, events.AgentFinished))
    nodes = {
        name: Node(name, visited.get(name) or runtimes.get(name), name in visited, name in turns) for name in columns
    }
    graph = Drawing([node for name, node in nodes.items() if name in shown], len(nodes) - len(shown))
    (_stand_up if is_upright else _spread)(graph, columns)
    for link, order in reversed(orders.items()):  # so the edges that were taken are drawn on top
        if link[0] in shown and link[1] in shown:
            has_twin = (*link[:2], "delegate") in orders and link[2] == "handoff"
            points = (_bow if is_upright else _curve)(nodes[link[0]], nodes[link[1]], 12 * has_twin)
            graph.arrows.append(Arrow(link, order, *_drawn(points)))
    return graph


def _stand_up(graph: Drawing, columns: dict[str, int]) -> None:
    for row, node in enumerate(sorted(graph.nodes, key=lambda node: columns[node.name])):
        node.x, node.y = _MARGIN, _MARGIN + row * _ROW
    graph.width, graph.height = 2 * _MARGIN + WIDTH + _WIDEST_BOW, _MARGIN + len(graph.nodes) * _ROW


def _spread(graph: Drawing, columns: dict[str, int]) -> None:
    heights, rows = Counter(columns[node.name] for node in graph.nodes), Counter[int]()
    places, tallest = {column: place for place, column in enumerate(sorted(heights))}, max(heights.values(), default=0)
    for node in graph.nodes:
        column = columns[node.name]
        node.x = _MARGIN + places[column] * _COLUMN
        node.y = _MARGIN + (rows[column] + (tallest - heights[column]) / 2) * _ROW
        rows[column] += 1
    graph.width = 2 * _MARGIN + (len(places) - 1) * _COLUMN + WIDTH + 2 * _BOW
    graph.height = _MARGIN + tallest * _ROW + _BOW / 2


def _columns(names: list[str], links: Iterable[Link]) -> dict[str, int]:
    """Each agent's column: its breadth-first distance from the first name that leads to it."""
    targets = defaultdict(list)
    for source, target, _ in links:
        targets[source].append(target)
    columns: dict[str, int] = {}
    for first in names:
        queue = [] if first in columns else [first]
        columns.setdefault(first, 0)
        for name in queue:
            for target in targets[name]:
                if target not in columns:
                    columns[target] = columns[name] + 1
                    queue.append(target)
    return columns


def _bow(source: Node, target: Node, shift: float) -> list[Point]:
    """It leaves the lower half of a box and enters the upper half, and is wider for each row that it spans."""
    x, y1, y2 = source.x + WIDTH, source.y + HEIGHT / 2 + 10, target.y + HEIGHT / 2 - 10
    out = x + 1.3 * _WIDEST_BOW * (1 - 0.72 ** (abs(target.y - source.y) / _ROW or 0.8)) + shift + 8 * (y2 < y1)
    return [(x, y1), (out, y1), (out, y2), (x, y2)]


def _curve(source: Node, target: Node, shift: float) -> list[Point]:
    y1, y2 = source.y + HEIGHT / 2 + shift, target.y + HEIGHT / 2 + shift
    if source.x < target.x:
        x1, x2 = source.x + WIDTH, target.x
        points = [(x1, y1), ((x1 + x2) / 2, y1), ((x1 + x2) / 2, y2), (x2, y2)]
    elif source.x == target.x:  # out to the right and back
        x, bow = source.x + WIDTH, _BOW * (1 if y1 < y2 else 1.8) + shift
        points = [(x, y1 - 9), (x + bow, y1 - 9), (x + bow, y2 + 9), (x, y2 + 9)]
    else:  # back, from below
        x1, x2, y1, y2 = source.x, target.x + WIDTH / 2 + 2 * shift, source.y + HEIGHT - 6, target.y + HEIGHT
        points = [(x1, y1), (x1 - 2 * _BOW, y1 + _BOW), (x2, y2 + 1.4 * _BOW), (x2, y2)]
    return points


def _drawn(points: list[Point]) -> tuple[str, Point]:
    """A Bézier curve's path, and its middle."""
    x, y = (
        sum(weight * point[axis] for weight, point in zip((1, 3, 3, 1), points, strict=True)) / 8 for axis in (0, 1)
    )
    return "M{:g},{:g} C{:g},{:g} {:g},{:g} {:g},{:g}".format(*(n for point in points for n in point)), (x, y)
