"""Writes a user's file so that a full disk or a kill leaves the old one whole."""

import shutil
import uuid
from pathlib import Path


def replace_file(path: Path, data: bytes) -> None:
    """A link stays a link, and a device is written to."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.is_file():
        path.write_bytes(data)
        return
    target = path.resolve()
    target.open("ab").close()  # a rename would not respect a read-only file
    new = target.with_name(f".{uuid.uuid4().hex}")
    try:
        new.write_bytes(data)
        shutil.copymode(target, new)
        new.replace(target)
    finally:
        new.unlink(missing_ok=True)
