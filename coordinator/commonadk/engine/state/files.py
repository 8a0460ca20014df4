"""Which files a turn is sent, which travel along an edge, and which the run's caller gets."""

from collections.abc import Iterable, Iterator

from commonadk_protocol import messages as m
from commonadk_protocol.conversation import Prompt, Reply
from commonadk_protocol.files import LINK_MARK, ids_in, link_to, links_in

from . import effects
from .records import Attachment, Thread
from .run_state import RunState

MAX_MADE_BYTES = 200 * 2**20
"""For all the files that one run's crew makes."""


async def send_along(run_state: RunState, thread: Thread, start: m.Opening, texts: Iterable[str]) -> None:
    """Give a turn the files that these texts link to: those that it needs, and then the latest that fit."""
    if ids := ids_in(*texts):
        start.needed = [each for each in needed_by(run_state, thread) if each in ids]
        found = await run_state.store.files([*dict.fromkeys([*start.needed, *reversed(ids)])])
        start.files = m.FileData.of(sorted(found, key=lambda file: ids.index(file.id)))
    start.hides_files = thread.hides_files


async def linked_in(run_state: RunState, text: str | None) -> list[m.FileData]:
    return m.FileData.of(await run_state.store.files(ids)) if text and (ids := ids_in(text)) else []


def needed_by(run_state: RunState, thread: Thread) -> list[str]:
    """The prompt's own files, for an agent that the user has asked or that a flow runs. A delegate may do without."""
    while thread.is_step and thread.caller is not None:
        thread = run_state.threads[thread.caller]
    return [] if thread.number else [each for each in ids_in(run_state.start.prompt) if each in run_state.attachments]


def texts_of(history: Iterable[Prompt | Reply]) -> Iterator[str]:
    """The parts of a conversation in which a model is shown files."""
    for entry in history:
        yield from (call.result for call in entry.calls) if isinstance(entry, Reply) else [entry.text]


def seen_in(run_state: RunState, thread: Thread) -> list[str]:
    """The texts of a thread that may link to files, with the results that only an existing agent's SDK has."""
    if not run_state.has_links and LINK_MARK.encode() not in run_state.earlier.packed:
        return []
    unlisted = (use.result for use in run_state.uses_of(thread) if use.reply is None and not use.unasked)
    return [*texts_of(run_state.history(thread)), *unlisted]


def links_of(run_state: RunState, thread: Thread) -> list[str]:
    return links_in(*seen_in(run_state, thread))


def made_within(run_state: RunState, thread: Thread) -> list[str]:
    """The links of the files that the thread's calls have returned, and those of its delegates."""
    if not (made := artifacts(run_state)):
        return []
    calls = {use.number for use in effects.calls_within(run_state, thread)}
    return [link_to(each.name, each.id) for each in made if each.call in calls]


def artifacts(run_state: RunState) -> list[Attachment]:
    """The files that the crew has made, apart from those that a guardrail has kept out of a result."""
    made = (each for each in run_state.attachments.values() if each.is_made)
    return [each for each in made if each.call is None or each.id in ids_in(run_state.uses[each.call].result)]


def has_room(run_state: RunState, files: list[m.FileData]) -> bool:
    kept = sum(each.size for each in run_state.attachments.values() if each.is_made)
    return kept + sum(len(file.data) for file in files) <= MAX_MADE_BYTES
