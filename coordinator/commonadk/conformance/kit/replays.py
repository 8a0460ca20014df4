"""Records a run and plays it again, on the same fleet."""

import uuid

from commonadk.recordings.differences import as_text
from commonadk.recordings.export import export
from commonadk.recordings.file import read_recording, write_recording
from commonadk.recordings.replay import replay_on


def recorded(fleet, root, result, folder):
    """By way of its file."""
    write_recording(export(fleet.archive, root, result.run_id), path := folder / "recording.yaml")
    return read_recording(path)


def new_session():
    return uuid.uuid4().hex


async def replayed(fleet, root, recording):
    """The differences, as text."""
    found, gaps, _ = await replay_on(
        fleet, root, recording.model_copy(update={"session": recording.session and new_session()})
    )
    return "\n".join(filter(None, (as_text(found), *gaps)))


def step_of(recording, tool):
    return next(step for turn in recording.turns for step in turn.steps if getattr(step, "tool", None) == tool)
