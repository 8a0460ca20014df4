"""Where a run's files are."""

import hashlib
import re
from pathlib import Path

from commonadk.engine.state.run_state import RunState


def workspace_of(state: Path, run_state: RunState) -> Path:
    """The workspace folder. A session's id can be any text, so it is hashed unless safe on every file system."""
    name = run_state.run_id if run_state.start.session is None else run_state.start.session
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
        digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:32]
        name = f"{re.sub(r'[^A-Za-z0-9]', '_', name[:40])}+{digest}"
    return state / "workspaces" / name
