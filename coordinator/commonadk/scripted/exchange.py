"""A request and a response in no provider's form, and the rules that all providers share."""

import base64
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from commonadk_protocol.conversation import ANSWER_AGAIN

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")

Finish = Literal["stop", "length", "blocked", "broken"]


class Refusal(Exception):
    """An HTTP error, as a provider would send it."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class SeenCall:
    id: str | None
    name: str
    arguments: Any
    result: str | None = None


class SeenFile(NamedTuple):
    media_type: str
    data: bytes


@dataclass
class SeenMessage:
    role: Literal["user", "assistant"]
    text: str = ""
    calls: list[SeenCall] = field(default_factory=list)


@dataclass(eq=False)
class Request:
    """What a model was sent. `body` is the JSON as it arrived; the rest is read from it."""

    format: str
    model: str
    body: dict[str, Any]
    stream: bool
    agent: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    path: str = ""
    data: bytes = field(default=b"", repr=False)
    instructions: str = ""
    messages: list[SeenMessage] = field(default_factory=list)
    tools: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By name: `description` and `parameters`."""
    files: list[SeenFile] = field(default_factory=list)
    """The images and documents of its messages and results."""

    @property
    def prompt(self) -> str:
        """The latest user message, skipping retries for structured output. With no messages, the instructions."""
        said = (message.text for message in reversed(self.messages) if message.role == "user")
        return next(
            filter(None, (text.partition(ANSWER_AGAIN)[0] for text in said)), "" if self.messages else self.instructions
        )

    @property
    def calls(self) -> list[SeenCall]:
        return [call for message in self.messages for call in message.calls]

    def add_tool(self, name: str, description: str | None, parameters: Any) -> None:
        if _checked(name) in self.tools:
            raise Refusal(f"the tool name {name} is used twice")
        self.tools[name] = {"description": description, "parameters": parameters}

    def add_message(self, role: Literal["user", "assistant"], text: str) -> None:
        self._check_answered()
        self.messages.append(SeenMessage(role, text))

    def add_file(self, media_type: str, data: str) -> None:
        self.files.append(SeenFile(media_type, base64.b64decode(data, altchars=b"-_")))

    def add_data_urls(self, content: Any) -> bool:
        """Read the files in content of OpenAI's forms. Returns whether it has those alone."""
        parts = [part.get("file", part) for part in content] if isinstance(content, list) else []
        urls = [url for part in parts if (url := part.get("image_url") or part.get("file_data"))]
        for url in (url["url"] if isinstance(url, dict) else url for url in urls):
            if url.startswith("data:"):
                self.add_file(*url.removeprefix("data:").split(";base64,"))
        return bool(urls) and len(urls) == len(parts)

    def add_call(self, call_id: str | None, name: str, arguments: Any) -> None:
        if call_id is not None and any(call.id == call_id for call in self.messages[-1].calls):
            raise Refusal(f"the tool call id {call_id} is used twice")
        try:
            parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
        except ValueError:
            raise Refusal(f"the arguments of the earlier call to {name} are not JSON") from None
        self.messages[-1].calls.append(SeenCall(call_id, _checked(name), parsed))

    def add_result(self, result: str, call_id: str | None = None, name: str | None = None) -> None:
        for call in self.messages[-1].calls if self.messages else ():
            if call.result is None and (call.id == call_id if name is None else call.name == name):
                call.result = result
                return
        raise Refusal(f"the tool result {call_id or name} answers no call of the message before it")

    def check(self) -> None:
        self._check_answered()
        if self.format.startswith("openai") and (self.messages or self.instructions):  # OpenAI takes any order
            return
        if not self.messages or self.messages[0].role != "user":
            raise Refusal("the conversation must start with a user message")
        last = self.messages[-1]  # CrewAI puts the result of a call that was written as text after that text
        if last.role == "assistant" and not last.calls and "\nObservation:" not in last.text:
            raise Refusal("the conversation must end with a user message or a tool result")

    def _check_answered(self) -> None:
        for call in self.messages[-1].calls if self.messages else ():
            if call.result is None:
                raise Refusal(f"the call to {call.name} has no result")


class Tokens(NamedTuple):
    input: int
    output: int
    cached: int = 0
    """The cached tokens, which are included in `input`."""

    @property
    def total(self) -> int:
        return self.input + self.output


@dataclass
class Response:
    text: str
    calls: list[SeenCall]
    """`arguments` is JSON text, which a script may have made malformed on purpose."""
    usage: Tokens | None
    finish: Finish = "stop"
    thought: str = ""


Chunks = Iterator[tuple[str | None, Any]]
"""Server-sent events: name and data."""


def text_of(content: Any) -> str:
    """Content that is a string, or a list of blocks with `text`."""
    if isinstance(content, str | None):
        return content or ""
    return "".join(block.get("text", "") for block in content)


def words(text: str) -> list[str]:
    """A text as it is streamed: a word at a time, with the space after it."""
    return re.findall(r"\S+\s*|\s+", text)


def as_object(arguments: str) -> Any:
    """A call's arguments, for a format whose documents hold an object. Malformed ones stay text."""
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def halves(text: str) -> tuple[str, str]:
    """Split text in two, so that arguments are streamed in pieces as a provider's are."""
    return text[: len(text) // 2], text[len(text) // 2 :]


def _checked(name: str) -> str:
    if not _TOOL_NAME.fullmatch(name):
        raise Refusal(f"the tool name {name!r} does not match {_TOOL_NAME.pattern}")
    return name
