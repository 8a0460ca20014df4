"""Waits out a provider's passing fault, such as a 503 or a dropped stream."""

import asyncio
import random
import time
from collections.abc import Callable

from commonadk.errors import RunFailed

_FIRST_PAUSE = 1
_LONGEST_PAUSE = 30


class ProviderFault(RunFailed):
    """The turn may well succeed later, or on another model, or without some of its files."""

    retry_after: float | None = None
    is_passing = True
    """Whether the same request may succeed later."""
    suits_a_backup = True
    files: tuple[str, ...] = ()
    """The links of the files that the request may have been refused for."""


class Backoff:
    """The pauses between one turn's retries."""

    def __init__(self, allowed: float, notice: Callable[[str], None], is_offline: bool = False) -> None:
        """An offline run counts its pauses, and takes none."""
        self._is_offline = is_offline
        self._allowed = allowed
        self._notice = notice
        self._since: float | None = None
        self._pause = _FIRST_PAUSE

    def reset(self) -> None:
        """The provider has replied, so its next fault gets the whole of `retry_for` again."""
        self._since, self._pause = None, _FIRST_PAUSE

    async def wait(self, fault: ProviderFault) -> None:
        """Raises RunFailed once the time is used up."""
        self._since = self._since or time.monotonic()
        left, asked = self._allowed - (time.monotonic() - self._since), fault.retry_after or 0
        if not self._allowed:
            raise fault
        if left <= 0 or asked > self._allowed:
            why = f"It asks for a wait of {asked:.0f} s, which is over" if left > 0 else "It was tried again for"
            raise RunFailed(f"{fault}\n{why} the {self._allowed:g} s of `limits.retry_for`.", fault.error_type)
        if self._is_offline:
            self._since -= self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            return
        pause = max(min(self._pause * random.uniform(1, 1.25), left), asked)  # so that runs do not all return at once
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        self._notice(f"{fault}; trying again in {round(pause, 1):g} s")
        await asyncio.sleep(pause)
