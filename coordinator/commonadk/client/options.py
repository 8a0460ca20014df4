"""What a client may choose for a run, and how that becomes the fields of `start_run`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from commonadk.errors import InvalidRequest, require_utf8
from commonadk_protocol.context import as_json
from commonadk_protocol.files import MAX_BYTES, File, with_links

Attachable = File | str | os.PathLike[str]
MAX_FILES = 100
NO_PINS = [""]
"""For a run that is not to get the pins that its fleet was started with. An empty pin changes nothing."""


class PromptOptions(TypedDict, total=False):
    """Those of `Fleet.run`, `stream` and `start`."""

    agent: str | None
    model: str | None
    session: str | None
    timeout: float | None
    user: str | None
    context: Mapping[str, Any] | None
    """The `values` of each tool's Context."""
    attach: Iterable[Attachable] | Attachable | None


class RunOptions(PromptOptions, total=False):
    """Those of `Fleet.open_run`. docs/reference/protocol.md has their meaning."""

    deltas: bool
    served: bool
    target: str | None
    everywhere: bool
    pins: list[str]
    scripted: str | None
    history: list[dict[str, Any]] | None
    history_files: list[File]
    """The files that `history` links to. The latest are sent, as far as there is room."""
    state: Mapping[str, Any] | None
    message_id: str | None
    key: str | None
    traceparent: str | None


_TYPES = dict.fromkeys(("prompt", *RunOptions.__annotations__), str) | {
    **dict.fromkeys(("timeout", "attach"), object),
    **dict.fromkeys(("deltas", "served", "everywhere"), bool),
    **dict.fromkeys(("pins", "history", "history_files"), list),
    **dict.fromkeys(("context", "state"), Mapping),
}


def fields_of(prompt: str, options: PromptOptions) -> dict[str, Any]:
    """Raises TypeError or InvalidRequest. The coordinator would refuse a wrong type, and with it every open request."""
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    for name, value in {"prompt": prompt, **given}.items():
        if name not in _TYPES:
            raise TypeError(f"a run has no option `{name}`")
        if not isinstance(value, _TYPES[name]):
            raise TypeError(f"{name} must be a {_TYPES[name].__name__}, not {type(value).__name__}")
    require_utf8("the prompt", prompt)
    require_utf8("the user's name", given.get("user", ""))
    if "timeout" in given:
        given["timeout"] = float(given["timeout"])
    for option, field in ("context", "values"), ("state", "state"):
        try:
            given |= {field: as_json(f"the {option}", dict(given.pop(option)))} if option in given else {}
        except ValueError as error:
            raise InvalidRequest(str(error)) from None
    files = attachments(given.pop("attach", ()))
    given["prompt"], room = with_links(str(prompt), files), MAX_BYTES - sum(len(file.data) for file in files)
    for file in reversed(given.pop("history_files", ())):
        if len(file.data) <= room and file not in files:
            files.append(file)
            room -= len(file.data)
    return given | {"files": [file.fields for file in files]}


def attachments(given: Iterable[Attachable] | Attachable) -> list[File]:
    files: dict[str, File] = {}
    for each in [given] if isinstance(given, str | bytes | os.PathLike) else given:
        if not isinstance(each, str | os.PathLike):
            raise TypeError(f"attach takes paths and commonadk.File objects, not {type(each).__name__}")
        try:
            file = each if isinstance(each, File) else File(each)
        except OSError as error:
            raise InvalidRequest(f"cannot attach {os.fspath(each)}: {error.strerror}") from None
        except ValueError as error:
            raise InvalidRequest(str(error)) from None
        if not file.data:
            raise InvalidRequest(f"cannot attach {file.name}: it is empty")
        files[file.id] = file
        if len(files) > MAX_FILES or sum(len(file.data) for file in files.values()) > MAX_BYTES:
            raise InvalidRequest(
                f"a prompt may have {MAX_FILES} files at most, and {MAX_BYTES >> 20} MiB of them in all"
            )
    return [*files.values()]
