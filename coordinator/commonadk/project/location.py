"""Finds the project folder that a user means. Light enough for the `run` command to import."""

import os
from pathlib import Path

from commonadk.errors import ValidationError

from .files.report import shown


def find_root(path: str | os.PathLike[str]) -> Path:
    """`path` is a `common/` folder, or a folder holding one."""
    folder = Path(path).expanduser().resolve()
    if not folder.is_dir():
        raise ValidationError([f"{path}: {'is a file, not a project folder' if folder.exists() else 'no such folder'}"])
    inner = folder / "common"
    # The outer folder may have a config.yaml of its own, for something else.
    if inner.is_dir() and not any((folder / f"interactions.{suffix}").exists() for suffix in ("yaml", "yml")):
        return inner.resolve()
    return folder


def require_project(root: Path) -> None:
    """Raise unless `root` has a config file: a quick check before anything is written there."""
    if not any(root.glob("[cC]onfig.y*ml")):
        raise ValidationError(
            [f"{shown(root / 'config.yaml')}: this file is missing; `commonadk init` writes a project"]
        )
