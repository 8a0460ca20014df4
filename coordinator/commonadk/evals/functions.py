"""The user's own checks."""

import asyncio
import inspect
import runpy
import sys
import traceback
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

from commonadk.errors import InvalidRequest, suggest
from commonadk.project.files.report import shown


def function_of(given: Any, folder: Path) -> Callable[..., Any]:
    """`given` is a function, or `module:name`."""
    if callable(given):
        return cast("Callable[..., Any]", given)
    module, _, name = str(given).partition(":")
    if not (module and name):
        raise InvalidRequest(f"`{given}` must be written as `module:name`")
    if not (path := folder / f"{module.removesuffix('.py').replace('.', '/')}.py").is_file():
        raise InvalidRequest(f"there is no file {shown(path)}")
    functions: dict[str, Callable[..., Any]] = {
        key: value for key, value in _names_in(path, path.stat().st_mtime_ns).items() if callable(value)
    }
    if name not in functions:
        raise InvalidRequest(f"{shown(path)} has no function `{name}`{suggest(name, functions)}")
    return functions[name]


async def problem_by(function: Callable[..., Any], outcome: Any) -> str | None:
    """A check passes if it returns True or None. It fails with False, a text that says why, or an exception."""
    try:
        said = await asyncio.to_thread(function, outcome)
        said = await said if inspect.isawaitable(said) else said
    except (KeyboardInterrupt, asyncio.CancelledError):
        raise
    except BaseException as error:  # such as that of `pytest.fail`
        line = traceback.extract_tb(error.__traceback__)[-1].line
        return (str(error) or line or "it failed") if isinstance(error, AssertionError) else f"it raised {error!r}"
    if said is None or said is True:
        return None
    if isinstance(said, str) and said:
        return said
    return "it returned False" if said is False else f"it returned {said!r:.100}, and not True, False or a text"


@lru_cache(64)
def _names_in(path: Path, _modified: int) -> dict[str, Any]:
    sys.path.insert(0, str(path.parent))  # so that it can import the files beside it
    try:
        return runpy.run_path(str(path), run_name=path.stem)
    except Exception as error:
        raise InvalidRequest(f"{shown(path)} cannot be imported: {error!r}") from None
    finally:
        sys.path.remove(str(path.parent))
