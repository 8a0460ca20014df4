"""A run as far as it has got. Carrying on needs nothing else, so any coordinator can do it.

The store takes its copies between the event loop's steps. What is changed with no `await` in between
is therefore kept together or not at all.
"""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, Literal, Protocol

from commonadk.engine.limits.allowance import Spent
from commonadk.project.schemas.json_schema import frozen
from commonadk_protocol.conversation import Call, Earlier, Prompt, Reply, parse_arguments
from commonadk_protocol.events import Event
from commonadk_protocol.files import LINK_MARK, File

from .records import Attachment, Choice, Message, Note, Record, Start, Status, Step, Stop, Thread, ToolUse
from .traffic import TrafficEntry


class Store(Protocol):
    """Where a run's records are kept: its claim in the journal."""

    def put(self, item: Record | Event | None, fields: dict[str, Any] | None = None) -> None:
        """Keep this soon, or only these fields of it, along with the run's status and clock."""

    async def saved(self, synced: bool = False) -> None:
        """Wait until all that was put would outlast this process or, if `synced`, a power cut."""

    def put_file(self, file: File) -> None:
        """Keep its bytes, with the next records."""

    def put_traffic(self, entry: TrafficEntry) -> None:
        """Keep it with the next records, with its secrets masked."""

    async def files(self, ids: list[str]) -> list[File]:
        """Those that this run or its session has, in this order, as far as one message has room for them."""

    async def spent_today(self, user: str) -> Spent:
        """By all that user's runs, as far as they are saved."""


class Unkept:
    """The store of a run that has no journal."""

    def put(self, item: Record | Event | None, fields: dict[str, Any] | None = None) -> None:
        pass

    async def saved(self, synced: bool = False) -> None:
        pass

    def put_file(self, file: File) -> None:
        pass

    def put_traffic(self, entry: TrafficEntry) -> None:
        pass

    async def files(self, ids: list[str]) -> list[File]:
        return []

    async def spent_today(self, user: str) -> Spent:
        return Spent()


