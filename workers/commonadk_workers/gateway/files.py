"""Shows a model the files that its conversation links to, in its provider's form.

To an SDK a file is only its link, so every SDK carries it, and so does an agent that was written without files in mind.
"""

import base64
import copy
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from commonadk_protocol.files import MAX_BYTES, File, ids_in
from commonadk_protocol.messages import FileData
from commonadk_workers.failures import UnsupportedFile

from .formats import anthropic, bedrock, chat, gemini, responses
from .reply import Json

_PDF = "application/pdf"
_USUAL = "image/(png|jpeg|gif|webp)|application/pdf"
_TEXT = re.compile(r"text/.*|application/((.*\+)?(json|xml)|(x-)?yaml|toml)|image/svg\+xml")
_MAX_UNASKED_TEXT_BYTES = 100_000  # a tool's export is for the caller, and would fill the model's context

Take = Callable[[Json, str], list[File]]
"""Given a message or a result, and the key of its content, returns the files to add to it."""


@dataclass
class Files:
    """The files that one turn knows."""

    all: dict[str, File] = field(default_factory=dict)
    needed: list[str] = field(default_factory=list)
    hides_others: bool = False

    def add(self, files: Iterable[FileData]) -> None:
        for file in (each.file for each in files):
            self.all.pop(file.id, None)  # the latest is last
            self.all[file.id] = file

    def shown_in(self, wire: ModuleType, url: str, name: str, body: Json) -> tuple[Json, list[File]]:
        """A copy of the request that has each file at its first link, and those files. Raises UnsupportedFile."""
        add, types = _FORMATS.get(wire, (None, ""))
        refusals, seen, shown = self._refusals(types), set[str](), list[File]()

        def annotated(value: Any, found: list[File]) -> Any:
            if isinstance(value, dict):
                return {key: annotated(item, found) for key, item in value.items()}
            if isinstance(value, list):
                return [annotated(item, found) for item in value]
            for identifier in ids_in(value) if isinstance(value, str) else ():
                if identifier not in seen:
                    seen.add(identifier)
                    value += beside(identifier, found)
            return value

        def beside(identifier: str, found: list[File]) -> str:
            file, refusal = self.all.get(identifier), refusals.get(identifier)
            if file and refusal and identifier in self.needed:
                raise UnsupportedFile(f"{name} cannot be shown {file.name}: {refusal}")
            if not file or refusal:
                return f"\n\n(You cannot see {file.name if file else 'the file ' + identifier}.)"
            shown.append(file)
            if _TEXT.fullmatch(file.media_type):
                return f'\n\n<file name="{file.name}">\n{file.data.decode("utf-8-sig")}\n</file>'
            found.append(file)
            return ""

        def take(holder: Json, key: str) -> list[File]:
            found: list[File] = []
            if key in holder:
                holder[key] = annotated(holder[key], found)
            return found

        if not add:
            annotated(body, [])  # which raises if a file is needed
            return body, []
        add(body := copy.deepcopy(body), take, url)
        return body, shown

    def _refusals(self, types: str) -> dict[str, str | None]:
        """Why each file cannot be shown, if it cannot. The needed ones and then the latest share the limit of size."""
        refusals, room = {}, MAX_BYTES
        latest_first = [*self.all.values()][::-1]
        for file in sorted(latest_first, key=lambda file: file.id not in self.needed):
            is_text, is_needed = bool(types and _TEXT.fullmatch(file.media_type)), file.id in self.needed
            most = room if is_needed or not is_text else min(room, _MAX_UNASKED_TEXT_BYTES)
            refusal = (
                _as_text(file) if is_text else None if re.fullmatch(types, file.media_type) else _untaken(file, types)
            )
            if not is_needed and (self.hides_others or len(file.data) > most):
                refusal = "it is left out"
            refusals[file.id], room = refusal, room - len(file.data) * (not refusal)
        return refusals


def _as_text(file: File) -> str | None:
    try:
        file.data.decode()
    except UnicodeDecodeError:
        return "it is not UTF-8 text; save it as that"
    return None


def _untaken(file: File, types: str) -> str:
    if not types:
        return "its API is not one that files can be put into"
    kinds = "PNG, JPEG, GIF and WebP images" if types == _USUAL else "PNG, JPEG, WebP and HEIC images, audio, video"
    return f"it is of type {file.media_type}, and that API takes {kinds}, PDFs and text"


