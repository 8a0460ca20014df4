"""The cache folder, which all of a user's projects share."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from commonadk.errors import FleetError


def cache_folder() -> Path:
    if folder := os.environ.get("COMMONADK_CACHE_DIR"):
        return Path(folder).expanduser().absolute()
    from platformdirs import user_cache_path

    return user_cache_path("commonadk")


@contextlib.contextmanager
def writing(what: str, folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        advice = "COMMONADK_CACHE_DIR chooses another place"
        raise FleetError(f"cannot {what} in {folder}: {error.strerror}; {advice}") from error
