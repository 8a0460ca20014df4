"""The live tree: a run as it goes, on a terminal's standard error."""

import asyncio
import json
import time
from collections.abc import Iterator

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from commonadk import events
from commonadk.reporting.outline import Outline, OutlineNode, Spending
from commonadk.terminal import visible
from commonadk.units import dollars, duration

_REDRAW_SECONDS = 0.1
_RECENT_STEPS = 8  # under each one; those that are still open are shown too
_TEXT_LINES = {"user": 8, "delegate": 2}
_KEPT_CHARACTERS = 2_000
_ARGUMENT_CHARACTERS = 60
_MARKS = {"pending": (" ", ""), "in_progress": (">", "yellow"), "done": ("x", "dim")}


class Tree:
    """Give it every event. Nothing that a model or a tool wrote is read as markup or reaches the terminal raw."""

    def __init__(self) -> None:
        self._outline = Outline()
        self._texts: dict[OutlineNode, str] = {}  # the end of what each agent is writing
        self._plans: dict[str, list[dict[str, str]]] = {}
        self._console = Console(stderr=True, highlight=False)
        self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False)
        self._live.start()
        self._redrawing = asyncio.create_task(self._keep_drawing())

    def show(self, event: events.Event) -> None:
        self._outline.add(event)
        if isinstance(event, events.TextDelta):
            agent = self._outline.agent_of(event.thread, event.agent_name)
            self._texts[agent] = (self._texts.get(agent, "") + event.text)[-_KEPT_CHARACTERS:]
        elif isinstance(event, events.PlanUpdated):
            self._plans[event.agent_name] = event.steps
        elif isinstance(event, events.LLMCall | events.AgentFinished):
            self._texts.pop(self._outline.agent_of(event.thread, event.agent_name), None)

    def close(self) -> None:
        """It stays on the screen."""
        self._redrawing.cancel()
        self._texts.clear()
        self._draw()
        self._live.stop()

    async def _keep_drawing(self) -> None:
        while True:
            self._draw()
            await asyncio.sleep(_REDRAW_SECONDS)

    def _draw(self) -> None:
        run, room = self._outline.run, max(self._console.height - 3, 1)
        lines = list(self._below(run, None))
        lines += [line for agent, steps in self._plans.items() if steps for line in _plan(agent, steps)]
        if len(lines) > room:  # what scrolls off a screen cannot be drawn over
            lines[: len(lines) - room + 1] = [Text(f"... {len(lines) - room + 1} more lines", "dim")]
        calls = f"{run.spent.calls} model call{'s' * (run.spent.calls != 1)}"
        lines.append(Text(", ".join([calls, *_spent(run.spent), _took(run)]), "dim"))
        for line in lines:
            line.truncate(self._console.width, overflow="ellipsis")
        self._live.update(Group(*lines), refresh=True)

    def _below(self, parent: OutlineNode, indent: str | None) -> Iterator[Text]:
        steps = [step for step in parent.steps if step.kind != "model"]
        shown = [*(step for step in steps[:-_RECENT_STEPS] if not step.ended), *steps[-_RECENT_STEPS:]]
        if hidden := len(steps) - len(shown):
            yield Text(f"{indent or ''}... {hidden} earlier", "dim")
        text = self._texts.get(parent)
        for step in shown:
            branch, under = ("└ ", "  ") if step is shown[-1] and not text else ("├ ", "│ ")
            if not self._console.encoding.startswith("utf"):
                branch, under = "- ", "  "
            yield Text("" if indent is None else indent + branch, "dim") + _line(step)
            yield from self._below(step, "" if indent is None else indent + under)
        if text:
            prefix, most = f"{indent}  ", _TEXT_LINES["user" if parent.parent is self._outline.run else "delegate"]
            written = Text("\n".join(map(visible, text.expandtabs(4).strip().splitlines())), "italic")
            for line in list(written.wrap(self._console, max(self._console.width - len(prefix), 10)))[-most:]:
                yield Text(prefix, "dim") + line


def _line(step: OutlineNode) -> Text:
    state = ("failed", "red") if step.failed else (_took(step), "dim" if step.ended else "yellow")
    if step.kind == "agent":
        name = ("-> " * step.is_handed_to + visible(step.name), "bold")
        parts = [name, (step.runtime or "", "cyan"), *((text, "") for text in _spent(step.spent)), state]
        return Text("  ").join(Text(*part) for part in parts)
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in (step.arguments or {}).items())
    arguments = Text(visible(", ".join(pairs)[: _ARGUMENT_CHARACTERS + 1]), "dim")
    arguments.truncate(_ARGUMENT_CHARACTERS, overflow="ellipsis")
    cause = (f": {visible(step.end.error)}", "red") if step.failed else ""
    return Text.assemble(visible(step.name), "(", arguments, ")  ", state, cause)


def _plan(agent: str, steps: list[dict[str, str]]) -> Iterator[Text]:
    left = [index for index, step in enumerate(steps) if step["status"] != "done"]
    yield Text.assemble(
        (f"Plan of {visible(agent)}", "bold"), (f"  {len(steps) - len(left)} of {len(steps)} done", "dim")
    )
    first = max(min(left[0] - 1 if left else len(steps), len(steps) - _RECENT_STEPS), 0)
    for step in steps[first : first + _RECENT_STEPS]:
        mark, style = _MARKS[step["status"]]
        yield Text(f"  [{mark}] {visible(step['step'])}", style)


def _spent(spent: Spending) -> list[str]:
    tokens = [] if spent.tokens is None else [f"{spent.tokens:,} tokens"]
    return tokens + ([] if spent.cost_usd is None else [dollars(spent.cost_usd)])


def _took(step: OutlineNode) -> str:
    seconds = (step.ended or time.time()) - step.started if step.started else 0
    return duration(seconds) + ("" if step.ended else " ...")
