"""Finds which of a recording's steps another step repeats."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

from .neutral import Neutral, digest, parts_of
from .recording import AnswerStep, ModelStep, Step, ToolStep

_MAX_CANDIDATES = 32


class Unused:
    """Steps, by their index, of which each is given out once."""

    def __init__(self, steps: Iterable[tuple[int, Step]], neutral: Neutral) -> None:
        self._neutral = neutral
        self._equal: defaultdict[Hashable, dict[int, Step]] = defaultdict(dict)
        self._alike: defaultdict[Hashable, dict[int, Step]] = defaultdict(dict)
        self._keys: dict[int, Hashable] = {}
        for index, step in steps:
            self._keys[index] = self.key_of(step)
            self._equal[self._keys[index]][index] = self._alike[_kind_of(step)][index] = step

    @property
    def left(self) -> list[int]:
        return sorted(self._keys)

    def key_of(self, step: Step) -> Hashable:
        return _kind_of(step), digest(self.content_of(step))

    def content_of(self, step: Step) -> Any:
        """What the step has sent out."""
        if isinstance(step, ModelStep):
            return self._neutral.request(step.request)
        return self._neutral.value(step.ran_with if isinstance(step, ToolStep) else step.asked)

    def take_equal(self, step: Step) -> int | None:
        found = self._equal[self.key_of(step)]
        return self._take(
            next((index for index in found if found[index].agent == step.agent), next(iter(found), None)), step
        )

    def take_closest(self, step: Step) -> int | None:
        """That of the same agent, and tool, which has most in common with it. Of several, the earliest."""

        def parts(of: Step) -> set[str]:
            return parts_of(content if isinstance(content := self.content_of(of), dict) else {"": content})

        def likeness(index: int) -> tuple[bool, float]:
            theirs = parts(found[index])
            return found[index].agent == step.agent, len(ours & theirs) / (len(ours | theirs) or 1)

        found, ours = self._alike[_kind_of(step)], parts(step)
        return self._take(max(itertools.islice(found, _MAX_CANDIDATES), key=likeness, default=None), step)

    def _take(self, index: int | None, like: Step) -> int | None:
        if index is not None:
            del self._equal[self._keys.pop(index)][index], self._alike[_kind_of(like)][index]
        return index


def _kind_of(step: Step) -> Hashable:
    return step.member, step.tool if isinstance(step, ToolStep) else isinstance(step, AnswerStep)
