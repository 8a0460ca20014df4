"""Where a run's files are."""

import hashlib
import re
from pathlib import Path

from commonadk.engine.state.run_state import RunState

WORKSPACES = "workspaces"


def workspace_of(state: Path, run_state: RunState) -> Path:
    session = run_state.start.session
    return state / WORKSPACES / workspace_name(run_state.run_id if session is None else session)


def workspace_name(owner: str) -> str:
    """For a session's id, or a run's. The first can be any text, so it is hashed unless safe on every file system."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", owner):
        return owner
    digest = hashlib.sha256(owner.encode(errors="backslashreplace")).hexdigest()[:32]
    return f"{re.sub(r'[^A-Za-z0-9]', '_', owner[:40])}+{digest}"
