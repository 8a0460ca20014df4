"""The recordings of cases: finding a case's, and naming a new one."""

import re
from pathlib import Path

from commonadk.client.options import attachments
from commonadk.errors import InvalidRequest
from commonadk.recordings.cleaning import Cleaner
from commonadk.recordings.neutral import digest
from commonadk.recordings.recording import Recording
from commonadk_protocol.files import with_links

from .cases import Case


def file_names(cases: list[Case]) -> dict[str, str]:
    """By the name of the case. Names that differ only in case or in punctuation get a digest."""
    plain = {case.name: re.sub(r"\W+", "-", case.name.lower())[:50].strip("-") for case in cases}
    names = [*plain.values()]
    return {
        name: (stem if stem and names.count(stem) == 1 else f"{stem}-{digest(name)[:8]}".lstrip("-")) + ".yaml"
        for name, stem in plain.items()
    }


def recording_for(case: Case, file_name: str, recordings: dict[Path, Recording], root: Path) -> Recording:
    """The one that has the case's prompts. Of several, that with its name, or else with its user and values."""
    prompts = [
        with_links(turn.prompt, attachments(case._folder / name for name in turn.attach)) for turn in case.conversation
    ]
    prompts = Cleaner(root)(prompts)

    def likeness(path: Path) -> tuple[bool, bool]:
        first = recordings[path].turns[0]
        return path.name == file_name, (first.user, first.context) == (case.user, case.context)

    fitting = (
        path for path, each in recordings.items() if [turn.prompt for turn in each.turns] == prompts[: len(each.turns)]
    )
    if not (path := max(fitting, key=lambda path: (len(recordings[path].turns), likeness(path)), default=None)):
        raise InvalidRequest("no recording has its prompts; `eval --record` makes one")
    return recordings[path]
