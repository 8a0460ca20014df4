"""Takes out of requests and texts all that is no difference: ids, clocks, and the order of parallel calls' results."""

import hashlib
import itertools
import json
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

from .recording import Json

_CONVERSATIONS = ("messages", "input", "contents")
_IDS = {"id", "call_id", "tool_call_id", "tool_use_id", "toolUseId"}
_OPAQUE = {
    "signature",
    "thoughtSignature",
    "thought_signature",
    "encrypted_content",
    "prompt_cache_key",
    "previous_response_id",
}
_OF_THE_USER = {"args", "arguments", "input", "json", "response"}  # within these, `id` is data
_RESULTS = {"functionResponse", "function_response", "toolResult", "tool_call_id", "tool_use_id"}

_ID = re.compile(
    r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|(?<![0-9a-zA-Z])(?=\d*[a-f])[0-9a-f]{24,}\b"
    r"|(?<= at )0x[0-9a-f]{6,}"
    r"|\b(?:call|toolu|tooluse|msg|resp|fc|rs)_(?=[A-Za-z]*\d)[A-Za-z0-9]{16,}"
    r"|/[\w./-]{0,200}/commonadk-(?:[a-z]+-)?\w{8}\b"
)
# What Claude's CLI tells a model of the machine, the repository, a sub-agent's run and the tokens that are left.
_OF_CLAUDE = re.compile(
    r"(?m)(?<=^ - (?=Is a git repository|Platform|Shell|OS Version)).*|\ba[0-9a-f]{16}\b|(?<=duration_ms: )\d+"
    r"|(?s:This is the git status at the start.*?(?=</system-reminder>|\Z))|(?<=/projects/)-[\w-]+(?=/memory/)"
    r"|\n\n<system-reminder>\n<total_tokens>.*\n</system-reminder>"
)
_HOME = re.compile(r"(?<![\w/])/(?:home|Users)/[\w.-]+")  # a recording has its own as `~`, also where a prompt names it
_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%-m/%-d/%Y", "%-d/%-m/%Y", "%-d.%-m.%Y"),
    *(
        form.replace("M", month).replace("D", day)
        for form in ("M D, %Y", "M D %Y", "D M %Y", "D M, %Y", "M D")
        for month in ("%B", "%b")
        for day in ("%d", "%-d", "%e")
    ),
    "%B %Y",
)
_TIME = r"\d?\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?(?: ?(?:Z|[+-]\d\d:?\d\d|[A-Z]{2,3}T|UTC)\b)?"
_WEEKDAY = r"(?:(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?)"


class Neutral:
    """A date is a clock's only if it is the day of one of these `moments`. Another may tell two requests apart."""

    def __init__(self, *moments: datetime) -> None:
        zoned = [each for moment in moments for each in (moment, moment.astimezone(UTC), moment.astimezone())]
        days = sorted({each.strftime(form) for each in zoned for form in _DATES}, key=len, reverse=True)
        date = rf"(?:{_WEEKDAY},? )?(?:{'|'.join(map(re.escape, days))})(?!\d)"
        epochs = "|".join({str(int(moment.timestamp()) // 10_000 + later) for moment in moments for later in (0, 1)})
        self._clock = re.compile(
            rf"\b(?:{date}(?:(?:T|,? | at ){_TIME}(?: \d{{4}}\b)?)?(?:,? \(?{_WEEKDAY}\b\)?)?"
            rf"|(?=\d?\d:\d\d:\d\d){_TIME}|(?:{epochs})\d{{4}}(?:\d{{3}})*(?:\.\d+)?\b)"
        )
        self._texts: dict[str, str] = {}  # a conversation's texts come again in each request

    def text(self, text: str) -> str:
        if text not in self._texts:
            self._texts[text] = self._clock.sub("<now>", _ID.sub("<id>", _OF_CLAUDE.sub("", _HOME.sub("~", text))))
        return self._texts[text]

    def value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(key): self.value(each) for key, each in value.items()}
        if isinstance(value, list):
            return [*map(self.value, value)]
        if isinstance(value, int | float) and value > 1e9 and self.text(str(value)) == "<now>":
            return "<now>"
        return self.text(value) if isinstance(value, str) else value

    def request(self, request: Json) -> Json:
        names: dict[str, str] = {}
        calls: dict[str, str] = {}

        def walk(value: Any) -> Any:
            if isinstance(value, list):
                return [*_results_in_order([*map(walk, value)])]
            if not isinstance(value, dict):
                return self.value(value)
            plain = {
                key: self.value(each) if key in _OF_THE_USER else "<id>" if key in _OPAQUE else walk(each)
                for key, each in value.items()
                if key not in _IDS
            }
            for key in (key for key in value if key in _IDS):
                if (
                    given := str(value[key])
                ) not in names:  # calls that are alike get one name, and so may change places
                    what = digest([plain.get(part) for part in ("name", "function", "args", "arguments", "input")])
                    names[given] = calls.setdefault(what, f"<id {len(calls) + 1}>")
                plain[key] = names[given]
            return plain

        return {
            key: walk(value) if key in _CONVERSATIONS else "<id>" if key in _OPAQUE else self.value(value)
            for key, value in request.items()
        }


def digest(value: Any) -> str:
    """Equal for equal JSON, in whatever order its keys are."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def parts_of(request: Json) -> set[str]:
    """The digests of a request's messages and settings, to tell how alike two requests are."""
    listed = (item for value in request.values() for item in (value if isinstance(value, list) else [value]))
    return {*map(digest, listed)}


def unordered(request: Json) -> Json:
    """The request with all but the first of its messages sorted."""
    lists = {key: items for key in _CONVERSATIONS if isinstance(items := request.get(key), list)}
    return request | {key: items[:1] + sorted(items[1:], key=digest) for key, items in lists.items()}


def _results_in_order(items: list[Any]) -> Iterator[Any]:
    def is_result(item: Any) -> bool:
        return isinstance(item, dict) and bool(item.keys() & _RESULTS or item.get("type") == "function_call_output")

    for are_results, group in itertools.groupby(items, is_result):
        alike = [*group]
        if are_results and alike[1:]:
            put_back = _take_marks(alike[-1])
            alike.sort(key=lambda each: json.dumps([[each.get(key) for key in sorted(_IDS)], each], sort_keys=True))
            put_back(alike[-1])
        yield from alike


def _take_marks(last: Json) -> Callable[[Json], None]:
    """Take off what goes on whichever result comes last: Anthropic's mark for its cache, and Claude's reminders."""
    mark, blocks = last.pop("cache_control", None), last.get("content")
    reminders: list[Json] = []
    while isinstance(blocks, list) and blocks[1:] and str(blocks[-1].get("text")).startswith("<system-reminder>"):
        reminders.insert(0, blocks.pop())

    def put_back(result: Json) -> None:
        result.update(({"cache_control": mark} if mark else {}) | ({"reminders": reminders} if reminders else {}))

    return put_back
