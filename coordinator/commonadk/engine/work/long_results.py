"""Under compaction, a model gets the beginning of a result that would not fit, and a tool to read the rest."""

import hashlib
from collections.abc import Iterable

from commonadk.engine.crew.builtins import ReadLongResult
from commonadk.engine.state.recorder import Outcome, failed
from commonadk.engine.state.secrets import Secrets
from commonadk.project.config import Compaction
from commonadk_protocol.conversation import Call, Prompt, Reply

BYTES_A_TOKEN = 4
_ALWAYS_WHOLE_BYTES = 8_000


def are_too_long(results: Iterable[str], settings: Compaction | None) -> bool:
    """Whether the results of one reply are too long together. A summary cannot split a reply."""
    return settings is not None and sum(map(size_of, results)) > _most(settings)


def has_any(history: Iterable[Prompt | Reply], settings: Compaction | None) -> bool:
    replies = (entry for entry in history if isinstance(entry, Reply))
    return any(are_too_long((call.result for call in reply.calls), settings) for reply in replies)


def shortened(entry: Prompt | Reply, settings: Compaction | None, secrets: Secrets) -> Prompt | Reply:
    if not (settings and isinstance(entry, Reply) and are_too_long((call.result for call in entry.calls), settings)):
        return entry
    share = _part_characters(settings) // len(entry.calls)
    return Reply(text=entry.text, calls=[_shortened(call, share, secrets) for call in entry.calls])


def read(
    history: list[Prompt | Reply], asked: ReadLongResult, settings: Compaction | None, secrets: Secrets
) -> Outcome:
    results = (call.result for entry in reversed(history) if isinstance(entry, Reply) for call in entry.calls)
    if not (settings and (result := next((each for each in results if _id_of(each) == asked.id), None))):
        return failed(f"no result has the id `{asked.id}`")
    start = asked.start if not asked.find else result.find(asked.find, asked.start)
    if not 0 <= start < len(result):
        return failed(f"{asked.find!r} is not in the rest of it" if asked.find else f"it ends at {len(result)}")
    return Outcome(_part(result, max(start - 200 * bool(asked.find), asked.start), _part_characters(settings), secrets))


def size_of(text: str) -> int:
    return len(text.encode(errors="replace"))


def _shortened(call: Call, share: int, secrets: Secrets) -> Call:
    return call.model_copy(update={"result": _part(call.result, 0, max(share, 200), secrets)})


def _part(result: str, start: int, length: int, secrets: Secrets) -> str:
    if (end := start + len(secrets.beginning(result[start:], length))) >= len(result):
        return result[start:]
    how = f'{ReadLongResult.name}(id="{_id_of(result)}", start={end})'
    return f"{result[start:end]}\n[This is cut at character {end} of {len(result)}. {how} gives what follows.]"


def _id_of(result: str) -> str:
    """A hash of the result's text, so that the id is the same in a session's later runs."""
    return hashlib.sha256(result.encode(errors="replace")).hexdigest()[:10]


def _most(settings: Compaction) -> int:
    return max(settings.after_tokens * BYTES_A_TOKEN, _ALWAYS_WHOLE_BYTES)


def _part_characters(settings: Compaction) -> int:
    return _most(settings) // 5  # so that a part is never too long itself, at up to 4 bytes a character
