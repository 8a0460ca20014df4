"""Writes a user's file so that a full disk or a kill leaves the old one whole."""

import shutil
import uuid
from pathlib import Path

from commonadk.errors import InvalidRequest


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


def require_folder(folder: Path) -> None:
    """Make it now, so that no work is done whose results cannot be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InvalidRequest(f"{folder} cannot be used as a folder: {cause}") from None
