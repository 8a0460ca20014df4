"""`commonadk.replay`: runs a project's real SDKs on recordings, with no provider, no key and no effect."""

import os
from collections.abc import AsyncIterator, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from commonadk import loop_thread
from commonadk.client.fleet import Fleet
from commonadk.client.options import RunOptions
from commonadk.project.files.report import shown
from commonadk.project.location import find_root
from commonadk_protocol.providers import NOWHERE

from .differences import Difference, as_text, differences
from .driving import drive
from .export import recording_of
from .file import find_files, read_recording
from .player import Player
from .recording import Recording, ToolStep, Turn
from .stand_ins import files_in

Place = str | os.PathLike[str]


@dataclass
class Replay:
    """How the project as it is now has fared on one recording."""

    path: Path
    differences: list[Difference]
    gaps: list[str]
    """What the run has needed, and the recording lacks. Only a new run can record that."""
    new: Recording = field(repr=False)
    stops_early: bool
    """Whether a run now fails or waits that did not, so that the replay lacks the recording's later steps."""

    @property
    def is_same(self) -> bool:
        return not (self.differences or self.gaps)

    @property
    def obstacle(self) -> str | None:
        """Why `new` must not replace the recording, if it must not."""
        if self.gaps:
            return "the run needs what it does not have"
        return "the run no longer gets as far" if self.stops_early else None

    def __str__(self) -> str:
        if self.is_same:
            return f"{shown(self.path)}: the same"
        lines = [*as_text(self.differences).splitlines(), *dict.fromkeys(self.gaps)]
        return "\n  ".join([f"{shown(self.path)}: differs", *lines])

    def to_dict(self) -> dict[str, Any]:
        found = {"differences": [*map(asdict, self.differences)], "gaps": self.gaps}
        return {"file": shown(self.path), "same": self.is_same} | found


class Replays(list[Replay]):
    def raise_for_differences(self) -> Self:
        """Raise AssertionError, with the differences as its message, unless every replay is the same."""
        __tracebackhide__ = True  # for pytest
        if differing := [replay for replay in self if not replay.is_same]:
            raise AssertionError("\n".join(map(str, differing)))
        return self


def replay(
    project: Place, *recordings: Place, target: str | None = None, pins: Iterable[str] = (), locked: bool = False
) -> Replays:
    """What `commonadk replay` does, for these files or folders. Raises a CommonADKError if a run cannot start."""

    async def each() -> Replays:
        return Replays([found async for found in replays(project, recordings, target, pins, locked)])

    return loop_thread.wait(each())


async def replays(
    project: Place, given: Iterable[Place], target: str | None, pins: Iterable[str], locked: bool
) -> AsyncIterator[Replay]:
    recordings = {path: read_recording(path) for path in find_files(given)}
    async with Fleet(project, target=target, pins=pins, locked=locked, temporary=True) as fleet:
        for path, recording in recordings.items():
            found, gaps, new = await replay_on(fleet, find_root(project), recording, target)
            endings = zip(recording.turns, new.turns, strict=True)
            yield Replay(path, found, gaps, new, any(_stops_early(then, now) for then, now in endings))
            await fleet.runs.prune(keep=0, sessions=True)  # the next may have a session of the same name


async def replay_on(
    fleet: Fleet, root: Path, recording: Recording, target: str | None = None
) -> tuple[list[Difference], list[str], Recording]:
    """The differences, the gaps, and the recording of the replay itself."""
    archive, runs, gaps = fleet.archive, [], []
    for turn in recording.turns:
        player = Player(recording, turn)
        options = options_of(recording, turn, target)
        result = await drive(
            fleet, turn.prompt, options, player, player.decide, output_schema=turn.output_schema, resumes=turn.resumed
        )
        runs.append(archive.read(result.run_id or ""))
        gaps += player.gaps
        if result.status == "waiting":
            await fleet.runs.cancel(runs[-1].run_state.run_id)
    new = as_recorded(recording_of(archive, root, runs), recording)
    return differences(recording, new), gaps, new


def options_of(recording: Recording, turn: Turn, target: str | None) -> RunOptions:
    return RunOptions(
        agent=turn.agent,
        model=turn.model,
        target=target or turn.target,
        everywhere=turn.everywhere,
        scripted=NOWHERE if turn.scripted else None,
        session=recording.session,
        user=turn.user,
        context=turn.context,
        state=turn.state,
        attach=files_in(turn.prompt, recording.files),
    )


def as_recorded(new: Recording, old: Recording) -> Recording:
    """Undo what is the replay's own: its speed, its session, and a guardrail's second pass over a result."""
    again = {new.session: old.session} if new.session and old.session and new.session != old.session else {}
    new.verdicts = old.verdicts
    for then, now in zip(old.turns, new.turns, strict=False):
        now.seconds = then.seconds
        filtered = [step for step in then.steps if isinstance(step, ToolStep) and step.filtered]
        for step in (step for step in now.steps if isinstance(step, ToolStep) and step.result is not None):
            if same := next((s for s in filtered if (s.tool, s.arguments) == (step.tool, step.arguments)), None):
                filtered.remove(same)
                step.filtered = True
                again |= {step.result or "": same.result or ""} if step.result != same.result else {}
    return Recording.model_validate(_replaced(new.model_dump(), again)) if again else new


def _stops_early(then: Turn, now: Turn) -> bool:
    return now.status != "finished" and (now.status != then.status or len(now.steps) < len(then.steps))


def _replaced(value: Any, texts: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(each, texts) for key, each in value.items()}
    if isinstance(value, list):
        return [_replaced(each, texts) for each in value]
    for now, then in texts.items() if isinstance(value, str) else ():
        value = value.replace(now, then) if now else value
    return value