def _base64(file: File) -> str:
    return base64.b64encode(file.data).decode()


def _url(file: File) -> str:
    return f"data:{file.media_type};base64,{_base64(file)}"


def _extend(holder: Json, key: str, parts: list[Json], text_type: str) -> None:
    if parts:
        content = holder[key]
        holder[key] = [*([{"type": text_type, "text": content}] if isinstance(content, str) else content), *parts]


def _into_chat(body: Json, take: Take, url: str) -> None:
    """A tool's message can hold only text, so its files go into a user's message after the reply's last result."""

    def part(file: File) -> Json:
        if file.media_type == _PDF and "/v1beta/openai/" not in url:  # Gemini's imitation has no `file` part
            return {"type": "file", "file": {"filename": file.name, "file_data": _url(file)}}
        return {"type": "image_url", "image_url": {"url": _url(file)}}

    given, body["messages"], of_results = body["messages"], [], list[Json]()
    for message, following in zip(given, [*given[1:], Json()], strict=True):
        body["messages"].append(message)
        if message.get("role") == "user":
            _extend(message, "content", [*map(part, take(message, "content"))], "text")
        elif message.get("role") == "tool":
            of_results += map(part, take(message, "content"))
            if of_results and following.get("role") != "tool":
                body["messages"].append({"role": "user", "content": of_results})
                of_results = []


def _into_responses(body: Json, take: Take, url: str) -> None:
    def part(file: File) -> Json:
        if file.media_type == _PDF:
            return {"type": "input_file", "filename": file.name, "file_data": _url(file)}
        return {"type": "input_image", "image_url": _url(file), "detail": "auto"}

    if isinstance(body.get("input"), str):
        body["input"] = [{"role": "user", "content": body["input"]}]
    for item in body.get("input") or ():
        if item.get("role") == "user" or item.get("type") == "function_call_output":
            key = "content" if "role" in item else "output"
            _extend(item, key, [*map(part, take(item, key))], "input_text")


def _into_anthropic(body: Json, take: Take, url: str) -> None:
    def part(file: File) -> Json:
        source = {"type": "base64", "media_type": file.media_type, "data": _base64(file)}
        return {"type": "document" if file.media_type == _PDF else "image", "source": source}

    for message in (message for message in body["messages"] if message["role"] == "user"):
        blocks = message["content"] if isinstance(message["content"], list) else ()
        for holder in (*(block for block in blocks if block["type"] == "tool_result"), message):
            _extend(holder, "content", [*map(part, take(holder, "content"))], "text")


def _into_bedrock(body: Json, take: Take, url: str) -> None:
    def part(file: File) -> Json:
        form = {"format": file.media_type.partition("/")[2], "source": {"bytes": _base64(file)}}
        # A document's name must be unique, and may hold few characters.
        return {"document": form | {"name": f"file-{file.id}"}} if file.media_type == _PDF else {"image": form}

    for message in (message for message in body["messages"] if message["role"] == "user"):
        for holder in (*(block["toolResult"] for block in message["content"] if "toolResult" in block), message):
            _extend(holder, "content", [*map(part, take(holder, "content"))], "")


def _into_gemini(body: Json, take: Take, url: str) -> None:
    """Before Gemini 3, a turn that answers calls can hold nothing else. So their files get a turn of their own."""
    given, body["contents"] = body["contents"], []
    for content in given:
        body["contents"].append(content)
        files = [] if content.get("role") == "model" else take(content, "parts")
        parts = [{"inlineData": {"mimeType": file.media_type, "data": _base64(file)}} for file in files]
        if parts and any(gemini.field(part, "function_response") for part in content["parts"]):
            body["contents"].append({"role": "user", "parts": parts})
        else:
            _extend(content, "parts", parts, "")


_FORMATS: dict[ModuleType, tuple[Callable[[Json, Take, str], None], str]] = {
    chat: (_into_chat, _USUAL),
    responses: (_into_responses, _USUAL),
    anthropic: (_into_anthropic, _USUAL),
    bedrock: (_into_bedrock, _USUAL),
    gemini: (_into_gemini, "image/(png|jpeg|webp|hei[cf])|application/pdf|(audio|video)/.*"),
}
