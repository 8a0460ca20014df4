"""Runs uv, which resolves requirements and makes virtualenvs."""

from collections.abc import Callable
from pathlib import Path

from .process import ReapedProcess


class UvFailed(Exception):
    """uv exited with an error. The message is its last lines of output, indented."""


async def run_uv(cwd: Path, *arguments: str, on_line: Callable[[str], None] = lambda line: None) -> None:
    from uv import find_uv_bin

    process = await ReapedProcess.start([find_uv_bin(), "--color", "never", *arguments], on_line, cwd=cwd)
    try:
        status = await process.wait()
    finally:
        process.terminate()
        await process.wait()
    if status:
        raise UvFailed("\n".join(f"  {line}" for line in process.tail))