class RunState:
    """A run's records and events, indexed. Change them only through `add` and `change`, which also tell the store."""

    def __init__(self, run_id: str, start: Start, kept: Iterable[Record | Event] = ()) -> None:
        self.run_id = run_id
        self.start = start
        self.store: Store = Unkept()
        self.status: Status = "running"
        self.seconds = 0.0
        """The time spent running, up to `running_since`. Waiting for a person and lying interrupted do not count."""
        self.running_since: float | None = None
        self.earlier = Earlier()
        self.earlier_notes: dict[str, Any] = {}
        self.notes: dict[str, Note] = {}
        """The session's notes that this run has written."""
        self.tasks: dict[str, ToolUse] = {}
        """Background tasks, by id."""
        self.threads: list[Thread] = []
        self.uses: list[ToolUse] = []
        self.steps: list[Step] = []
        self.choices: dict[tuple[int, str], Choice] = {}
        """By thread and key."""
        self.attachments: dict[str, Attachment] = {}
        self.has_links = False
        """Whether any message or result links to a file."""
        self.events: list[Event] = []
        self.stops: list[Stop] = []
        self._message_count = 0
        self._messages: defaultdict[int, list[Message]] = defaultdict(list)
        self._uses: defaultdict[int, list[ToolUse]] = defaultdict(list)  # these two by thread
        self._alike: defaultdict[Hashable, list[ToolUse]] = defaultdict(list)
        self._compared = 0
        for item in kept:
            self._index(item)
        for stop in self.stops:
            self._hide_events(stop)

    @property
    def last_seq(self) -> int:
        """The highest `seq` so far. Withdrawn events count, so that no number is used twice."""
        return max([0, *(event.seq for event in self.events[-1:]), *(stop.last_event for stop in self.stops)])

    @property
    def seconds_so_far(self) -> float:
        return self.seconds + (time.monotonic() - self.running_since if self.running_since else 0)

    @property
    def is_structured(self) -> bool:
        """Whether its answer is JSON that fits a schema."""
        return self.status == "finished" and self.threads[0].structured

    def add(self, item: Record | Event) -> None:
        self._index(item)
        self.store.put(item)

    def change(self, record: Record, **fields: Any) -> None:
        vars(record).update(fields)
        self.has_links = self.has_links or LINK_MARK in (fields.get("result") or fields.get("text") or "")
        self.store.put(record, fields)

    def set_status(self, status: Status) -> None:
        self.status = status
        self.store.put(None)

    def note(self, key: str) -> Any:
        return self.notes[key].value if key in self.notes else self.earlier_notes.get(key)

    def set_note(self, key: str, value: Any) -> None:
        if key in self.notes:
            self.change(self.notes[key], value=value)
        else:
            self.add(Note(number=len(self.notes), key=key, value=value))

    def open_thread(self, path: Iterable[str], depth: int, prompt: str, **fields: Any) -> Thread:
        self.add(thread := Thread(number=len(self.threads), path=list(path), depth=depth, **fields))
        self.say(thread, "user", prompt)
        return thread

    def say(self, thread: Thread, role: Literal["user", "assistant"], text: str) -> Message:
        self.add(message := Message(number=self._message_count, thread=thread.number, role=role, text=text))
        return message

    def attach(self, files: Iterable[File], is_made: bool = False, call: int | None = None) -> None:
        for file in (file for file in files if file.id not in self.attachments):
            about = {"id": file.id, "name": file.name, "media_type": file.media_type}
            self.add(Attachment(number=len(self.attachments), **about, size=len(file.data), is_made=is_made, call=call))
            self.store.put_file(file)

    def withdraw(self, stop: Stop) -> None:
        self.change(stop, withdrawn=True)
        self._hide_events(stop)

    def alike(self, latest: ToolUse) -> list[ToolUse]:
        """The earlier calls of a tool of that name, with equal arguments."""
        for use in self.uses[self._compared : latest.number]:
            for key in {likeness(use.tool, use.arguments), likeness(use.tool, use.as_asked)}:
                self._alike[key].append(use)
        self._compared = latest.number
        return self._alike.get(likeness(latest.tool, latest.arguments), [])

    def uses_of(self, thread: Thread) -> list[ToolUse]:
        return self._uses[thread.number]

    def open_uses(self, thread: Thread) -> list[ToolUse]:
        """The calls that the thread's next model call has to wait for. Background tasks are not among them."""
        return [use for use in self.uses_of(thread) if use.is_open and use.task_of is None]

    def prompt_of(self, thread: Thread) -> str:
        return self._messages[thread.number][0].text

    def last_prompt(self, thread: Thread) -> Message:
        return next(message for message in reversed(self._messages[thread.number]) if message.role == "user")

    def last_message(self, thread: Thread) -> Message:
        return self._messages[thread.number][-1]

    def answer_of(self, thread: Thread) -> str | None:
        """The thread's answer, if it has one: a last reply without calls."""
        last = self.last_message(thread)
        is_answer = last.role == "assistant" and all(use.reply != last.number for use in self.uses_of(thread))
        return last.text if is_answer else None

    def entries(self, thread: Thread) -> list[Prompt | Reply]:
        """What this run has added to the thread's conversation."""
        calls: defaultdict[int | None, list[Call]] = defaultdict(list)
        for use in self.uses_of(thread):
            calls[use.reply].append(Call(name=use.name, arguments=use.as_asked, result=use.result, failed=use.failed))
        return [
            Prompt(text=message.text)
            if message.role == "user"
            else Reply(text=message.text, calls=calls[message.number])
            for message in self._messages[thread.number]
        ]

    def history(self, thread: Thread) -> list[Prompt | Reply]:
        return [*(self.earlier.entries if thread.number == 0 else ()), *self.entries(thread)]

    def live_threads(self) -> list[Thread]:
        delegated = (self.threads[use.child] for use in self.uses if use.is_open and use.child)
        return [*self.threads[:1], *delegated]

    def live_agents(self) -> list[str]:
        """The agents that have the turn, or are about to get it."""
        threads = self.live_threads()
        named = [agent for thread in threads for agent in (thread.agent, thread.handoff)]
        named += (thread.island["root"] for thread in threads if thread.island)
        return list(dict.fromkeys(filter(None, (*named, *(use.agent for use in self.uses if use.is_open)))))

    def _index(self, item: Record | Event) -> None:
        match item:
            case Event():
                self.events.append(item)
            case Thread():
                self.threads.append(item)
            case Message():
                self._message_count += 1
                self.has_links = self.has_links or LINK_MARK in item.text
                self._messages[item.thread].append(item)
            case ToolUse():
                self.uses.append(item)
                self.has_links = self.has_links or LINK_MARK in item.result
                self._uses[item.thread].append(item)
                if item.task_of is not None:
                    self.tasks[f"t{len(self.tasks) + 1}"] = item
            case Step():
                self.steps.append(item)
            case Choice():
                self.choices[item.thread, item.key] = item
            case Attachment():
                self.attachments[item.id] = item
            case Note():
                self.notes[item.key] = item
            case Stop():
                self.stops.append(item)

    def _hide_events(self, stop: Stop) -> None:
        if stop.withdrawn:
            self.events = [event for event in self.events if not stop.first_event <= event.seq <= stop.last_event]


def likeness(tool: str, arguments: str) -> Hashable:
    """Equal for two calls that ask for the same thing."""
    return tool, frozen(parse_arguments(arguments))
